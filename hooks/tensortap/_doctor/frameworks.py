"""Imports each framework, and has tensortap record a small computation in it."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import importlib.util
import json
import re
import sys
from collections.abc import Callable
from typing import Any

from . import cann
from .probe import CheckError, Probe, StepFailedError

_OLDEST_TORCH = (2, 1)
_OLDEST_MINDSPORE = (2, 7, 1)
_REPORT = "If the other checks pass, report this to tensortap with `tensortap doctor --json`."


def check_torch(probe: Probe) -> None:
    torch = _import(probe, "torch", "Reinstall torch.")
    if _version_of(torch) < _OLDEST_TORCH:
        probe.report("torch", "failed", _described(torch), "Install torch 2.1 or later.")
        return
    probe.report("torch", "ok", _described(torch))
    with contextlib.suppress(StepFailedError):
        _try_recording(probe, "torch-dump", "cpu")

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
            _try_recording(probe, "cuda-dump", "cuda")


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
        _try_recording(probe, "kernel-dump", "npu")


def check_mindspore(probe: Probe) -> None:
    mindspore = _import(probe, "mindspore", "Reinstall MindSpore, in a version that suits CANN's.")
    if _version_of(mindspore) < _OLDEST_MINDSPORE:
        remedy = "Only graphs at jit_level O2 can be dumped. Install MindSpore 2.7.1 or later."
        probe.report("mindspore", "warning", _described(mindspore), remedy)
    else:
        probe.report("mindspore", "ok", _described(mindspore))
        with contextlib.suppress(StepFailedError):
            _try_recording(probe, "mindspore-dump", "cpu", "mindspore")
    hook = probe.package / "lib/libtensortap_ascend.so"
    with probe.step("mindspore-hook", f"Loading {hook}", "Reinstall tensortap with pip."):
        library = ctypes.CDLL(str(hook))
        for name in ("MS_DbgOnStepBegin", "MS_DbgOnStepEnd"):
            getattr(library, name)
    probe.report("mindspore-hook", "ok", f"{hook} loads beside it, and has both step hooks")


def _import(probe: Probe, name: str, remedy: str) -> Any:
    with probe.step(name, f"Importing {name}", remedy):
        spec = importlib.util.find_spec(name)
        if spec and spec.origin:  # A bare folder of that name has none.
            return importlib.import_module(name)
    remedy = f"Install it for {sys.executable}, or name another Python with --python."
    probe.report(name, "absent", "Not installed", remedy)
    raise StepFailedError


def _version_of(module: Any) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", module.__version__)[:3]))


def _described(module: Any) -> str:
    return f"{getattr(module, '__version__', 'An unknown version')} in {module.__path__[0]}"


def _prepare_sum(package: str, device: str) -> Callable[[], object]:
    values = [[1.0, -2.0], [3.0, 4.0]]
    if package == "mindspore":
        mindspore = importlib.import_module("mindspore")
        mindspore.set_device("CPU")
        x = mindspore.Tensor(values)
        return lambda: mindspore.ops.add(x, x)
    torch = importlib.import_module("torch")
    x = torch.tensor(values) if device == "cpu" else getattr(torch.tensor(values), device)()
    return lambda: torch.add(x, x)


def _try_recording(probe: Probe, check: str, device: str, package: str = "pytorch") -> None:
    """A process has one level, so an NPU's kernels are recorded in a group of their own."""
    level = "L2" if device == "npu" else "L1"
    folder = probe.folder / "dump"
    with probe.step(check, f"Recording on the {device.upper()} at level {level}", _REPORT):
        add = _prepare_sum(package, device)
        debugger_type = importlib.import_module(f"tensortap.{package}").PrecisionDebugger
        debugger = debugger_type(task="statistics", level=level, dump_path=folder)
        earlier = set(folder.glob("step*/rank*"))
        debugger.start()
        add()
        debugger.stop()
        debugger.step()
        written = set(folder.glob("step*/rank*")) - earlier
        if not written:
            raise CheckError(f"Nothing was written. {_our_last_message(probe)}")
        records = json.loads((written.pop() / "dump.json").read_text())["data"]
        found = {
            name: (tensor.get("Max"), tensor.get("Min"))
            for name, record in records.items()
            for tensor in record.get("output", [])
        }
        right = [name for name, extremes in found.items() if extremes == (8, -4)]
        if not right:
            raise CheckError(
                f"A sum's Max and Min are (8, -4), but the dump has {found or 'no record'}. "
                + _our_last_message(probe)
            )
    probe.report(check, "ok", f"{right[0]} was recorded, with the right statistics")


def _our_last_message(probe: Probe) -> str:
    sys.stderr.flush()
    log = (probe.folder / "log").read_text(errors="replace")
    return "".join(re.findall(r"(?m)^tensortap: .*", log)[-1:])
