"""Places a rank's part of a parameter within the whole, so that the parts' sketches add up.

DTensors say where they lie. This module is for the plain tensors of DeepSpeed and Megatron.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensortap._core.kits import Tensor
from tensortap._core.native_callbacks import Inspected
from tensortap.pytorch._isolation import unobserved
from tensortap.pytorch._tensors import inspect, is_dtensor


class Block(NamedTuple):
    """A block of a tensor, around a run of that tensor's elements in row-major order."""

    origin: tuple[int, ...]
    shape: tuple[int, ...]
    padding: tuple[int, int]  # These many of the block's elements come before and after the run.


def block_around(shape: Sequence[int], first: int, count: int) -> Block:
    """Return the smallest block whose elements are consecutive and include these `count` > 0."""
    origin, sizes = [0] * len(shape), list(shape)
    stride = math.prod(shape)
    for axis, size in enumerate(shape):
        stride //= size
        origin[axis], first = divmod(first, stride)
        sizes[axis] = (first + count - 1) // stride + 1
        if sizes[axis] > 1:
            break
    return Block(tuple(origin), tuple(sizes), (first, math.prod(sizes) - first - count))


def as_part_of(parameter: Tensor, tensor: Tensor, first: int | None) -> object:
    """Return what describes `tensor`, which has this rank's values for `parameter`.

    If `first` is set, `tensor` is flat and begins at that element of the flattened parameter.
    """
    if is_dtensor(tensor) or tensor.numel() == 0:
        return tensor
    shape = tuple(getattr(parameter, "ds_shape", parameter.shape))
    block = Block((0,) * len(shape), shape, (0, 0))
    if first is not None:
        block = block_around(shape, first, tensor.numel())
        tensor = _filled(block, tensor)
    whole_shape, origin = _placed_among_ranks(parameter, shape, block.origin)
    if block.shape == whole_shape and not any(block.padding):
        return tensor
    shard = {"global_shape": whole_shape, "origin": origin, "padding": block.padding}
    found = inspect(tensor)
    return Inspected(
        found._replace(origin=origin, details=(found.details or {}) | {"shard": shard})
    )


def _filled(block: Block, flat: Tensor) -> Tensor:
    with unobserved():
        if not any(block.padding):
            return flat.view(block.shape)
        filled = flat.new_zeros(block.shape)
        filled.view(-1).narrow(0, block.padding[0], flat.numel()).copy_(flat)
        return filled


def _placed_among_ranks(
    parameter: Tensor, shape: tuple[int, ...], origin: tuple[int, ...]
) -> tuple[tuple[int, ...], tuple[int, ...] | None]:
    """Return the shape and the origin that apply once Megatron's tensor parallelism is undone."""
    ranks: Any = sys.modules.get("megatron.core.parallel_state")
    axis = getattr(parameter, "partition_dim", -1)
    is_split = getattr(parameter, "tensor_model_parallel", False) and 0 <= axis < len(shape)
    if not is_split or ranks is None or not ranks.model_parallel_is_initialized():
        return shape, origin
    is_expert = not getattr(parameter, "allreduce", True)
    group = "expert_tensor_parallel" if is_expert else "tensor_model_parallel"
    count = getattr(ranks, f"get_{group}_world_size")()
    whole_shape, moved = list(shape), list(origin)
    whole_shape[axis] *= count
    moved[axis] += shape[axis] * getattr(ranks, f"get_{group}_rank")()
    # With a stride, the ranks' slices are interleaved.
    is_block = count == 1 or getattr(parameter, "partition_stride", 1) == 1
    return tuple(whole_shape), tuple(moved) if is_block else None
