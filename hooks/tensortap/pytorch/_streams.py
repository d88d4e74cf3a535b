"""Gives access to the streams and graphs of any of torch's devices."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from tensortap._core.job_errors import waiting_for_device
from tensortap.pytorch import _npu


def current(device: torch.device) -> Any:
    """Return this thread's stream, or None for a device without streams.

    Don't hash the stream, because torch_npu's hash waits until its task queue is empty.
    """
    backend = _backend_of(device)
    return backend.current_stream(device) if hasattr(backend, "current_stream") else None


def is_capturing(device: torch.device) -> bool:
    return bool(getattr(_backend_of(device), "is_current_stream_capturing", bool)())


def wait(stream: Any) -> None:
    if stream is not None:
        with waiting_for_device():
            stream.synchronize()


class GraphMethods(NamedTuple):
    begin_capture: Callable[..., object]
    end_capture: Callable[..., object]
    replay: Callable[..., object]


def graph_methods() -> Iterator[tuple[str, GraphMethods]]:
    """Yield the name of each kind of graph, with its C functions."""
    for module in (torch._C, getattr(_npu.package(), "_C", None)):
        for name in ("_CUDAGraph", "_XPUGraph", "_NPUGraph", "_acceleratorGraph"):
            kind = getattr(module, name, None)
            # A torch that was built without the device has an empty class of that name.
            if kind is not None and "replay" in vars(kind):
                methods = ("capture_begin", "capture_end", "replay")
                yield name, GraphMethods(*(vars(kind)[each].__func__ for each in methods))


def _backend_of(device: torch.device) -> Any:
    return None if device.type == "cpu" else getattr(torch, device.type, None)
