"""Finds the values of tensors that aren't plain: shards, wrappers, sparse, nested and lazy ones."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import torch

from tensortap._core.element_types import ElementType
from tensortap._core.native_callbacks import Inspected, Inspection
from tensortap.pytorch._isolation import unobserved

ELEMENT_TYPES: dict[torch.dtype, int] = {
    getattr(torch, each.name.lower()): each
    for each in ElementType
    if hasattr(torch, each.name.lower())
}

# A sparse tensor is described through a dense copy, which must not exhaust the user's memory.
MAX_DENSE_COPY_BYTES = 256 << 20
MAX_AXES = 64  # This equals TT_MAX_RANK.
CAN_IDENTIFY = hasattr(torch._C.DispatchKeySet, "raw_repr")


class _UnreadableError(Exception):
    """Raised for a tensor that can't be read. The message is the reason that the dump gives."""


def inspect(value: Any) -> Inspection:
    if isinstance(value, Inspected):
        return value.inspection
    if not isinstance(value, torch.Tensor):
        return _inspect_array(value)
    details: dict[str, object] = {}
    origin = source = None
    tensor = value
    try:
        tensor = _unwrap_transforms(tensor, details)
        if is_dtensor(tensor):
            origin = _describe_placement(tensor, details)
            tensor = tensor._local_tensor  # type: ignore[attr-defined]
        source = _plain_values(tensor, details)
    except _UnreadableError as reason:
        details["reason"] = str(reason)
    return Inspection(
        "torch.Tensor",
        str(value.dtype),
        _shape_of(tensor),
        value.requires_grad,
        source,
        origin,
        details or None,
    )


def identify(tensor: torch.Tensor) -> tuple[int, int]:
    """Return the address of the tensor's implementation, and the bits of its dispatch keys."""
    return tensor._cdata, torch._C._dispatch_keys(tensor).raw_repr()


def is_dtensor(tensor: object) -> bool:
    # This checks attributes, since the class has moved between modules that are slow to import.
    return (
        isinstance(tensor, torch.Tensor)
        and hasattr(tensor, "_local_tensor")
        and hasattr(tensor, "placements")
    )


def is_opaque_wrapper(tensor: torch.Tensor) -> bool:
    """Return whether operations on the tensor run its class's own code."""
    return bool(torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python))


def _unwrap_transforms(tensor: torch.Tensor, details: dict[str, object]) -> torch.Tensor:
    functorch = torch._C._functorch
    while functorch.is_functorch_wrapped_tensor(tensor):
        if functorch.is_functionaltensor(tensor):
            raise _UnreadableError("it may have writes that functionalization has yet to apply")
        if functorch.is_batchedtensor(tensor):
            details["batched"] = True
        tensor = functorch.get_unwrapped(tensor)
    return tensor


def _describe_placement(tensor: Any, details: dict[str, object]) -> tuple[int, ...] | None:
    """Add a DTensor's placement to `details`.

    Return the origin of its shard, or None if the shard is not one contiguous block.
    """
    mesh, coordinate = tensor.device_mesh, tensor.device_mesh.get_coordinate()
    sizes, origin = list(tensor.shape), [0] * tensor.dim()
    is_block = coordinate is not None
    for axis, placement in enumerate(tensor.placements if is_block else ()):
        if hasattr(placement, "split_factor"):
            is_block = False
        elif placement.is_shard():
            # Shards are cut as by torch.chunk, into equal parts until the elements run out.
            full = -(-sizes[placement.dim] // mesh.size(axis))
            before = min(full * coordinate[axis], sizes[placement.dim])
            origin[placement.dim] += before
            sizes[placement.dim] = min(full, sizes[placement.dim] - before)
    is_block = is_block and sizes == list(tensor._local_tensor.shape)
    details["shard"] = {
        "global_shape": list(tensor.shape),
        "origin": origin if is_block else None,
        "mesh": list(mesh.mesh.shape),
        "coordinate": None if coordinate is None else list(coordinate),
        "placements": [str(placement) for placement in tensor.placements],
    }
    return tuple(origin) if is_block else None


def _plain_values(tensor: Any, details: dict[str, object]) -> torch.Tensor:
    if type(tensor).__name__ == "AsyncCollectiveTensor":
        if not getattr(tensor, "completed", False):
            raise _UnreadableError("its collective has not been waited for")
        tensor = tensor.elem
    if tensor.is_meta:
        raise _UnreadableError("it is on the meta device")
    if tensor.is_nested:
        return _nested_values(tensor, details)
    if is_opaque_wrapper(tensor):
        raise _UnreadableError(
            f"it is a {type(tensor).__name__}, which stores its values in a format of its own"
        )
    if tensor.dtype not in ELEMENT_TYPES:
        raise _UnreadableError("its dtype is not supported")
    if tensor.dim() > MAX_AXES:
        raise _UnreadableError(f"it has more than {MAX_AXES} axes")
    return _materialised(tensor, details)


def _materialised(tensor: Any, details: dict[str, object]) -> torch.Tensor:
    """Return the tensor, or a dense copy if it is sparse or lazy."""
    with unobserved():
        if tensor.layout != torch.strided:
            details["layout"] = str(tensor.layout)
            if tensor.numel() * tensor.dtype.itemsize > MAX_DENSE_COPY_BYTES:
                raise _UnreadableError(
                    f"a dense copy would take over {MAX_DENSE_COPY_BYTES >> 20} MiB"
                )
            return tensor.detach().to_dense()  # type: ignore[no-any-return]
        if tensor._is_zerotensor():
            return torch.zeros((), dtype=tensor.dtype, device=tensor.device).expand(tensor.shape)
        if tensor.is_conj() or tensor.is_neg():
            if tensor.numel() and not tensor.untyped_storage().nbytes():
                raise _UnreadableError("its storage is freed")
            return tensor.detach().resolve_conj().resolve_neg()  # type: ignore[no-any-return]
    return tensor  # type: ignore[no-any-return]


def _nested_values(tensor: Any, details: dict[str, object]) -> torch.Tensor:
    """Return the elements of all components together, as a nested tensor has no single shape."""
    details["layout"] = "nested"
    if is_opaque_wrapper(tensor):
        if getattr(tensor, "_lengths", None) is not None or not hasattr(tensor, "_values"):
            raise _UnreadableError("it is a nested tensor with gaps")
        return _plain_values(tensor._values, details)
    with unobserved():
        parts = [part.reshape(-1) for part in tensor.detach().unbind()]
        return torch.cat(parts) if parts else torch.empty(0, dtype=tensor.dtype)


def _shape_of(tensor: torch.Tensor) -> tuple[int, ...]:
    with contextlib.suppress(RuntimeError):
        return tuple(size if isinstance(size, int) else -1 for size in tensor.shape)
    return ()


def _inspect_array(array: Any) -> Inspection:
    source = details = None
    try:
        # The array is copied, since torch takes no read-only, reversed or byte-swapped array.
        native = sys.modules["numpy"].array(array, dtype=array.dtype.newbyteorder("="), order="C")
        with unobserved():
            source = torch.from_numpy(native)
    except (TypeError, RuntimeError):
        details = {"reason": "its dtype is not supported"}
    return Inspection("numpy.ndarray", str(array.dtype), array.shape, None, source, None, details)  # type: ignore[arg-type]
