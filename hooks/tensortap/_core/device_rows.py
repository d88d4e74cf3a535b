"""Merges the rows that a device's reductions gave into a tensor's statistics."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from tensortap._core import device_reduction as layout
from tensortap._core.device_operators import UINT64_SHIFT
from tensortap._core.device_weights import FIXED_POINT_ONE
from tensortap._core.element_types import ElementType


class Row(NamedTuple):
    integers: list[int]
    reals: list[float]
    rotation: int


def combine(element_type: int, count: int, rows: Sequence[Row], is_weight: bool) -> bytes:
    """Return the bytes of a tt_statistics for `count` elements, and then a weight's checksum."""
    if element_type == ElementType.FLOAT4_E2M1FN_X2:
        count *= 2
    nans, positive_infs, negative_infs, zeros = (
        sum(row.integers[column] for row in rows) for column in range(layout.ZERO_COUNT + 1)
    )
    all_reals = [row.reals for row in rows]
    mean = sum(r[layout.SUM] / count * r[layout.SCALE] for r in all_reals)
    norm = math.hypot(*(math.sqrt(r[layout.SUM_OF_SQUARES]) * r[layout.SCALE] for r in all_reals))
    if positive_infs or negative_infs:
        mean = (math.inf if positive_infs else 0) - (math.inf if negative_infs else 0)
        norm = math.inf
    if nans:
        mean = norm = math.nan

    sketch = [0.0] * layout.BUCKETS
    for integers, reals, rotation in rows:
        # A row has its sketch in one of these two places, and zeros or nothing in the other.
        fixed = [value / FIXED_POINT_ONE for value in integers[layout.FIXED_SKETCH :]]
        floating = reals[layout.SKETCH : layout.REAL_COLUMNS]
        for bucket, value in enumerate(fixed if any(fixed) else floating):
            sketch[(bucket + rotation) % layout.BUCKETS] += value * reals[layout.SCALE]
    counts = (nans, positive_infs + negative_infs, zeros)
    extremes = struct.pack("=2d", math.nan, math.nan) if nans else _extremes(element_type, rows)
    statistics = extremes + struct.pack("=2d3Q16d", mean, norm, *counts, *sketch)
    if not is_weight:
        return statistics
    checksum = sum(row.integers[layout.CHECKSUM] for row in rows) % 2**64
    return statistics + struct.pack("=Q", checksum)


def _extremes(element_type: int, rows: Sequence[Row]) -> bytes:
    if element_type > ElementType.UINT64:
        largest = max(row.reals[layout.REAL_MAX] for row in rows)
        return struct.pack("=2d", largest, min(row.reals[layout.REAL_MIN] for row in rows))
    high = max(row.integers[layout.INTEGER_MAX] for row in rows)
    low = min(row.integers[layout.INTEGER_MIN] for row in rows)
    if element_type == ElementType.UINT64:
        return struct.pack("=2Q", high - UINT64_SHIFT, low - UINT64_SHIFT)
    return struct.pack("=2q", high, low)
