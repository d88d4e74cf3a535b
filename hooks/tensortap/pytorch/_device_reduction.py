"""Computes a tensor's statistics with torch's own operations, on its device and stream.

Nothing here waits for the device, or brings a value to the host. A tensor is reduced in pieces,
which bounds the memory of the widened copies, and each piece fills one row of a buffer.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F

from tensortap import _native

BUCKETS = 16
PIECE_ELEMENTS = 1 << 22

# A row has these integers, and then these reals and the sketch. Sums are of elements over SCALE.
NAN_COUNT, POSITIVE_INF_COUNT, NEGATIVE_INF_COUNT, ZERO_COUNT, INTEGER_MAX, INTEGER_MIN = range(6)
INTEGER_COLUMNS = 6
REAL_MAX, REAL_MIN, SCALE, SUM, SUM_OF_SQUARES, SKETCH = range(6)
REAL_COLUMNS = SKETCH + BUCKETS

# Added to a uint64, it gives an int64 that sorts the same way.
UINT64_SHIFT = -(2**63)


def pieces(tensor: torch.Tensor, origin: Sequence[int]) -> Iterator[tuple[torch.Tensor, list[int]]]:
    """Yield blocks that cover the tensor, each with the global index of its first element."""
    if tensor.numel() <= PIECE_ELEMENTS:
        yield tensor, list(origin)
        return
    axis = next(axis for axis, size in enumerate(tensor.shape) if size > 1)
    length = max(1, PIECE_ELEMENTS // (tensor.numel() // tensor.shape[axis]))
    for first in range(0, tensor.shape[axis], length):
        block = tensor.narrow(axis, first, min(length, tensor.shape[axis] - first))
        yield from pieces(
            block, [start + first * (each == axis) for each, start in enumerate(origin)]
        )


def reduce_piece(
    piece: torch.Tensor,
    origin: Sequence[int],
    integers: torch.Tensor,
    reals: torch.Tensor,
    stream: object,
) -> None:
    """Fill a row of zeros. Its sketch is still to be rotated by the sum of `origin`."""
    if piece.is_complex():
        values, sketched = _magnitudes_and_projection(piece, reals.dtype)
    else:
        values = sketched = piece.to(reals.dtype)
    tests = (values.isnan(), values == math.inf, values == -math.inf, values == 0)
    counts = [test.sum() for test in tests]
    if not (piece.is_floating_point() or piece.is_complex()):
        exact = _sortable_integers(piece)
        counts += [exact.max(), exact.min()]
    integers[: len(counts)].copy_(torch.stack(counts))

    finite = values.nan_to_num(0.0, 0.0, 0.0)
    largest = finite.abs().max()
    scale = largest + (largest == 0)
    unit = finite / scale
    sums = [values.max(), values.min(), scale, unit.sum(), unit.square().sum()]
    sketch = _sketch(unit if sketched is values else sketched / scale, origin, stream)
    reals[: SKETCH + len(sketch)].copy_(torch.cat([torch.stack(sums), sketch]))


def _magnitudes_and_projection(
    piece: torch.Tensor, wide: torch.dtype
) -> tuple[torch.Tensor, torch.Tensor]:
    real, imaginary = piece.real.to(wide), piece.imag.to(wide)
    magnitudes = torch.hypot(real, imaginary).masked_fill(
        real.isnan() | imaginary.isnan(), math.nan
    )
    projection = real * math.cos(1) + imaginary * math.sin(1)
    return magnitudes, projection.masked_fill(~magnitudes.isfinite(), 0.0)


def _sortable_integers(piece: torch.Tensor) -> torch.Tensor:
    if str(piece.dtype) == "torch.uint64":
        return piece.view(torch.int64) ^ UINT64_SHIFT
    return piece.to(torch.int64)


def _sketch(values: torch.Tensor, origin: Sequence[int], stream: object) -> torch.Tensor:
    """Fold the axes from the last. The result may be short, for buckets that nothing reached."""
    sketch = values.unsqueeze(-1)
    for axis_from_last, first in enumerate(reversed(origin)):
        size = sketch.shape[-2]
        signs = _signs(axis_from_last, first, size, values.device, stream)
        sketch = _add_along_diagonals(_wrap_rows(sketch * signs.unsqueeze(-1)))
    return sketch


def _wrap_rows(matrices: torch.Tensor) -> torch.Tensor:
    """Add up the rows whose numbers are equal modulo BUCKETS."""
    rows = matrices.shape[-2]
    if rows <= BUCKETS:
        return matrices
    if rows % BUCKETS:
        matrices = F.pad(matrices, (0, 0, 0, -rows % BUCKETS))
    return torch.unflatten(matrices, -2, (-1, BUCKETS)).sum(-3)


def _add_along_diagonals(matrices: torch.Tensor) -> torch.Tensor:
    """Add entry (row, column) into bucket row + column."""
    rows, columns = matrices.shape[-2:]
    if rows == 1 or columns == 1:
        return matrices.flatten(-2)
    # Read with rows one shorter, each padded row slides one place further than the last.
    slid = F.pad(matrices, (0, rows)).flatten(-2)[..., :-rows]
    sums = torch.unflatten(slid, -1, (rows, rows + columns - 1)).sum(-2)
    return _wrap_rows(sums.unsqueeze(-1)).squeeze(-1)


def _signs(
    axis_from_last: int, first: int, count: int, device: torch.device, stream: object
) -> torch.Tensor:
    if count > 1 << 16:
        return _make_signs(axis_from_last, first, count, device)
    return _kept_signs(axis_from_last, first, count, device, stream)


@functools.lru_cache(maxsize=256)
def _kept_signs(
    axis_from_last: int, first: int, count: int, device: torch.device, _stream: object
) -> torch.Tensor:
    """One copy for each stream, since only that stream is sure to see the upload finished."""
    return _make_signs(axis_from_last, first, count, device)


def _make_signs(axis_from_last: int, first: int, count: int, device: torch.device) -> torch.Tensor:
    signs = torch.frombuffer(_native.sketch_signs(axis_from_last, first, count), dtype=torch.int8)
    return signs.to(device, non_blocking=True)
