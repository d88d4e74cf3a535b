"""Computes matrix products and convolutions as an accelerator does, below the recorded level.

This file and `faults` call only `aten` operators and NumPy, which leave no record in a dump.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
_MATRIX_PRODUCTS = (aten.mm.default, aten.addmm.default, aten.bmm.default)
_CONVOLUTIONS = (aten.convolution.default, aten.convolution_backward.default)


class Arithmetic(TorchDispatchMode):
    """Adds up each product's terms in float32, and rounds the sum to the tensors' dtype.

    That is also many times as fast as bfloat16 is on a CPU that has no instructions for it.
    `sums` is one of these:

        whole      The library's kernel adds up all the terms.
        reordered  The terms are added up in two parts.
        split      There are two other parts, and each is rounded, as in cuBLAS's split-K kernels.

    `observe` is given each operator and its result, which it may overwrite.
    """

    def __init__(self, sums: str, observe: Callable[[Any, Any], None]) -> None:
        super().__init__()
        self._sums, self._observe = sums, observe

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C._DisableAutocast():
            if op in _MATRIX_PRODUCTS or op in _CONVOLUTIONS:
                result = self._multiply(op, args, kwargs or {})
            else:
                result = op(*args, **(kwargs or {}))
            self._observe(op, result)
        return result

    def _multiply(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        dtype = args[0].dtype
        wide = [_cast(argument, torch.float32) for argument in args]
        if self._sums == "whole":
            return _cast(op(*wide, **kwargs), dtype)
        share = 0.5 if self._sums == "split" else 0.375
        divide = _matrix_parts if op in _MATRIX_PRODUCTS else _convolution_parts
        parts = [op(*part, **kwargs) for part in divide(op, wide, share)]
        if self._sums == "split":
            parts = [_cast(part, dtype) for part in parts]
        return _cast(_add(*parts), dtype)


def _matrix_parts(op: Any, args: list[Any], share: float) -> Iterator[list[Any]]:
    *bias, left, right = args
    middle = int(share * left.shape[-1])
    for begin, end in ((0, middle), (middle, None)):
        yield [*bias, aten.slice(left, -1, begin, end), aten.slice(right, -2, begin, end)]
        bias = [aten.zeros_like(tensor) for tensor in bias]


def _convolution_parts(op: Any, args: list[Any], share: float) -> Iterator[list[Any]]:
    """Divides the elements of the first argument, in which both operators are linear."""
    first, *rest = args
    chosen = np.random.default_rng(0).random(tuple(first.shape), np.float32) < share
    part = aten.mul(first, torch.from_numpy(chosen))
    yield [part, *rest]
    if op is aten.convolution.default:
        rest[1] = None  # The first part has the bias.
    yield [aten.sub(first, part), *rest]


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, tuple):
        return tuple(_cast(item, dtype) for item in value)
    if isinstance(value, torch.Tensor) and value.dtype != dtype:
        return aten._to_copy(value, dtype=dtype)
    return value


def _add(first: Any, second: Any) -> Any:
    if isinstance(first, tuple):
        return tuple(map(_add, first, second))
    return None if first is None else aten.add_(first, second)
