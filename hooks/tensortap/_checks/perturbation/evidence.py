"""Computes what the daemon needs to judge two results, as tensors that may stay on their device.

daemon/checks/fragile_calls.h explains the keys.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensortap._checks.perturbation.changes import ALTERATIONS, Precision
from tensortap._core.kits import Tensor, TensorKit

_BACKWARD_FLOOR = 1e-3
_MAX_BIAS = 1e-4
# A correct call may amplify the change of its input, or one rounding, by these factors.
_ALTERED_FACTOR, _WIDENED_FACTOR = 16, 4


def of_results(
    kit: TensorKit, mode: str, stage: str, first: Tensor, second: Tensor, precision: Precision
) -> dict[str, Any]:
    old, new = kit.widened(first), kit.widened(kit.moved(second, first))
    if mode == "to_cpu":
        error = (old - new) / abs(new).clamp(min=1.0)
        error = error.masked_fill(new.isfinite().logical_not(), 0.0)
        error = error.masked_fill(error.isnan(), math.inf)
        return {
            "ratio": abs(error) + 1,
            "threshold": 1 + precision.tolerance,
            "bias": error,
            "bias_limit": _MAX_BIAS,
        }
    floor = math.sqrt(precision.noise) if stage == "forward" else _BACKWARD_FLOOR
    quotient = abs(old).clamp(min=floor) / abs(new).clamp(min=floor)
    ratio = quotient.maximum(1 / quotient)
    row = {
        "ratio": ratio.masked_fill(ratio.isnan(), 1.0),
        "threshold": 1.0 if mode == "no_change" else precision.threshold,
        "product": _without_nan(old * new),
        "flip": floor**2,
    }
    if mode != "no_change":
        row |= {
            "change": _without_nan(abs(old - new)),
            "size": _finite_sizes(new),
            "rounding": precision.epsilon,
            "factor": _ALTERED_FACTOR if mode in ALTERATIONS else _WIDENED_FACTOR,
        }
    return row


def of_inputs(kit: TensorKit, before: Sequence[Tensor], after: Sequence[Tensor]) -> dict[str, Any]:
    """Measure how the inputs were changed. Call it before the rerun, which may overwrite them."""
    pairs = [
        (kit.widened(old), kit.widened(new))
        for old, new in zip(before, after, strict=True)
        if new is not old
    ]
    if not pairs:
        return {}
    nudge = _without_nan(abs(pairs[0][0] - pairs[0][1])).max()
    origin = _finite_sizes(pairs[0][0]).max()
    for old, new in pairs[1:]:
        nudge = nudge.maximum(_without_nan(abs(old - new)).max())
        origin = origin.maximum(_finite_sizes(old).max())
    return {"nudge": nudge, "origin": origin}


def _without_nan(tensor: Tensor) -> Tensor:
    return tensor.masked_fill(tensor.isnan(), 0.0)


def _finite_sizes(tensor: Tensor) -> Tensor:
    return abs(tensor).masked_fill(tensor.isfinite().logical_not(), 0.0)
