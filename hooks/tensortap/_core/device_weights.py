"""Computes what a weight needs beyond the usual statistics, with its framework's own operations.

The arithmetic is that of int64, which wraps around. CANN multiplies and sums that type on the AI
cores of each chip that doesn't saturate.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensortap._core.device_operators import Operators, Tensor
from tensortap._core.element_types import ElementType

# Without float64, the sketch is summed exactly, in integers. A piece has at most 2**22 elements,
# each of which is below 2 once it is scaled, so no sum overflows.
FIXED_POINT_ONE = 2.0**39

# client/stats/checksum_factors.h has these two numbers.
_SEGMENT = 1024
_WORD_AXIS = 64
_MAX_UPLOADED_FACTORS = 8 * _SEGMENT
_WORD_BYTES = 4
_FLOAT32_EXPONENT = 0x7F800000
_ROUNDED_BY_FLOAT32 = frozenset(
    each for each in ElementType if each.name.endswith(("INT32", "64", "COMPLEX32", "COMPLEX128"))
)


def sketch_error(operators: Operators, element_type: int) -> float | None:
    """Return how far an element is rounded for the sketch, as a share of the largest magnitude."""
    if operators.has_float64:
        return None
    return 2.0**-22 if element_type in _ROUNDED_BY_FLOAT32 else 1 / FIXED_POINT_ONE


def power_of_two_near(operators: Operators, largest: Tensor) -> Tensor:
    """Round a float32 down to a normal power of two, by which elements divide without rounding."""
    exponent = operators.reinterpret(largest, "int32") & operators.int32(_FLOAT32_EXPONENT)
    power = operators.reinterpret(exponent, "float32")
    return power.masked_fill(power == 0, 2.0**-126)


def checksum(operators: Operators, piece: Tensor, origin: Sequence[int]) -> Tensor:
    """Return the piece's part of the checksum that docs/reference/statistics.md defines."""
    axes = list(enumerate(reversed(list(zip(origin, piece.shape, strict=True)))))
    if piece.itemsize <= _WORD_BYTES:
        words = operators.reinterpret(piece, f"int{8 * piece.itemsize}")
    else:
        words = operators.reinterpret(piece.reshape(-1).unsqueeze(-1), "int32")
        axes.insert(0, (_WORD_AXIS, (0, piece.itemsize // _WORD_BYTES)))
    sums = operators.to_int64(words)
    for axis, (first, size) in axes:
        if (first, size) != (0, 1):
            factors = _factors(operators, axis, first, size)
            sums = operators.sum_axis_1(sums.reshape(-1, size) * factors)
    return sums.reshape(())


def _factors(operators: Operators, axis: int, first: int, count: int) -> Tensor:
    if count <= _MAX_UPLOADED_FACTORS:
        return operators.factors(axis, first, count)
    # A flat weight has as many factors as elements, so they are multiplied out on the device.
    skipped = first % _SEGMENT
    segments = operators.factors(axis, first - skipped, -(-(skipped + count) // _SEGMENT), _SEGMENT)
    table = segments.reshape(-1, 1) * operators.factors(axis, 0, _SEGMENT)
    return table.reshape(-1).narrow(0, skipped, count)
