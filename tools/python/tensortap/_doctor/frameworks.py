"""Imports each framework, and records a small computation in it."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import importlib.util
import re
import sys
from typing import Any

from . import cann, recording
from .probe import Probe, StepFailedError

_OLDEST_TORCH = (2, 1)
_OLDEST_MINDSPORE = (2, 7, 1)


def check_torch(probe: Probe) -> None:
    torch = _import(probe, "torch", "Reinstall torch.")
    if _version_of(torch) < _OLDEST_TORCH:
        probe.report("torch", "failed", _described(torch), "Install torch 2.1 or later.")
        return
    probe.report("torch", "ok", _described(torch))
    with contextlib.suppress(StepFailedError):
        recording.check_statistics(probe, "torch-dump", "cpu")

    driver = "Check `nvidia-smi`, and that CUDA_VISIBLE_DEVICES hides no GPU that you need."
    with probe.step("cuda", "Looking for GPUs", driver):
        count = torch.cuda.device_count()
    build = f"ROCm {torch.version.hip}" if torch.version.hip else f"CUDA {torch.version.cuda}"
    if not (torch.version.cuda or torch.version.hip):
        probe.report("cuda", "absent", "This torch was built without CUDA")
    elif not count:
        probe.report("cuda", "absent", f"This torch has {build}, but sees no GPU")
    else:
        probe.report("cuda", "ok", f"{build}; GPUs: {count}")
        if probe.uses_devices:
            recording.check_statistics(probe, "cuda-dump", "cuda")
    if probe.uses_devices and hasattr(torch, "xpu") and torch.xpu.is_available():
        recording.check_statistics(probe, "xpu-dump", "xpu")


def check_torch_npu(probe: Probe) -> None:
    remedy = f"Its version must match torch's and CANN's. {cann.SET_UP}"
    torch_npu = _import(probe, "torch_npu", remedy)
    with probe.step("torch_npu", "Looking for NPUs", remedy):
        count = torch_npu.npu.device_count()
    if not count:
        probe.report("torch_npu", "failed", f"{_described(torch_npu)} sees no NPU", cann.SET_UP)
        return
    probe.report("torch_npu", "ok", f"{_described(torch_npu)}; NPUs: {count}")
    if probe.uses_devices:
        recording.check_statistics(probe, "npu-dump", "npu")


def check_mindspore(probe: Probe) -> None:
    mindspore = _import(probe, "mindspore", "Reinstall MindSpore, in a version that suits CANN's.")
    if _version_of(mindspore) < _OLDEST_MINDSPORE:
        remedy = "Only graphs at jit_level O2 can be dumped. Install MindSpore 2.7.1 or later."
        probe.report("mindspore", "warning", _described(mindspore), remedy)
    else:
        probe.report("mindspore", "ok", _described(mindspore))
        with contextlib.suppress(StepFailedError):
            if not probe.uses_devices:
                mindspore.set_device("CPU")
            device = mindspore.get_context("device_target")
            recording.check_statistics(probe, "mindspore-dump", device, "mindspore")
    hook = probe.package / "lib/libtensortap_ascend.so"
    with probe.step("mindspore-hook", f"Loading {hook}", "Reinstall tensortap with pip."):
        library = ctypes.CDLL(str(hook))
        for name in ("MS_DbgOnStepBegin", "MS_DbgOnStepEnd"):
            getattr(library, name)
    probe.report(
        "mindspore-hook", "ok", f"{hook} loads together with MindSpore, and has both step hooks"
    )


def _import(probe: Probe, name: str, remedy: str) -> Any:
    with probe.step(name, f"Importing {name}", remedy):
        spec = importlib.util.find_spec(name)
        if spec and spec.origin:  # A mere folder of that name has no origin.
            return importlib.import_module(name)
    remedy = f"Install it for {sys.executable}, or name another Python with --python."
    probe.report(name, "absent", "Not installed", remedy)
    raise StepFailedError


def _version_of(module: Any) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", module.__version__)[:3]))


def _described(module: Any) -> str:
    return f"{getattr(module, '__version__', 'An unknown version')} in {module.__path__[0]}"
