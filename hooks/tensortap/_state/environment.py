"""Describes what a run's arithmetic depends on besides its script: the Environment entry."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import sys

from tensortap import _native
from tensortap._core.adapter import FrameworkAdapter

# Only these variables are ever recorded, because others may hold secrets. Each can change a result.
# docs/reference/records.md has the same list.
VARIABLES = tuple(
    """
    PYTHONHASHSEED OMP_NUM_THREADS MKL_NUM_THREADS OPENBLAS_NUM_THREADS MKL_CBWR
    ATEN_CPU_CAPABILITY ONEDNN_MAX_CPU_ISA ONEDNN_DEFAULT_FPMATH_MODE DNNL_DEFAULT_FPMATH_MODE
    CUBLAS_WORKSPACE_CONFIG CUDA_LAUNCH_BLOCKING CUDA_DEVICE_MAX_CONNECTIONS NVIDIA_TF32_OVERRIDE
    TORCH_ALLOW_TF32_CUBLAS_OVERRIDE TORCH_BLAS_PREFER_CUBLASLT TORCH_CUDNN_V8_API_DISABLED
    NCCL_ALGO NCCL_PROTO NCCL_NVLS_ENABLE NCCL_COLLNET_ENABLE
    NVTE_ALLOW_NONDETERMINISTIC_ALGO NVTE_FLASH_ATTN NVTE_FUSED_ATTN FLASH_ATTENTION_DETERMINISTIC
    TORCHDYNAMO_DISABLE TORCH_COMPILE_DISABLE TORCHINDUCTOR_MAX_AUTOTUNE
    TORCHINDUCTOR_EMULATE_PRECISION_CASTS TRITON_F32_DEFAULT TRITON_INTERPRET
    ASCEND_LAUNCH_BLOCKING TASK_QUEUE_ENABLE COMBINED_ENABLE INF_NAN_MODE_ENABLE
    INF_NAN_MODE_FORCE_DISABLE TORCH_NPU_USE_COMPATIBLE_IMPL CLOSE_MATMUL_K_SHIFT
    HCCL_DETERMINISTIC HCCL_ALGO HCCL_OP_EXPANSION_MODE MS_ASCEND_CHECK_OVERFLOW_MODE MS_JIT
    """.split()  # noqa: SIM905
)
_PACKAGES = tuple(
    """
    numpy triton torchvision transformers diffusers timm peft accelerate deepspeed megatron.core
    flash_attn transformer_engine xformers bitsandbytes torch_npu mindformers
    """.split()  # noqa: SIM905
)


def describe(adapter: FrameworkAdapter) -> dict[str, object]:
    kit = adapter.environment_kit
    ours = {"tensortap": _native.VERSION, "python": platform.python_version()}
    return {
        "versions": ours | kit.versions() | _versions_of_imported_packages(),
        "devices": [{"type": "cpu", "name": _cpu_name()}, *kit.accelerators()],
        "world_size": (adapter.rank() or (0, 1))[1],
        "threads": kit.threads(),
        "switches": switches(adapter),
        "variables": {name: os.environ[name] for name in VARIABLES if name in os.environ},
    }


def switches(adapter: FrameworkAdapter) -> dict[str, object]:
    # Importing a library that was built with -ffast-math can turn this on, so it is measured.
    flushes = sys.float_info.min / 4 == 0
    return adapter.environment_kit.switches() | {"flush_denormal": flushes}


def _versions_of_imported_packages() -> dict[str, object]:
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in _PACKAGES}
    return {name: f"{version}" for name, version in found.items() if isinstance(version, str)}


@functools.cache
def _cpu_name() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return os.uname().machine
