"""Implements in PyTorch the operations that reduce a tensor on its device."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from tensortap._core.device_operators import UINT64_SHIFT, Operators

# Other devices lack float64, or emulate it. The reduction scales its sums, so float32 is enough.
_HAVE_FLOAT64 = frozenset({"cpu", "cuda"})
_FLOAT4 = getattr(torch, "float4_e2m1fn_x2", None)
# These are the values of the 16 codes of a float4, doubled.
_FLOAT4_DOUBLED = [sign * size for sign in (1, -1) for size in (0, 1, 2, 3, 4, 6, 8, 12)]


class TorchOperators(Operators):
    def __init__(self, device: torch.device, has_streams: bool) -> None:
        super().__init__(has_float64=device.type in _HAVE_FLOAT64)
        self._device = device
        self._has_streams = has_streams

    @property
    def wide(self) -> torch.dtype:
        return torch.float64 if self.has_float64 else torch.float32

    def values_of(self, tensor: torch.Tensor) -> Sequence[torch.Tensor]:
        if tensor.dtype != _FLOAT4:
            return [tensor]
        # torch has no operator that converts this type.
        doubled = self.upload(bytearray(number % 256 for number in _FLOAT4_DOUBLED), "int8")
        codes = tensor.view(torch.uint8).long()
        return [doubled.take(half) / 2 for half in (codes & 15, codes >> 4)]

    def upload(self, numbers: bytearray, dtype: str) -> torch.Tensor:
        host = torch.frombuffer(numbers, dtype=getattr(torch, dtype))
        if not self._has_streams:
            return host.to(self._device)
        # An upload from ordinary memory would wait for the stream.
        return host.pin_memory().to(self._device, non_blocking=True)

    def reinterpret(self, tensor: torch.Tensor, dtype: str) -> torch.Tensor:
        return tensor.view(getattr(torch, dtype))

    def to_int64(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(torch.int64)

    def widen(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.wide)

    def complex_parts(self, tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return tensor.real, tensor.imag

    def sortable_integers(self, tensor: torch.Tensor) -> torch.Tensor:
        if str(tensor.dtype) == "torch.uint64":
            return tensor.view(torch.int64) ^ UINT64_SHIFT
        return tensor.to(torch.int64)

    def count(self, mask: torch.Tensor) -> torch.Tensor:
        return mask.sum()

    def concatenate(self, vectors: Sequence[torch.Tensor]) -> torch.Tensor:
        return torch.cat(list(vectors))

    def stack(self, scalars: Sequence[torch.Tensor]) -> torch.Tensor:
        return torch.stack(list(scalars))

    def pad(self, matrices: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
        return F.pad(matrices, (0, columns, 0, rows))
