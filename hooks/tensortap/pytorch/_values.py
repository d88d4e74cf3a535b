"""Decides how torch's own values, other than tensors, appear in a dump."""

from __future__ import annotations

import zlib
from typing import Any

import torch
import torch.distributed as dist

from tensortap._core import values
from tensortap._core.native_callbacks import Inspected
from tensortap._core.values import Kind

_LITERAL_TYPES: tuple[type, ...] = (torch.Size, torch.dtype, torch.device, torch.memory_format)
_DISTRIBUTED_TYPES: tuple[type, ...] = (
    (dist.ProcessGroup, dist.ReduceOp, dist.ReduceOp.RedOpType, dist.P2POp)
    if dist.is_available()
    else ()
)


def classify(kind: type) -> Kind:
    if kind is torch.Tensor or kind is torch.nn.Parameter:
        return Kind.PLAIN_TENSOR
    if issubclass(kind, (torch.Tensor, Inspected)):
        return Kind.TENSOR_SUBCLASS
    if issubclass(kind, (*_LITERAL_TYPES, *_DISTRIBUTED_TYPES)):
        return Kind.LITERAL
    # torch's return types have named fields, but msprobe records them as lists.
    return Kind.SEQUENCE if kind.__module__ == "torch.return_types" else values.classify(kind)


def spell(value: object) -> object:
    if isinstance(value, slice):
        return values.spell_slice(value, _index)
    if isinstance(value, torch.Size):
        return {"type": "torch.Size", "value": [_index(size) for size in value]}
    if isinstance(value, (torch.dtype, torch.device)):
        return {}
    if isinstance(value, torch.memory_format):
        return {"type": "torch.memory_format", "format": str(value).removeprefix("torch.")}
    if isinstance(value, _DISTRIBUTED_TYPES):
        return _spell_distributed(value)
    return values.spell(value)


def spell_keyword(key: str, value: object) -> object:
    if key == "dtype" and isinstance(value, (torch.dtype, type, str)):
        return {"type": "torch.dtype", "value": str(value)}
    if key == "device" and isinstance(value, (torch.device, str, int)):
        return {"type": "torch.device", "value": value if isinstance(value, int) else str(value)}
    return None


def _index(value: object) -> object:
    """Return a size or slice bound as a number, unless that would wait for a device."""
    if type(value) in values.BUILT_IN_SCALARS:
        return value
    if type(value) is torch.Tensor and value.is_cpu and value.numel() == 1:
        return value.item()
    return values.scalar(value)


def _spell_distributed(value: Any) -> object:
    if isinstance(value, dist.P2POp):
        return {
            "class_type": "torch.distributed.P2POp",
            "tensor": value.tensor,
            "op": value.op.__name__,
            "peer": values.scalar(value.peer),
            "tag": values.scalar(value.tag),
            "group_id": _group(value.group or dist.group.WORLD)["group_id"],
        }
    if isinstance(value, dist.ProcessGroup):
        return _group(value)
    operation = getattr(value, "op", value)
    return {"type": "torch.distributed.ReduceOp", "value": f"RedOpType.{operation.name}"}


def _group(group: Any) -> dict[str, object]:
    ranks = dist.get_process_group_ranks(group)
    group_id = f"{zlib.crc32(str(ranks).encode()):08x}"
    return {"type": "torch.ProcessGroup", "group_ranks": ranks, "group_id": group_id}
