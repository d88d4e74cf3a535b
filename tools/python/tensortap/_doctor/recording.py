"""Records tensors whose statistics are known, and checks what tensortap wrote."""

from __future__ import annotations

import importlib
import json
import math
import re
import sys
from collections.abc import Callable
from typing import Any

from .probe import CheckError, Probe

_REPORT = "If the other checks pass, report this to tensortap with `tensortap doctor --json`."
_DTYPES = ("float32", "float16", "bfloat16", "int64")


def check_statistics(probe: Probe, check: str, device: str, package: str = "pytorch") -> None:
    """Record samples of each common dtype on the device."""
    with probe.step(check, f"Recording on the {device.upper()} at level L1", _REPORT):
        samples = importlib.import_module("tensortap._core.device_samples")
        element_types = importlib.import_module("tensortap._core.element_types").ElementType
        cases = [
            (dtype, numbers)
            for dtype in _DTYPES
            for numbers in samples.numbers_for(element_types[dtype.upper()], is_weight=False)
        ]
        calls = [_prepare_call(package, device, *case, samples.SHAPE) for case in cases]
        records = _record(probe, package, "L1", lambda: [call() for call in calls])
        if len(records) != len(cases):
            raise CheckError(
                f"{len(records)} of {len(cases)} calls were recorded. {_last_message(probe)}"
            )
        for (dtype, numbers), record in zip(cases, records.values()):  # noqa: B905
            described, known = record["input_args"][0] or {}, _statistics_of(numbers)
            found = {key: described.get(key) for key in known}
            if not all(_is_close(found[key], known[key]) for key in known):
                raise CheckError(
                    f"A {dtype} sample has {known}, but the dump has {found}. "
                    + _last_message(probe)
                )
    if re.search("can't be (measured|used)", _last_message(probe)):
        probe.report(
            check, "warning", _last_message(probe), "Dumps will be right, but slow. " + _REPORT
        )
    else:
        probe.report(check, "ok", f"{len(cases)} samples were recorded, with the right statistics")


def check_kernels(probe: Probe) -> None:
    """Record the kernel of a sum on an NPU."""
    remedy = (
        "Level L2 needs CANN's runtime, so first mend what `doctor --only cann` finds. " + _REPORT
    )
    with probe.step("kernel-dump", "Recording on the NPU at level L2", remedy):
        torch = importlib.import_module("torch")
        importlib.import_module("torch_npu")
        x = torch.tensor([[1.0, -2.0], [3.0, 4.0]]).npu()
        found = {
            name: (tensor.get("Max"), tensor.get("Min"))
            for name, record in _record(probe, "pytorch", "L2", lambda: torch.add(x, x)).items()
            for tensor in record.get("output", [])
        }
        right = [name for name, extremes in found.items() if extremes == (8, -4)]
        if not right:
            raise CheckError(
                f"A sum's Max and Min are (8, -4), but the dump has {found or 'no record'}. "
                + _last_message(probe)
            )
    probe.report("kernel-dump", "ok", f"{right[0]} was recorded, with the right statistics")


def _prepare_call(
    package: str, device: str, dtype: str, numbers: list[float], shape: tuple[int, ...]
) -> Callable[[], object]:
    """Return a call that computes nothing, and so works for any dtype that the device can hold."""
    if package == "mindspore":
        mindspore = importlib.import_module("mindspore")
        array = importlib.import_module("numpy").array(numbers, "float32").reshape(shape)
        tensor = mindspore.Tensor(array, getattr(mindspore, dtype))
        tensor = tensor if device == "CPU" else tensor.move_to(device)
        return lambda: mindspore.ops.shape(tensor)
    torch = importlib.import_module("torch")
    tensor = torch.tensor(numbers).to(getattr(torch, dtype)).view(shape).to(device)
    return lambda: torch.transpose(tensor, 0, 1)


def _statistics_of(numbers: list[float]) -> dict[str, float]:
    if any(map(math.isnan, numbers)):
        return dict.fromkeys(("Max", "Min", "Mean", "Norm"), math.nan)
    mean = sum(numbers) / len(numbers)
    return {"Max": max(numbers), "Min": min(numbers), "Mean": mean, "Norm": math.hypot(*numbers)}


def _is_close(found: float | None, known: float) -> bool:
    if found is None:
        return False
    return math.isnan(found) if math.isnan(known) else math.isclose(found, known, rel_tol=1e-4)


def _record(probe: Probe, package: str, level: str, work: Callable[[], object]) -> dict[str, Any]:
    folder = probe.folder / "dump"
    debugger_type = importlib.import_module(f"tensortap.{package}").PrecisionDebugger
    debugger = debugger_type(task="statistics", level=level, dump_path=folder)
    earlier = set(folder.glob("step*/rank*"))
    debugger.start()
    work()
    debugger.stop()
    debugger.step()
    written = set(folder.glob("step*/rank*")) - earlier
    if not written:
        raise CheckError(f"Nothing was written. {_last_message(probe)}")
    return json.loads((written.pop() / "dump.json").read_text())["data"]  # type: ignore[no-any-return]


def _last_message(probe: Probe) -> str:
    """Return tensortap's last message in this group."""
    sys.stderr.flush()
    log = (probe.folder / "log").read_text(errors="replace")
    return "".join(re.findall(r"(?m)^tensortap: .*", log)[-1:])
