"""The buffers that device reductions fill, and their one trip to the host for each batch."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from tensortap.pytorch import _device_reduction as reduction
from tensortap.pytorch._isolation import unobserved

_ROWS = 8192
# Other devices lack float64, or fake it. The reduction scales its sums, so float32 serves.
_HAVE_FLOAT64 = frozenset({"cpu", "cuda"})


class _Page:
    """Rows on one device that one stream fills."""

    def __init__(self, device: torch.device, stream: Any) -> None:
        self.stream = stream
        self.wide = torch.float64 if device.type in _HAVE_FLOAT64 else torch.float32
        columns = reduction.INTEGER_COLUMNS + reduction.REAL_COLUMNS
        # An inference tensor could not be written once the user leaves inference mode.
        with torch.inference_mode(False):
            self.rows = torch.zeros(_ROWS, columns, dtype=torch.int64, device=device)
        self.next_row = itertools.count()  # Atomic, as threads share a stream.

    def split(self, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        boundary = reduction.INTEGER_COLUMNS
        return rows[..., :boundary], rows[..., boundary:].view(self.wide)

    def fetch(self, count: int) -> list[tuple[list[int], list[float]]]:
        backend = getattr(torch, self.rows.device.type, None)
        with contextlib.nullcontext() if self.stream is None else backend.stream(self.stream):  # type: ignore[union-attr]
            integers, reals = self.split(self.rows[:count].cpu())
        return list(zip(integers.tolist(), reals.tolist(), strict=True))


class _Piece(NamedTuple):
    page: _Page
    row: int
    rotation: int


@dataclasses.dataclass
class Reduction:
    dtype: torch.dtype
    count: int
    pieces: list[_Piece]


class DeviceBuffers:
    def __init__(self) -> None:
        self._pages: dict[tuple[torch.device, object], _Page] = {}

    def reduce(self, tensor: torch.Tensor, origin: Sequence[int] | None) -> Reduction:
        stream = _current_stream(tensor.device)
        result = Reduction(tensor.dtype, tensor.numel(), [])
        with unobserved():
            for piece, start in reduction.pieces(tensor.detach(), origin or [0] * tensor.dim()):
                page, row = self._take_row(tensor.device, stream)
                reduction.reduce_piece(piece, start, *page.split(page.rows[row]), stream)
                result.pieces.append(_Piece(page, row, sum(start)))
        return result

    def read_back(self, reductions: Sequence[Reduction]) -> tuple[bytes, ...]:
        self._pages = {}
        counts: dict[_Page, int] = {}
        for piece in (piece for each in reductions for piece in each.pieces):
            counts[piece.page] = max(counts.get(piece.page, 0), piece.row + 1)
        with unobserved():
            rows = {page: page.fetch(count) for page, count in counts.items()}
        return tuple(
            _combine(each, [rows[piece.page][piece.row] for piece in each.pieces])
            for each in reductions
        )

    def _take_row(self, device: torch.device, stream: object) -> tuple[_Page, int]:
        page = self._pages.get((device, stream))
        row = _ROWS if page is None else next(page.next_row)
        if page is None or row >= _ROWS:
            page = _Page(device, stream)
            row = next(page.next_row)
            self._pages[device, stream] = page
        return page, row


def _current_stream(device: torch.device) -> object:
    backend = getattr(torch, device.type, None)
    if device.type == "cpu" or not hasattr(backend, "current_stream"):
        return None
    if getattr(backend, "is_current_stream_capturing", bool)():
        raise RuntimeError("a tensor can't be read while a device graph is being captured")
    return backend.current_stream(device)  # type: ignore[union-attr]


def _combine(whole: Reduction, rows: Sequence[tuple[list[int], list[float]]]) -> bytes:
    """Merge a tensor's rows into the bytes of a tt_statistics."""
    nans, positive_infs, negative_infs, zeros = (
        sum(integers[column] for integers, _ in rows) for column in range(reduction.ZERO_COUNT + 1)
    )
    mean = sum(r[reduction.SUM] / whole.count * r[reduction.SCALE] for _, r in rows)
    norm = math.hypot(
        *(math.sqrt(r[reduction.SUM_OF_SQUARES]) * r[reduction.SCALE] for _, r in rows)
    )
    if positive_infs or negative_infs:
        mean = (math.inf if positive_infs else 0) - (math.inf if negative_infs else 0)
        norm = math.inf
    if nans:
        mean = norm = math.nan

    sketch = [0.0] * reduction.BUCKETS
    for piece, (_, reals) in zip(whole.pieces, rows, strict=True):
        for bucket in range(reduction.BUCKETS):
            value = reals[reduction.SKETCH + bucket] * reals[reduction.SCALE]
            sketch[(bucket + piece.rotation) % reduction.BUCKETS] += value
    counts = (nans, positive_infs + negative_infs, zeros)
    return _extremes(whole.dtype, rows, nans > 0) + struct.pack(
        "=2d3Q16d", mean, norm, *counts, *sketch
    )


def _extremes(
    dtype: torch.dtype, rows: Sequence[tuple[list[int], list[float]]], has_nan: bool
) -> bytes:
    if has_nan:
        return struct.pack("=2d", math.nan, math.nan)
    if dtype.is_floating_point or dtype.is_complex:
        largest = max(reals[reduction.REAL_MAX] for _, reals in rows)
        return struct.pack("=2d", largest, min(reals[reduction.REAL_MIN] for _, reals in rows))
    high = max(integers[reduction.INTEGER_MAX] for integers, _ in rows)
    low = min(integers[reduction.INTEGER_MIN] for integers, _ in rows)
    if str(dtype) == "torch.uint64":
        return struct.pack("=2Q", high - reduction.UINT64_SHIFT, low - reduction.UINT64_SHIFT)
    return struct.pack("=2q", high, low)
