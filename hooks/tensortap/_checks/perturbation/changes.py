"""Changes a call's tensors as each pert_mode asks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tensortap._core.kits import Tensor, TensorKit


class Precision(NamedTuple):
    epsilon: float  # This field is first, so that the coarsest precision compares as the largest.
    smallest_normal: float
    noise: float
    threshold: float  # This limits the ratio of two results.
    tolerance: float  # This limits the error against the CPU.


PRECISIONS = {
    "bfloat16": Precision(2**-7, 2**-126, 1e-4, 1.004, 2**-8),
    "float16": Precision(2**-10, 2**-14, 1e-6, 1.002, 2**-11),
    "float32": Precision(2**-23, 2**-126, 1e-8, 1.0002, 2**-14),
    "float64": Precision(2**-52, 2**-1022, 1e-16, 1.0002, 2**-14),
}
_HALVES = ("bfloat16", "float16")


def precision_of(kit: TensorKit, tensor: Tensor) -> Precision | None:
    """Return the precision of the tensor's dtype, or None if it has no floats to compare."""
    return None if 0 in tensor.shape else PRECISIONS.get(kit.dtype_name(tensor))


def applies(kit: TensorKit, mode: str, tensors: Sequence[Tensor], first: range) -> bool:
    """Return whether the mode changes any tensor.

    The modes in ALTERATIONS change those in `first`.
    """
    if mode == "improve_precision":
        return any(kit.dtype_name(tensor) in _HALVES for tensor in tensors)
    return mode not in ALTERATIONS or bool(first)


def changed(kit: TensorKit, mode: str, tensors: Sequence[Tensor], first: range) -> list[Tensor]:
    if mode == "improve_precision":
        return [kit.widened(t) if kit.dtype_name(t) in _HALVES else t for t in tensors]
    if mode == "to_cpu":
        return [kit.moved(tensor, None) for tensor in tensors]
    result = list(tensors)
    for place in first if mode in ALTERATIONS else ():
        if (precision := precision_of(kit, tensors[place])) is not None:
            result[place] = ALTERATIONS[mode](kit, tensors[place], precision)
    return result


def _add_noise(kit: TensorKit, tensor: Tensor, precision: Precision) -> Tensor:
    wide = kit.widened(tensor)
    # The noise is at least one unit in the last place, or rounding would undo it.
    noise = (abs(wide) * precision.epsilon).clamp(min=precision.noise)
    is_left = (abs(wide) > math.sqrt(precision.noise)).logical_and(wide.isfinite()).logical_not()
    return kit.cast(wide + noise.masked_fill(is_left, 0.0), kit.dtype_name(tensor))


def _flip_bits(kit: TensorKit, tensor: Tensor, precision: Precision) -> Tensor:
    wide = kit.widened(tensor)
    step = kit.widened(kit.flip_lowest_bits(tensor)) - wide
    is_left = (abs(wide) > precision.smallest_normal).logical_and(wide.isfinite()).logical_not()
    return kit.cast(wide + step.masked_fill(is_left, 0.0), kit.dtype_name(tensor))


def _swap_ends(kit: TensorKit, tensor: Tensor, _precision: Precision) -> Tensor:
    if not tensor.shape:
        return tensor
    wide = kit.widened(tensor)
    swapped = wide + 0
    first, last = ((end,) * min(len(tensor.shape), 2) for end in (0, -1))
    swapped[first], swapped[last] = wide[last], wide[first]
    return kit.cast(swapped, kit.dtype_name(tensor))


ALTERATIONS = {"add_noise": _add_noise, "bit_noise": _flip_bits, "change_value": _swap_ends}
