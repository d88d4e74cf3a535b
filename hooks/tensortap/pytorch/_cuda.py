"""Supplies what our CUDA kernel needs from torch."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch

from tensortap._core.native_callbacks import Cuda
from tensortap.pytorch._graph_memory import TorchGraphMemory
from tensortap.pytorch._isolation import unobserved


class TorchCuda(Cuda):
    def __init__(self) -> None:
        super().__init__(torch._C._cuda_getCurrentRawStream)

    def current_device(self) -> int:
        return torch.cuda.current_device()

    def graph_methods(self) -> list[Callable[..., object]]:
        methods = vars(torch._C._CUDAGraph)
        return [methods[name].__func__ for name in ("capture_begin", "capture_end", "replay")]

    def graph_memory(self) -> TorchGraphMemory:
        # Other allocators have no snapshot.
        is_native = torch.cuda.get_allocator_backend() == "native"
        segments = torch.cuda.memory_snapshot() if is_native else ()  # type: ignore[no-untyped-call]
        return TorchGraphMemory(
            (segment["address"], segment["total_size"])
            for segment in segments
            if tuple(segment["segment_pool_id"]) == (0, 0)
        )

    def is_capturing(self, device: int) -> bool:
        with torch.cuda.device(device):
            return torch.cuda.is_current_stream_capturing()

    def owns_current_stream(self, device: int) -> bool:
        # The id of an external stream is its handle (c10/cuda/CUDAStream.cpp).
        return torch.cuda.current_stream(device).stream_id != self.current_stream(device)

    def samples(self, device: int) -> tuple[torch.Tensor, ...]:
        return make_samples(f"cuda:{device}")


def make_samples(device: str) -> tuple[torch.Tensor, ...]:
    with unobserved():
        # The values aren't random, because the state of the user's generators must not change.
        wave = torch.arange(64 * 2056, dtype=torch.float32, device=device).sin()
        matrix = wave.view(64, 2056)
        return (
            matrix,
            matrix.bfloat16()[:, 1:],
            matrix.half().view(8, 8, 2056).transpose(0, 2),
            wave.bfloat16()[3:],
            matrix[:, ::3],
            matrix.masked_fill(matrix > 0.5, -math.inf),
            matrix.masked_fill(matrix > 0.5, math.nan).bfloat16(),
            matrix.double(),
            (matrix * 3).long(),
        )


def find_cuda() -> TorchCuda | None:
    """Return None for a torch without CUDA. ROCm's is one, though its tensors say `is_cuda`."""
    return TorchCuda() if torch.version.cuda else None
