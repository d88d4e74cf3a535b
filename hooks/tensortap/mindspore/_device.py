"""Reduces tensors on their device with MindSpore's operators, and fetches a batch in two copies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import mindspore as ms
import numpy as np
from mindspore import ops

from tensortap._core import device_reduction
from tensortap._core.device_reduction import UINT64_SHIFT, Operators, Tensor
from tensortap._core.device_rows import Row, combine
from tensortap.mindspore._backward import unobserved
from tensortap.mindspore._values import ELEMENT_TYPES


class _Operators(Operators):
    def __init__(self) -> None:
        super().__init__()
        # An NPU lacks float64, or fakes it. The reduction scales its sums, so float32 serves.
        self._wide = ms.float32 if ms.get_context("device_target") == "Ascend" else ms.float64

    def upload_int8(self, numbers: bytearray) -> Tensor:
        return ms.Tensor(np.frombuffer(numbers, dtype=np.int8), self._wide)

    def widen(self, tensor: Tensor) -> Tensor:
        if tensor.dtype == ms.bfloat16:
            tensor = tensor.astype(ms.float32)
        return tensor.astype(self._wide)

    def complex_parts(self, tensor: Tensor) -> tuple[Tensor, Tensor]:
        return ops.real(tensor), ops.imag(tensor)

    def sortable_integers(self, tensor: Tensor) -> Tensor:
        wrapped = tensor.astype(ms.int64)
        if tensor.dtype != ms.uint64:
            return wrapped
        return ops.bitwise_xor(wrapped, ms.Tensor(UINT64_SHIFT, ms.int64))

    def count(self, mask: Tensor) -> Tensor:
        return mask.astype(ms.int64).sum()

    def zero_non_finite(self, tensor: Tensor) -> Tensor:
        return tensor.masked_fill(tensor.isfinite().logical_not(), 0.0)

    def concatenate(self, vectors: Sequence[Tensor]) -> Tensor:
        return ops.cat(vectors)

    def stack(self, scalars: Sequence[Tensor]) -> Tensor:
        return ops.stack(scalars)

    def pad(self, matrices: Tensor, rows: int, columns: int) -> Tensor:
        return ops.pad(matrices, (0, columns, 0, rows))


class _Piece(NamedTuple):
    integers: Tensor
    reals: Tensor
    rotation: int


class Reduction(NamedTuple):
    element_type: int
    element_count: int
    pieces: list[_Piece]


class DeviceReductions:
    def __init__(self) -> None:
        self._operators: _Operators | None = None  # The device may yet be chosen.

    def reduce(self, tensor: Any, origin: Sequence[int] | None) -> Reduction:
        operators = self._operators = self._operators or _Operators()
        with unobserved():
            pieces = [
                _Piece(*device_reduction.reduce_piece(operators, piece, start), sum(start))
                for piece, start in device_reduction.pieces(tensor, origin or [0] * tensor.ndim)
            ]
        return Reduction(ELEMENT_TYPES[tensor.dtype], math.prod(tensor.shape), pieces)


def read_back(reductions: Sequence[Reduction]) -> tuple[bytes, ...]:
    pieces = [piece for each in reductions for piece in each.pieces]
    integers, reals = _fetch([p.integers for p in pieces]), _fetch([p.reals for p in pieces])
    rows = map(Row, integers, reals, (piece.rotation for piece in pieces))
    return tuple(
        combine(each.element_type, each.element_count, [next(rows) for _ in each.pieces])
        for each in reductions
    )


def _fetch(vectors: list[Tensor]) -> list[list[Any]]:
    with unobserved():
        joined = ops.cat(vectors).asnumpy()
    ends = np.cumsum([vector.shape[0] for vector in vectors])
    return [part.tolist() for part in np.split(joined, ends[:-1])]


def copy_of(tensor: Any) -> object:
    with unobserved():
        if tensor.dtype == ms.bfloat16:  # The CPU has no Identity for it.
            return tensor.astype(ms.float32).astype(ms.bfloat16)
        return ops.deepcopy(tensor)


def to_host(tensor: Any) -> object:
    if tensor.device == "CPU":
        return tensor
    with unobserved():
        return tensor.move_to("CPU")
