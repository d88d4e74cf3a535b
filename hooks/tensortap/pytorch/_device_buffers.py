"""Holds the buffers that device reductions fill, and copies each batch of them to the host."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from tensortap._core import device_reduction as reduction
from tensortap._core.device_rows import Row, combine
from tensortap._core.device_weights import sketch_error
from tensortap.pytorch import _streams
from tensortap.pytorch._device_operators import TorchOperators
from tensortap.pytorch._isolation import unobserved
from tensortap.pytorch._tensors import ELEMENT_TYPES

_ROWS = 8192
_MAX_STREAMS = 64
_Queue = tuple[torch.device, object]  # A queue is a device and the id of one of its streams.


class _Page:
    """Holds the rows of results that one stream fills on one device."""

    def __init__(self, device: torch.device, stream: Any, wide: torch.dtype) -> None:
        self.stream = stream
        self.wide = wide
        columns = reduction.INTEGER_COLUMNS + reduction.REAL_COLUMNS
        # An inference tensor could not be written once the user leaves inference mode.
        with torch.inference_mode(False):
            self.rows = torch.zeros(_ROWS, columns, dtype=torch.int64, device=device)
        self.next_row = itertools.count()  # Threads may share a stream, and this counter is atomic.

    def split(self, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        boundary = reduction.INTEGER_COLUMNS
        return rows[..., :boundary], rows[..., boundary:].view(self.wide)

    def fetch(self, count: int) -> list[tuple[list[int], list[float]]]:
        _streams.wait(self.stream)
        backend = getattr(torch, self.rows.device.type, None)
        with contextlib.nullcontext() if self.stream is None else backend.stream(self.stream):  # type: ignore[union-attr]
            integers, reals = self.split(self.rows[:count].cpu())
        return list(zip(integers.tolist(), reals.tolist(), strict=True))

    def snapshot(self) -> _Page:
        """Return a copy of the rows as this thread's stream will find them."""
        page = copy.copy(self)
        page.stream = _streams.current(self.rows.device)
        with unobserved():
            page.rows = self.rows.clone()
        return page


class _Piece(NamedTuple):
    page: _Page
    row: int
    rotation: int


@dataclasses.dataclass
class Reduction:
    dtype: torch.dtype
    count: int
    is_weight: bool
    sketch_error: float | None
    pieces: list[_Piece]


def snapshot_taker() -> Callable[[Reduction], Reduction]:
    """Return a function that copies a graph's reductions, which its next replay would change."""
    snapshot_of = functools.cache(_Page.snapshot)
    return lambda each: dataclasses.replace(
        each, pieces=[piece._replace(page=snapshot_of(piece.page)) for piece in each.pieces]
    )


class DeviceBuffers:
    def __init__(self, operators: TorchOperators | None = None) -> None:
        """Use `operators` on every stream if they are given."""
        self._given_operators = operators
        self._pages: dict[_Queue, _Page] = {}
        self._operators: dict[_Queue, TorchOperators] = {}

    def reduce(
        self, tensor: torch.Tensor, origin: Sequence[int] | None, is_weight: bool
    ) -> Reduction:
        stream = _streams.current(tensor.device)
        queue = (tensor.device, None if stream is None else stream.stream_id)
        operators = self._given_operators or self._operators.get(queue)
        if operators is None:
            if len(self._operators) >= _MAX_STREAMS:
                self._operators.clear()
            operators = self._operators[queue] = TorchOperators(tensor.device, stream is not None)
        error = sketch_error(operators, ELEMENT_TYPES[tensor.dtype]) if is_weight else None
        result = Reduction(tensor.dtype, tensor.numel(), is_weight, error, [])
        with unobserved():
            for *parts, rotation in reduction.reduce_rows(
                operators, tensor.detach(), origin, is_weight
            ):
                page, row = self._take_row(queue, stream, operators.wide)
                for room, part in zip(page.split(page.rows[row]), parts, strict=True):
                    room[: len(part)].copy_(part)
                result.pieces.append(_Piece(page, row, rotation))
        return result

    def read_back(self, reductions: Sequence[Reduction]) -> tuple[bytes, ...]:
        self._pages = {}
        counts: dict[_Page, int] = {}
        for piece in (piece for each in reductions for piece in each.pieces):
            counts[piece.page] = max(counts.get(piece.page, 0), piece.row + 1)
        with unobserved():
            rows = {page: page.fetch(count) for page, count in counts.items()}
        return tuple(
            combine(
                ELEMENT_TYPES[each.dtype],
                each.count,
                [Row(*rows[page][row], rotation) for page, row, rotation in each.pieces],
                each.is_weight,
            )
            for each in reductions
        )

    def _take_row(self, queue: _Queue, stream: object, wide: torch.dtype) -> tuple[_Page, int]:
        page = self._pages.get(queue)
        row = _ROWS if page is None else next(page.next_row)
        if page is None or row >= _ROWS:
            page = _Page(queue[0], stream, wide)
            row = next(page.next_row)
            self._pages[queue] = page
        return page, row
