"""Describes what the compiler knows of a value: its containers, constants and tensors' types."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from mindspore._c_expression import typing as ms_types


@dataclasses.dataclass(frozen=True, eq=False)
class TensorForm:
    expression: str  # A graph's code reaches the tensor by this expression.
    path: tuple[object, ...]
    dtype: str
    shape: tuple[int, ...]
    is_parameter: bool

    @property
    def has_gradient(self) -> bool:
        return self.dtype.startswith(("Float", "BFloat", "Complex"))

    @property
    def is_dynamic(self) -> bool:
        return any(size < 0 for size in self.shape)

    @property
    def can_be_probed(self) -> bool:
        """Return whether MindSpore can pass the tensor to Python.

        An empty one would end the job.
        """
        return all(size > 0 for size in self.shape)


@dataclasses.dataclass(frozen=True)
class Opaque:
    """Stands for a value that is neither a tensor nor a plain constant."""


@dataclasses.dataclass(frozen=True)
class Form:
    outline: Any  # This nests tuples, lists and dicts of constants, TensorForms and Opaques.
    tensors: tuple[TensorForm, ...]  # The tensors are in depth-first order.

    @classmethod
    def of(cls, variable: str, inferred: Mapping[str, Any]) -> Form:
        """Read what MindSpore gives a primitive's `__infer__` for the value in `variable`."""
        tensors: list[TensorForm] = []

        def read(path: tuple[object, ...], dtype: Any, shape: Any, value: Any) -> object:
            if isinstance(dtype, ms_types.TensorType):
                expression = variable + "".join(f"[{key!r}]" for key in path)
                is_parameter = isinstance(dtype, ms_types.RefType)
                element_type = str(dtype.element_type())
                tensors.append(
                    TensorForm(expression, path, element_type, tuple(shape), is_parameter)
                )
                return tensors[-1]
            if isinstance(value, dict) and all(type(key) in {str, int} for key in value):
                members = zip(value.items(), dtype, shape, strict=True)
                return {
                    key: read((*path, key), kind, sizes, item)
                    for (key, item), kind, sizes in members
                }
            if type(value) in {tuple, list} and isinstance(dtype, (tuple, list)):
                items = enumerate(zip(dtype, shape, value, strict=True))
                return type(value)(read((*path, place), *item) for place, item in items)
            is_plain = dtype is None or isinstance(value, (bool, int, float, str))
            return value if is_plain else Opaque()

        outline = read((), inferred["dtype"], inferred["shape"], inferred["value"])
        return cls(outline, tuple(tensors))

    def fill(self, describe: Callable[[TensorForm], object]) -> Any:
        """Return the value as lists and dicts, with None for each opaque part."""

        def filled(part: object) -> object:
            if isinstance(part, dict):
                return {str(key): filled(item) for key, item in part.items()}
            if isinstance(part, (tuple, list)):
                return [filled(item) for item in part]
            if isinstance(part, TensorForm):
                return describe(part)
            return None if isinstance(part, Opaque) else part

        return filled(self.outline)
