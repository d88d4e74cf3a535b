"""Decides how Python values other than tensors appear in a dump."""

from __future__ import annotations

import dataclasses
import enum
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

BUILT_IN_SCALARS = frozenset({type(None), bool, int, float, str})


class Kind(enum.IntEnum):
    """Says how values of a type are described.

    hooks/native/values/value_walker.h has the same numbers.
    """

    OPAQUE = 0
    SEQUENCE = 1
    MAPPING = 2
    PLAIN_TENSOR = 3
    TENSOR_SUBCLASS = 4
    ARRAY = 5
    EXPANDED = 6
    LITERAL = 7
    LABELLED = 8


class Labelled(NamedTuple):
    """Stands for `value`. If that is a tensor, `labels` go under its "tensortap" key."""

    value: object
    labels: dict[str, str]


def classify(kind: type) -> Kind:
    if kind is Labelled:
        return Kind.LABELLED
    numpy = sys.modules.get("numpy")
    if numpy is not None and issubclass(kind, numpy.ndarray):
        return Kind.ARRAY
    if numpy is not None and issubclass(kind, numpy.generic):
        return Kind.LITERAL
    if dataclasses.is_dataclass(kind) or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return Kind.EXPANDED
    if issubclass(kind, (list, tuple)):
        return Kind.SEQUENCE
    if issubclass(kind, dict):
        return Kind.MAPPING
    if issubclass(kind, (int, float, str, slice, type(...))):
        return Kind.LITERAL
    return Kind.OPAQUE


def expand(value: Any) -> dict[str, object]:
    """Return the fields of a named tuple or a dataclass."""
    if isinstance(value, tuple):
        return dict(zip(value._fields, value, strict=False))  # type: ignore[attr-defined]
    return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}


def spell(value: object) -> object:
    """Return the JSON for a value whose kind is LITERAL."""
    if value is ...:
        return {"type": "ellipsis", "value": "..."}
    if isinstance(value, slice):
        return spell_slice(value, scalar)
    plain = scalar(value)
    return None if plain is None else {"type": type(value).__name__, "value": plain}


def spell_slice(value: slice, bound: Callable[[object], object]) -> object:
    return {"type": "slice", "value": [bound(value.start), bound(value.stop), bound(value.step)]}


def scalar(value: Any) -> bool | int | float | str | None:
    """Return the built-in value in a NumPy scalar, an enum member or the like, if there is one."""
    if type(value) in BUILT_IN_SCALARS:
        return value  # type: ignore[no-any-return]
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(value, numpy.generic):
        value = float(value) if isinstance(value, numpy.floating) else value.item()
    if isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, float):
        return float.__float__(value)
    return str.__str__(value) if isinstance(value, str) else None
