"""Implements run_overflow_check, which finds out whether the device causes a call's NaN or Inf."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tensortap._errors import UsageError
from tensortap._tools.accuracy.calls import DumpedCall
from tensortap._tools.accuracy.replay import Options, Replay, describe
from tensortap._tools.accuracy.runner import Results
from tensortap._tools.accuracy.values import Array, arrays_in

DEVICE_ALONE = "device"


def _overflows(arrays: Iterable[Array | None]) -> bool:
    return any(array is not None and not np.isfinite(array.values).all() for array in arrays)


def _has_overflow(results: Results) -> bool:
    return _overflows([*results.outputs, *(results.gradients or [])])


def check(call: DumpedCall, options: Options) -> tuple[str, str]:
    """Return a word for the cause of an overflow, and a sentence that explains it."""
    try:
        with np.errstate(all="ignore"):
            return _find_cause(Replay(call, options), call)
    except UsageError:
        raise
    except Exception as error:  # Any operator may reject a dump's arguments.
        return "SKIP", describe(error)


def _find_cause(replay: Replay, call: DumpedCall) -> tuple[str, str]:
    if not _has_overflow(replay.on_device()):
        extremes = (each.get(key) for each in call.recorded_outputs for key in ("Min", "Max"))
        if any(isinstance(each, float) and not np.isfinite(each) for each in extremes):
            return "unknown", (
                "The call overflows in the dump, but not in the replay. Dump with the task "
                "tensor, and replay on the same kind of device."
            )
        return "none", "The call's results are finite on this device."
    if not _has_overflow(replay.on_cpu(widens=False)):
        return (
            DEVICE_ALONE,
            "The call overflows on the device, but not on the CPU in the same dtype.",
        )
    if _overflows([*arrays_in(replay.arguments), *(replay.upstream or [])]):
        return "inputs", "The call's inputs already have a NaN or an infinity."
    if not _has_overflow(replay.on_cpu()):
        return "dtype", "The call overflows on the CPU too, but not in higher precision."
    return (
        "arithmetic",
        "The call's results are not finite on the CPU either, even in higher precision.",
    )
