"""Implements EnvironmentKit for PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from tensortap._core.pass_kit import EnvironmentKit, read_each
from tensortap.pytorch import _npu

_C: Any = torch._C
# torch_npu's `transfer_to_npu` replaces the functions of torch.cuda, so they can't tell us this.
_HAS_GPUS = bool(torch.version.cuda or torch.version.hip)

# The functions behind torch.backends are called directly, since some of its properties warn.
_SWITCHES: dict[str, Callable[[], object]] = {
    "default_dtype": lambda: str(torch.get_default_dtype()),
    "deterministic": torch.are_deterministic_algorithms_enabled,
    "deterministic_warn_only": torch.is_deterministic_algorithms_warn_only_enabled,
    "cpu_capability": lambda: _C._get_cpu_capability(),  # noqa: PLW0108
    "matmul_fp16_reduced_reduction": lambda: _first(
        _C._get_cublas_allow_fp16_reduced_precision_reduction()
    ),
    "matmul_bf16_reduced_reduction": lambda: _first(
        _C._get_cublas_allow_bf16_reduced_precision_reduction()
    ),
} | {
    name: getattr(_C, getter)
    for name, getter in {
        "matmul_fp16_accumulation": "_get_cublas_allow_fp16_accumulation",
        "cudnn": "_get_cudnn_enabled",
        "cudnn_benchmark": "_get_cudnn_benchmark",
        "cudnn_deterministic": "_get_cudnn_deterministic",
        "mkldnn": "_get_mkldnn_enabled",
        "mkldnn_deterministic": "_get_mkldnn_deterministic",
        "attention_flash": "_get_flash_sdp_enabled",
        "attention_memory_efficient": "_get_mem_efficient_sdp_enabled",
        "attention_cudnn": "_get_cudnn_sdp_enabled",
        "attention_math": "_get_math_sdp_enabled",
        "attention_math_reduced_reduction": "_get_math_sdp_allow_fp16_bf16_reduction",
    }.items()
    if hasattr(_C, getter)
}
# torch_npu keeps these in a table on the host. Each is absent or empty until it is set.
_NPU_OPTIONS = {
    "npu_precision_mode": "ACL_PRECISION_MODE",
    "npu_implementation_mode": "ACL_OP_SELECT_IMPL_MODE",
    "npu_cube_math_type": "CUBE_MATH_TYPE",
    "npu_internal_format": "ALLOW_INTERNAL_FORMAT",
    "npu_jit_compile": "jitCompile",
}


class TorchEnvironmentKit(EnvironmentKit):
    def versions(self) -> dict[str, object]:
        readers: dict[str, Callable[[], object]] = {
            "torch": lambda: f"{torch.__version__}",
            "cuda": lambda: torch.version.cuda,
            "rocm": lambda: torch.version.hip,
        }
        if _uses_gpu():
            readers["cudnn"] = lambda: str(_C._cudnn.getVersionInt())
            readers["nccl"] = lambda: ".".join(map(str, torch.cuda.nccl.version()))  # type: ignore[no-untyped-call]
        if _uses_npu():
            readers["cann"] = lambda: _npu.package().npu.utils.get_cann_version()  # noqa: PLW0108
        return {name: version for name, version in read_each(readers).items() if version}

    def accelerators(self) -> list[dict[str, object]]:
        found: list[dict[str, object]] = []
        if _uses_gpu():
            gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
            found.append(
                {"type": "cuda", "name": gpu.name, "capability": f"{gpu.major}.{gpu.minor}"}
            )
        if _uses_npu():
            readers: dict[str, Callable[[], object]] = {
                "name": lambda: _npu.package()._C._npu_getDeviceName(),  # noqa: PLW0108
                "saturates": _npu.saturates,
            }
            found.append({"type": "npu"} | read_each(readers))
        return found

    def threads(self) -> dict[str, object]:
        return {"intra_op": torch.get_num_threads(), "inter_op": torch.get_num_interop_threads()}

    def switches(self) -> dict[str, object]:
        return _float32_switches() | read_each(_SWITCHES) | _npu_switches()


def _first(value: object) -> object:
    """Newer versions of torch return a pair, whose second item is about split-K kernels."""
    return value[0] if isinstance(value, tuple) else value


def _uses_gpu() -> bool:
    # torch_npu's transfer_to_npu replaces `is_initialized` with the NPU's function.
    return _HAS_GPUS and torch.cuda._initialized


def _uses_npu() -> bool:
    npu = getattr(_npu.package(), "npu", None)
    return npu is not None and npu.is_initialized()


def _float32_switches() -> dict[str, object]:
    """Give the same keys for every version of torch.

    Since torch 2.9, the older getters warn, or raise if the script has used the newer setters.
    """
    precision = getattr(_C, "_get_fp32_precision_getter", None)
    if precision is None:
        return {
            "matmul_precision": torch.get_float32_matmul_precision(),
            "matmul_tf32": _C._get_cublas_allow_tf32(),
            "cudnn_tf32": _C._get_cudnn_allow_tf32(),
        }
    on_gpu, on_cpu = precision("cuda", "matmul"), precision("mkldnn", "matmul")
    reduced = "medium" if on_cpu == "bf16" else "high"
    return {
        "matmul_precision": "highest" if {on_gpu, on_cpu} <= {"ieee", "none"} else reduced,
        "matmul_tf32": on_gpu == "tf32",
        "cudnn_tf32": precision("cuda", "conv") == "tf32",
    }


def _npu_switches() -> dict[str, object]:
    read = getattr(getattr(_npu.package(), "_C", None), "_npu_getOption", None)
    if read is None:
        return {}
    options = {name: (read(option) or b"").decode() for name, option in _NPU_OPTIONS.items()}
    return {
        "npu_matmul_hf32": read("ALLOW_MATMUL_HF32") == b"enable",
        "npu_conv_hf32": read("ALLOW_CONV_HF32") != b"disable",
    } | {name: value for name, value in options.items() if value}
