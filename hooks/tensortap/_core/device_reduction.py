"""Computes a tensor's statistics with its framework's own operations, on its device and stream.

Nothing here waits for the device, or brings a value to the host. A tensor is reduced in pieces,
which bounds the memory of the widened copies, and each piece gives one row of results. Only basic
operators that every Ascend chip has are used, which rules out nan_to_num and hypot.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tensortap._core import device_weights
from tensortap._core.device_operators import Operators, Tensor

BUCKETS = 16
PIECE_ELEMENTS = 1 << 22

# A row has these integers, then these reals, and then the sketch. The elements are divided by SCALE
# before they are summed.
NAN_COUNT, POSITIVE_INF_COUNT, NEGATIVE_INF_COUNT, ZERO_COUNT, INTEGER_MAX, INTEGER_MIN = range(6)
# Only a weight has these. A device without float64 gives its sketch here, in fixed point.
CHECKSUM, FIXED_SKETCH = 6, 7
INTEGER_COLUMNS = FIXED_SKETCH + BUCKETS
REAL_MAX, REAL_MIN, SCALE, SUM, SUM_OF_SQUARES, SKETCH = range(6)
REAL_COLUMNS = SKETCH + BUCKETS


class DeviceRow(NamedTuple):
    """Either tensor may be shorter than its columns, in which case the rest are zeros."""

    integers: Tensor
    reals: Tensor
    rotation: int  # The sketch must still be rotated by this many buckets.


def reduce_rows(
    operators: Operators, tensor: Tensor, origin: Sequence[int] | None, is_weight: bool
) -> Iterator[DeviceRow]:
    for piece, start in _pieces(tensor, origin or [0] * len(tensor.shape)):
        checksum = device_weights.checksum(operators, piece, start) if is_weight else None
        for number, values in enumerate(operators.values_of(piece)):
            if number and checksum is not None:
                checksum = checksum * 0  # An element's bits count only once.
            integers, reals = _reduce_piece(operators, values, start, checksum)
            yield DeviceRow(integers, reals, sum(start) + number * BUCKETS // 2)


def _pieces(tensor: Tensor, origin: Sequence[int]) -> Iterator[tuple[Tensor, list[int]]]:
    """Yield blocks that cover the tensor, each with the global index of its first element."""
    count = math.prod(tensor.shape)
    if count <= PIECE_ELEMENTS:
        yield tensor, list(origin)
        return
    axis = next(axis for axis, size in enumerate(tensor.shape) if size > 1)
    length = max(1, PIECE_ELEMENTS // (count // tensor.shape[axis]))
    for first in range(0, tensor.shape[axis], length):
        block = tensor.narrow(axis, first, min(length, tensor.shape[axis] - first))
        yield from _pieces(
            block, [start + first * (each == axis) for each, start in enumerate(origin)]
        )


def _reduce_piece(
    operators: Operators, piece: Tensor, origin: Sequence[int], checksum: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return a row's integers and its reals. Only a weight has a `checksum`."""
    if piece.is_complex():
        values, sketched = _magnitudes_and_projection(operators, piece)
    else:
        values = sketched = operators.widen(piece)
    tests = (values.isnan(), values == math.inf, values == -math.inf, values == 0)
    counts = [operators.count(test) for test in tests]
    if not (piece.is_floating_point() or piece.is_complex()):
        exact = operators.sortable_integers(piece)
        counts += [exact.max(), exact.min()]
    elif checksum is not None:
        counts += counts[:2]  # These only fill the columns before the checksum.

    finite = values.masked_fill(values.isfinite().logical_not(), 0.0)
    largest = finite.abs().max()
    in_fixed_point = checksum is not None and not operators.has_float64
    if in_fixed_point:
        scale = device_weights.power_of_two_near(operators, largest)
    else:
        scale = largest.masked_fill(largest == 0, 1.0)
    unit = finite / scale
    sums = operators.stack([values.max(), values.min(), scale, unit.sum(), unit.square().sum()])
    integers = operators.stack(counts if checksum is None else [*counts, checksum])
    terms = unit if sketched is values else sketched / scale
    if in_fixed_point:
        fixed = operators.to_int64(terms * device_weights.FIXED_POINT_ONE)
        return operators.concatenate([integers, _sketch(operators, fixed, origin)]), sums
    return integers, operators.concatenate([sums, _sketch(operators, terms, origin)])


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
    return operators.sum_axis_1(matrices.reshape(count, -1, BUCKETS, columns))


def _add_along_diagonals(operators: Operators, matrices: Tensor) -> Tensor:
    """Add entry (row, column) into bucket row + column."""
    count, rows, columns = matrices.shape
    if rows == 1 or columns == 1:
        return matrices.reshape(count, -1)
    # Reading the padded matrix with rows that are one shorter shifts each row by its number.
    width = rows + columns - 1
    slid = operators.pad(matrices, 0, rows).reshape(count, -1).narrow(1, 0, rows * width)
    sums = operators.sum_axis_1(slid.reshape(count, rows, width))
    return _wrap_rows(operators, sums.reshape(count, width, 1)).reshape(count, -1)
