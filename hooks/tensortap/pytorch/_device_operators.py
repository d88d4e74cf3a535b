"""Implements in PyTorch the operations that reduce a tensor on its device."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from tensortap._core.device_reduction import UINT64_SHIFT, Operators

# Other devices lack float64, or emulate it. The reduction scales its sums, so float32 is enough.
_HAVE_FLOAT64 = frozenset({"cpu", "cuda"})


class TorchOperators(Operators):
    def __init__(self, device: torch.device, has_streams: bool) -> None:
        super().__init__()
        self._device = device
        self._has_streams = has_streams

    @property
    def wide(self) -> torch.dtype:
        return torch.float64 if self._device.type in _HAVE_FLOAT64 else torch.float32

    def upload_int8(self, numbers: bytearray) -> torch.Tensor:
        host = torch.frombuffer(numbers, dtype=torch.int8)
        if not self._has_streams:
            return host.to(self._device)
        # An upload from ordinary memory would wait for the stream.
        return host.pin_memory().to(self._device, non_blocking=True)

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
