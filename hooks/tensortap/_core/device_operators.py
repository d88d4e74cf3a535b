"""Declares the operations that a framework supplies for reducing a tensor on its device."""

from __future__ import annotations

import abc
import struct
from collections.abc import Callable, Sequence
from typing import Any

from tensortap import _native

_MAX_KEPT_BYTES = 16 << 20
_SMALLEST_ALLOCATION = 512

# Adding this to a uint64 gives an int64 that sorts the same way.
UINT64_SHIFT = -(2**63)

Tensor = Any


def _int32_bytes(number: int) -> bytearray:
    return bytearray(struct.pack("=i", number))


class Operators(abc.ABC):
    """Provides the operations that the frameworks spell differently, for one device and stream."""

    def __init__(self, has_float64: bool) -> None:
        self.has_float64 = has_float64
        # Uploads are cached for each stream, since only that stream is sure to see them.
        self._kept: dict[tuple[int, ...], Tensor] = {}
        self._kept_bytes = 0

    def signs(self, axis_from_last: int, first: int, count: int) -> Tensor:
        """Return the sketch's signs for consecutive indices."""
        return self._uploaded(_native.sketch_signs, (axis_from_last, first, count), "int8")

    def factors(self, axis_from_last: int, first: int, count: int, step: int = 1) -> Tensor:
        """Return the factors of a weight's checksum for indices that are `step` apart."""
        key = (axis_from_last, first, count, step)
        return self._uploaded(_native.checksum_factors, key, "int64")

    def int32(self, number: int) -> Tensor:
        """Return a scalar on the device."""
        return self._uploaded(_int32_bytes, (number,), "int32").reshape(())

    def _uploaded(self, make: Callable[..., bytearray], key: tuple[int, ...], dtype: str) -> Tensor:
        tensor = self._kept.get(key)
        if tensor is None:
            numbers = make(*key)
            tensor = self.upload(numbers, dtype)
            self._kept_bytes += max(len(numbers), _SMALLEST_ALLOCATION)
            if self._kept_bytes > _MAX_KEPT_BYTES:
                self._kept, self._kept_bytes = {}, len(numbers)
            self._kept[key] = tensor
        return tensor

    def values_of(self, tensor: Tensor) -> Sequence[Tensor]:
        """Return a tensor for each of the values that one element holds."""
        return [tensor]

    def sum_axis_1(self, tensor: Tensor) -> Tensor:
        """Sum along axis 1. A sum of int64 must be exact, and wrap around."""
        return tensor.sum(1)

    @abc.abstractmethod
    def upload(self, numbers: bytearray, dtype: str) -> Tensor: ...

    @abc.abstractmethod
    def reinterpret(self, tensor: Tensor, dtype: str) -> Tensor:
        """Return a view of the same bits. A narrower dtype lengthens the last axis."""

    @abc.abstractmethod
    def to_int64(self, tensor: Tensor) -> Tensor: ...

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
