"""Makes samples with known statistics, against which a device's results are checked."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator

from tensortap._core.element_types import ElementType

# Two of the axes are longer than the sketch, and are not multiples of its length.
SHAPE = (3, 37, 19)
# This far out, the factors of a weight's checksum use all 64 bits.
WEIGHT_ORIGIN = (1020, 5000, 70000)
_LAYOUT = "2d3Q16d"
# A device may sum in float32, and in any order.
_TOLERANCE = 1e-4
# A weight's sketch must be as good as float64 makes it, or as its recorded error says.
_FLOAT64_ERROR = 2.0**-40
_LARGEST_BUCKET = 100 * math.prod(SHAPE) / 16  # No bucket's magnitudes add up to more.


def numbers_for(element_type: int, is_weight: bool) -> Iterator[list[float]]:
    """Yield the elements of each sample. They aren't random, so no generator's state changes."""
    wave = [float(index * index % 61) for index in range(math.prod(SHAPE))]
    if element_type == ElementType.BOOL or ElementType.UINT8 <= element_type <= ElementType.UINT64:
        yield wave
        return
    wave = [number - 25 for number in wave]
    yield wave
    if element_type > ElementType.UINT64:
        yield [-math.inf if number < -20 else number / 8 for number in wave]
        yield [math.nan, math.inf, -math.inf, *wave[3:]]
        if is_weight:
            yield [number / 7 for number in wave]  # These need every bit of their mantissas.


def agree(element_type: int, expected: bytes, found: bytes, sketch_error: float | None) -> bool:
    layout = ("=2d" if element_type > ElementType.UINT64 else "=2q") + _LAYOUT
    is_weight = len(expected) > struct.calcsize(layout)
    layout += "Q" * is_weight
    pairs = list(zip(struct.unpack(layout, expected), struct.unpack(layout, found), strict=True))
    if is_weight:
        allowed = (sketch_error or _FLOAT64_ERROR) * _LARGEST_BUCKET
        if not all(abs(right - value) <= allowed for right, value in pairs[-17:-1]):
            return False
    return all(
        right == value
        if isinstance(right, int)
        else (math.isnan(right) and math.isnan(value))
        or math.isclose(right, value, rel_tol=_TOLERANCE, abs_tol=10 * _TOLERANCE)
        for right, value in pairs
    )
