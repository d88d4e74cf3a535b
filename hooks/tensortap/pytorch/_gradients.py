"""Does arithmetic on gradients for a module's backward record, without changing the graph."""

from __future__ import annotations

from typing import Any

import torch

from tensortap.pytorch._isolation import unobserved
from tensortap.pytorch._tensors import is_dtensor, is_opaque_wrapper


def add(first: Any, second: Any) -> torch.Tensor | None:
    """Return the sum, or None if it is unknown or would need a collective."""
    if first is None:
        return None
    if type(first) is type(second) is torch.Tensor and _is_ordinary_pass() and not first.is_sparse:
        return torch.add(first, second)
    if is_dtensor(first) and is_dtensor(second):
        return _add_shards(first, second)
    if is_opaque_wrapper(first) or is_opaque_wrapper(second):
        return None
    if first.is_sparse and not second.is_sparse:
        first, second = second, first
    # functorch's transforms stay on, because a gradient made under a transform belongs to it.
    with torch.no_grad(), torch._C._DisableTorchDispatch():
        return torch.add(first, second)


def of_view(
    base_gradient: torch.Tensor,
    base_strides: tuple[int, ...],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    offset: int,
) -> torch.Tensor:
    """Return the part of a base's gradient that belongs to a view with this geometry."""
    with unobserved():
        gradient = base_gradient.detach()
        if gradient.stride() != base_strides:
            gradient = gradient.new_empty_strided(gradient.shape, base_strides).copy_(gradient)
        return gradient.as_strided(shape, strides, gradient.storage_offset() + offset)


def _is_ordinary_pass() -> bool:
    """Return whether adding needs no guards. Entering the guards costs more than a small sum."""
    return not torch.is_grad_enabled() and torch._C._len_torch_dispatch_stack() == 0


def _add_shards(first: Any, second: Any) -> torch.Tensor | None:
    if first.placements != second.placements or first.device_mesh != second.device_mesh:
        return None
    if any(is_opaque_wrapper(each._local_tensor) for each in (first, second)):
        return None  # Adding would wait for a collective.
    with torch.no_grad():
        return torch.add(first, second)
