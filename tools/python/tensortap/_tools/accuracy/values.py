"""Represents a call's values in a form that belongs to no framework."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

Numbers = np.ndarray[Any, Any]


class SkipError(Exception):
    """A call can't be replayed. The message says why."""


class FloatType(NamedTuple):
    mantissa_bits: int
    least_exponent: int
    wider: str


FLOATS = {
    "bfloat16": FloatType(7, -126, "float32"),
    "float16": FloatType(10, -14, "float32"),
    "float32": FloatType(23, -126, "float64"),
    "float64": FloatType(52, -1022, "float64"),
}
_OTHERS = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 complex64 complex128"
# NumPy has no bfloat16, so those values are stored as float32.
STORAGE = {name: name for name in (*FLOATS, *_OTHERS.split())} | {"bfloat16": "float32"}


@dataclasses.dataclass(eq=False)
class Array:
    values: Numbers
    dtype: str
    requires_grad: bool = False


@dataclasses.dataclass(frozen=True)
class Constant:
    """Names a dtype or a memory format as the framework does."""

    name: str


class Device:
    """Stands for whichever device the call is replayed on."""


def dtype_named(text: object) -> str:
    name = str(text).rpartition(".")[2].lower().rstrip("_")
    if name not in STORAGE:
        raise SkipError(f"The dtype {text} is not supported.")
    return name


def rounded(values: Numbers, dtype: str) -> Numbers:
    """Return the nearest values that `dtype` can hold."""
    stored = np.array(values, STORAGE[dtype])
    if dtype != "bfloat16":
        return stored
    bits = stored.reshape(-1).view(np.uint32)
    nearest = (bits + 0x7FFF + ((bits >> 16) & 1)) & np.uint32(0xFFFF0000)
    return np.where(np.isnan(stored), stored, nearest.view(np.float32).reshape(stored.shape))


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, (tuple, list, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def arrays_in(value: Any) -> list[Array]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Array)]


def mapped(value: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: mapped(item, convert) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        return tuple(mapped(item, convert) for item in value)
    return convert(value)
