"""Computes a tensor's statistics with its framework's own operations, on its device and stream.

Nothing here waits for the device, or brings a value to the host. A tensor is reduced in pieces,
which bounds the memory of the widened copies, and each piece gives one row of results. Only basic
operators that every Ascend chip has are used, which rules out nan_to_num and hypot.
"""

from __future__ import annotations

import abc
import math
from collections.abc import Iterator, Sequence
from typing import Any

from tensortap import _native

BUCKETS = 16
PIECE_ELEMENTS = 1 << 22
_MAX_KEPT_SIGNS = 16 << 20
_SMALLEST_ALLOCATION = 512

# A row has these integers, then these reals, and then the sketch. The elements are divided by SCALE
# before they are summed.
NAN_COUNT, POSITIVE_INF_COUNT, NEGATIVE_INF_COUNT, ZERO_COUNT, INTEGER_MAX, INTEGER_MIN = range(6)
INTEGER_COLUMNS = 6
REAL_MAX, REAL_MIN, SCALE, SUM, SUM_OF_SQUARES, SKETCH = range(6)
REAL_COLUMNS = SKETCH + BUCKETS

# Adding this to a uint64 gives an int64 that sorts the same way.
UINT64_SHIFT = -(2**63)

Tensor = Any


class Operators(abc.ABC):
    """Provides the operations that the frameworks spell differently, for one device and stream."""

    def __init__(self) -> None:
        # The signs are cached for each stream, since only that stream is sure to see their upload.
        self._kept_signs: dict[tuple[int, int, int], Tensor] = {}
        self._kept_sign_count = 0

    def signs(self, axis_from_last: int, first: int, count: int) -> Tensor:
        key = (axis_from_last, first, count)
        signs = self._kept_signs.get(key)
        if signs is None:
            signs = self.upload_int8(_native.sketch_signs(*key))
            self._kept_sign_count += max(count, _SMALLEST_ALLOCATION)
            if self._kept_sign_count > _MAX_KEPT_SIGNS:
                self._kept_signs, self._kept_sign_count = {}, count
            self._kept_signs[key] = signs
        return signs

    @abc.abstractmethod
    def upload_int8(self, numbers: bytearray) -> Tensor: ...

    @abc.abstractmethod
    def widen(self, tensor: Tensor) -> Tensor:
        """Convert a tensor that isn't complex to the widest float that the device supports well."""

    @abc.abstractmethod
    def complex_parts(self, tensor: Tensor) -> tuple[Tensor, Tensor]: ...

    @abc.abstractmethod
    def sortable_integers(self, tensor: Tensor) -> Tensor:
        """Convert integers to int64, adding UINT64_SHIFT to a uint64."""

    @abc.abstractmethod
    def count(self, mask: Tensor) -> Tensor:
        """Return how many elements are true, as an int64."""

    @abc.abstractmethod
    def concatenate(self, vectors: Sequence[Tensor]) -> Tensor: ...

    @abc.abstractmethod
    def stack(self, scalars: Sequence[Tensor]) -> Tensor: ...

    @abc.abstractmethod
    def pad(self, matrices: Tensor, rows: int, columns: int) -> Tensor:
        """Add zeros at the ends of the last two axes."""


def pieces(tensor: Tensor, origin: Sequence[int]) -> Iterator[tuple[Tensor, list[int]]]:
    """Yield blocks that cover the tensor, each with the global index of its first element."""
    count = math.prod(tensor.shape)
    if count <= PIECE_ELEMENTS:
        yield tensor, list(origin)
        return
    axis = next(axis for axis, size in enumerate(tensor.shape) if size > 1)
    length = max(1, PIECE_ELEMENTS // (count // tensor.shape[axis]))
    for first in range(0, tensor.shape[axis], length):
        block = tensor.narrow(axis, first, min(length, tensor.shape[axis] - first))
        yield from pieces(
            block, [start + first * (each == axis) for each, start in enumerate(origin)]
        )


def reduce_piece(
    operators: Operators, piece: Tensor, origin: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Return a row's integers and its reals.

    Either tensor may be shorter than its columns, in which case the rest are zeros. The caller must
    still rotate the row's sketch by the sum of `origin`.
    """
    if piece.is_complex():
        values, sketched = _magnitudes_and_projection(operators, piece)
    else:
        values = sketched = operators.widen(piece)
    tests = (values.isnan(), values == math.inf, values == -math.inf, values == 0)
    counts = [operators.count(test) for test in tests]
    if not (piece.is_floating_point() or piece.is_complex()):
        exact = operators.sortable_integers(piece)
        counts += [exact.max(), exact.min()]

    finite = values.masked_fill(values.isfinite().logical_not(), 0.0)
    largest = finite.abs().max()
    scale = largest.masked_fill(largest == 0, 1.0)
    unit = finite / scale
    sums = operators.stack([values.max(), values.min(), scale, unit.sum(), unit.square().sum()])
    sketch = _sketch(operators, unit if sketched is values else sketched / scale, origin)
    return operators.stack(counts), operators.concatenate([sums, sketch])


def _magnitudes_and_projection(operators: Operators, piece: Tensor) -> tuple[Tensor, Tensor]:
    real, imaginary = map(operators.widen, operators.complex_parts(piece))
    larger, smaller = real.abs().maximum(imaginary.abs()), real.abs().minimum(imaginary.abs())
    ratio = smaller / larger.masked_fill(larger == 0, 1.0)
    magnitudes = (larger * (ratio.square() + 1).sqrt()).masked_fill(larger == math.inf, math.inf)
    magnitudes = magnitudes.masked_fill(real.isnan().logical_or(imaginary.isnan()), math.nan)
    projection = real * math.cos(1) + imaginary * math.sin(1)
    return magnitudes, projection.masked_fill(magnitudes.isfinite().logical_not(), 0.0)


def _sketch(operators: Operators, values: Tensor, origin: Sequence[int]) -> Tensor:
    """Return the sketch, computed one axis at a time from the last.

    Trailing buckets that no element reaches are left out.
    """
    sizes = values.shape
    sketch = values.reshape(-1, 1)
    for axis_from_last, (first, size) in enumerate(reversed(list(zip(origin, sizes, strict=True)))):
        # The axes before this one stay flattened, since some devices allow only eight axes.
        matrices = sketch.reshape(-1, size, sketch.shape[-1])
        signs = operators.signs(axis_from_last, first, size).reshape(size, 1)
        sketch = _add_along_diagonals(operators, _wrap_rows(operators, matrices * signs))
    return sketch.reshape(-1)


def _wrap_rows(operators: Operators, matrices: Tensor) -> Tensor:
    """Add up the rows whose numbers are equal modulo BUCKETS."""
    count, rows, columns = matrices.shape
    if rows <= BUCKETS:
        return matrices
    if rows % BUCKETS:
        matrices = operators.pad(matrices, -rows % BUCKETS, 0)
    return matrices.reshape(count, -1, BUCKETS, columns).sum(1)


def _add_along_diagonals(operators: Operators, matrices: Tensor) -> Tensor:
    """Add entry (row, column) into bucket row + column."""
    count, rows, columns = matrices.shape
    if rows == 1 or columns == 1:
        return matrices.reshape(count, -1)
    # Reading the padded matrix with rows that are one shorter shifts each row by its number.
    width = rows + columns - 1
    slid = operators.pad(matrices, 0, rows).reshape(count, -1).narrow(1, 0, rows * width)
    sums = slid.reshape(count, rows, width).sum(1)
    return _wrap_rows(operators, sums.reshape(count, width, 1)).reshape(count, -1)
