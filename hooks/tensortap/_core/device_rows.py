"""Merges the rows that a device's reductions gave into a tensor's statistics."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from tensortap._core import device_reduction as layout
from tensortap._core.element_types import ElementType


class Row(NamedTuple):
    integers: list[int]
    reals: list[float]
    rotation: int  # This is the sum of the origin of the row's piece.


def combine(element_type: int, count: int, rows: Sequence[Row]) -> bytes:
    """Return the bytes of a tt_statistics for a tensor of `count` elements."""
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
    for _, reals, rotation in rows:
        for bucket, value in enumerate(reals[layout.SKETCH : layout.REAL_COLUMNS]):
            sketch[(bucket + rotation) % layout.BUCKETS] += value * reals[layout.SCALE]
    counts = (nans, positive_infs + negative_infs, zeros)
    extremes = struct.pack("=2d", math.nan, math.nan) if nans else _extremes(element_type, rows)
    return extremes + struct.pack("=2d3Q16d", mean, norm, *counts, *sketch)


def _extremes(element_type: int, rows: Sequence[Row]) -> bytes:
    if element_type > ElementType.UINT64:
        largest = max(row.reals[layout.REAL_MAX] for row in rows)
        return struct.pack("=2d", largest, min(row.reals[layout.REAL_MIN] for row in rows))
    high = max(row.integers[layout.INTEGER_MAX] for row in rows)
    low = min(row.integers[layout.INTEGER_MIN] for row in rows)
    if element_type == ElementType.UINT64:
        return struct.pack("=2Q", high - layout.UINT64_SHIFT, low - layout.UINT64_SHIFT)
    return struct.pack("=2q", high, low)
