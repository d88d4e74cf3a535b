"""Decides how MindSpore's values appear in a dump, and says why some tensors can't be read."""

from __future__ import annotations

import zlib
from typing import Any

import mindspore as ms
import numpy as np
from mindspore.communication import comm_func
from mindspore.mint import distributed

from tensortap._core import values
from tensortap._core.element_types import ElementType
from tensortap._core.native_callbacks import Inspection
from tensortap._core.values import Kind
from tensortap.mindspore._internals import native

ELEMENT_TYPES: dict[object, int] = {
    dtype: each
    for each in ElementType
    if (dtype := getattr(ms, "bool_" if each == ElementType.BOOL else each.name.lower(), None))
    is not None
}
_MAX_AXES = 64  # This equals TT_MAX_RANK.
_P2P_TYPES = (distributed.P2POp, comm_func.P2POp)


def classify(kind: type) -> Kind:
    if issubclass(kind, native.TensorPy):
        return Kind.PLAIN_TENSOR
    if issubclass(kind, (native.typing.Number, *_P2P_TYPES)):
        return Kind.LITERAL
    return values.classify(kind)


def spell(value: Any) -> object:
    if isinstance(value, native.typing.Number):
        return spell_keyword("dtype", value)
    if isinstance(value, _P2P_TYPES):
        return {
            "class_type": "mindspore.mint.distributed.P2POp",
            "tensor": value.tensor,
            "op": value.op if isinstance(value.op, str) else value.op.__name__,
            "peer": values.scalar(value.peer),
            "tag": values.scalar(value.tag),
            "group_id": _group_id(value.group) if value.group else None,
        }
    return values.spell(value)


def spell_keyword(key: str, value: object) -> object:
    return {"type": "mindspore.dtype", "value": str(value)} if key == "dtype" else None


def inspect(value: Any) -> Inspection:
    """Describe an array, or a tensor whose memory could not be read directly."""
    if not isinstance(value, native.TensorPy):
        return _inspect_array(value)
    shape = tuple(size if isinstance(size, int) else -1 for size in value.shape)
    if value.init is not None:
        reason = "its initializer has yet to run"
    elif value.dtype not in ELEMENT_TYPES:
        reason = "its dtype is not supported"
    elif len(shape) > _MAX_AXES:
        reason = f"it has more than {_MAX_AXES} axes"
    else:
        reason = "it has no memory of its own"
    return Inspection(
        "mindspore.Tensor", str(value.dtype), shape, None, None, None, {"reason": reason}
    )


def _inspect_array(array: Any) -> Inspection:
    source = None
    details: dict[str, object] | None = None
    if array.dtype.kind in "biufc" and array.dtype.itemsize <= (
        16 if array.dtype.kind == "c" else 8
    ):
        native_order = np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
        source = ms.Tensor(native_order)
    else:
        details = {"reason": "its dtype is not supported"}
    return Inspection("numpy.ndarray", str(array.dtype), array.shape, None, source, None, details)


def _group_id(group: str) -> str:
    ranks = distributed.get_process_group_ranks(group)
    return f"{zlib.crc32(str(ranks).encode()):08x}"
