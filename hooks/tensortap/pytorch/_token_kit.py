"""Implements TokenKit for PyTorch."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator

import torch
import torch.nn.functional as F

from tensortap import _native
from tensortap._core.token_kit import Fetch, Geometry, TokenKit
from tensortap.pytorch import _streams

_BUCKETS = 8
_SKETCH_FLOATS = 2 * _BUCKETS + 2
# Rows are widened this many elements at a time, which fit in a core's cache or keep a device busy.
_HOST_CHUNK = 1 << 17
_DEVICE_CHUNK = 1 << 24
_MAX_KEPT_PHASES = 64


class TorchTokenKit(TokenKit):
    def __init__(self) -> None:
        # The key has the stream, since only that stream is sure to see the upload.
        self._phases: dict[tuple[torch.device, object, int], torch.Tensor] = {}

    def holds_integers(self, value: object) -> bool:
        integers = (torch.int64, torch.int32)
        return isinstance(value, torch.Tensor) and self.is_plain(value) and value.dtype in integers

    def is_plain(self, value: object) -> bool:
        return (
            type(value) is torch.Tensor
            and value.layout == torch.strided
            and not (value.is_meta or value.is_nested)
            and not torch._C._functorch.is_functorch_wrapped_tensor(value)
            and value.numel() > 0
        )

    def is_on_host(self, tensor: torch.Tensor) -> bool:
        return tensor.is_cpu

    def fetch(self, tensor: torch.Tensor, dtype: str) -> Fetch:
        stream = _streams.current(tensor.device)
        packed = tensor.detach().to(getattr(torch, dtype)).contiguous()
        copy = packed.to("cpu", non_blocking=stream is not None, copy=True)
        size = copy.numel() * copy.element_size()

        def wait() -> bytes:
            if not has_arrived():
                _streams.wait(stream)
            return ctypes.string_at(copy.data_ptr(), size)

        # torch_npu's query of a stream waits for its task queue, so only CUDA is asked.
        def has_arrived() -> bool:
            return stream is None or (copy_is_from_cuda and stream.query())

        copy_is_from_cuda = tensor.device.type == "cuda"
        return Fetch(size, has_arrived, wait)

    def view_rows(self, tensor: torch.Tensor, geometry: Geometry) -> torch.Tensor:
        return tensor.detach().as_strided(*geometry).flatten(2)

    def make_sketches(self, like: torch.Tensor, count: int) -> torch.Tensor:
        return torch.empty(count, _SKETCH_FLOATS, dtype=torch.float32, device=like.device)

    def sketch(self, rows: torch.Tensor) -> torch.Tensor:
        # A matrix product would be shorter, but the user's settings may round its inputs.
        padding = -rows.shape[-1] % _BUCKETS
        phases = self._phases_for(rows.device, rows.shape[-1] + padding)
        parts = []
        for chunk in _chunks(rows):
            whole = F.pad(chunk, (0, padding)) if padding else chunk
            columns = whole.reshape(len(chunk), -1, _BUCKETS)
            buckets = [(columns * each).sum(1) for each in phases]
            sums = [each.sum(1, keepdim=True) for each in (chunk, chunk * chunk)]
            parts.append(torch.cat([*buckets, *sums], dim=1))
        return torch.cat(parts)

    def log_sum_exp(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.cat([chunk.logsumexp(1) for chunk in _chunks(rows)])

    def pick(self, rows: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        # An index that is out of range would end all work on a GPU.
        ids = ids.to(rows.device, non_blocking=not rows.is_cpu).long().clamp(0, rows.shape[2] - 1)
        return rows.gather(2, ids.expand(*rows.shape[:2], -1))

    def copy(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.clone()

    def _phases_for(self, device: torch.device, width: int) -> torch.Tensor:
        stream = _streams.current(device)
        key = (device, None if stream is None else stream.stream_id, width)
        if key not in self._phases:
            if len(self._phases) >= _MAX_KEPT_PHASES:
                self._phases.clear()
            table = torch.frombuffer(_native.row_phases(), dtype=torch.float32).view(2, -1)
            host = table[:, torch.arange(width, device="cpu") % table.shape[1]]
            if stream is not None:  # An upload from ordinary memory would wait for the stream.
                host = host.pin_memory()
            self._phases[key] = host.to(device, non_blocking=stream is not None).view(
                2, -1, _BUCKETS
            )
        return self._phases[key]


def _chunks(rows: torch.Tensor) -> Iterator[torch.Tensor]:
    """Yield all the rows in order, as float32 matrices of a bounded size."""
    count = max(1, (_HOST_CHUNK if rows.is_cpu else _DEVICE_CHUNK) // rows.shape[2])
    if rows.shape[1] <= count:
        blocks = rows.split(count // rows.shape[1])  # type: ignore[no-untyped-call]
    else:
        blocks = [part for row in rows.split(1) for part in row.split(count, dim=1)]  # type: ignore[no-untyped-call]
    for block in blocks:
        yield block.float().flatten(0, 1)
