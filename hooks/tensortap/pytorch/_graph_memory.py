"""Keeps our kernel from reading freed memory when a CUDA graph is replayed.

We read every argument, though the graph may not: the user may free the second tensor of a
`type_as`. Holding every tensor would stop the graph's pool from reusing memory. So tensors in
ordinary memory are held at once, and the rest only if they outlive the capture. A tensor that is
freed earlier is in the pool's memory, which lasts as long as the graph.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterable

import torch
from torch.multiprocessing.reductions import StorageWeakRef


class TorchGraphMemory:
    def __init__(self, ordinary: Iterable[tuple[int, int]]) -> None:
        """`ordinary` has the start and size of each range that belongs to no graph's pool."""
        self._bounds = sorted(end for start, size in ordinary for end in (start, start + size))
        self._held: dict[int, object] = {}
        self._watched: list[StorageWeakRef] = []

    def add(self, tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        if bisect.bisect(self._bounds, storage.data_ptr()) % 2:
            self._held[storage._cdata] = storage
        else:
            self._watched.append(StorageWeakRef(storage))  # type: ignore[no-untyped-call]

    def end_capture(self) -> None:
        for reference in self._watched:
            self._held[reference.cdata] = torch.UntypedStorage._new_with_weak_ptr(reference.cdata)
        self._watched.clear()
