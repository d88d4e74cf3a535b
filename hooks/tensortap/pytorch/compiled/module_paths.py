"""Finds the paths of the modules that a compiled graph ran.

Dynamo names a module by the expression that leads to it, such as `L['self'].mlp.0`. Equal blocks
share one graph, so the expression must be followed again at each call.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from tensortap._checks.names import uncompiled
from tensortap._core.adapter import Root

_STEP = re.compile(r"'([^']*)'|slice\(([^)]*)\)|\[(-?\d+)\]|\.(\w+)")


class FoundModule(NamedTuple):
    path: str
    name: str  # The module's calls would have this name if they were not compiled.


class ModulePaths:
    def __init__(self, find_models: Callable[[], Sequence[Root]]) -> None:
        self._find_models = find_models
        self._models: list[int] = []
        self._paths: dict[int, str] = {}

    def forget(self) -> None:
        self._models, self._paths = [], {}

    def of(self, module: object) -> str | None:
        """Return the module's path in the recorded models, if it is in one of them."""
        self._refresh()
        return self._paths.get(id(module))

    def follow(
        self, expressions: Sequence[str], scopes: Mapping[str, Mapping[str, object]]
    ) -> dict[str, FoundModule]:
        """Return the module of each expression. `scopes` has the variables of L and G."""
        self._refresh()
        unlisted: dict[int, str] = {}
        found: dict[str, FoundModule] = {}
        for expression in expressions:
            scope, steps = _parse(expression)
            value: object = scopes.get(scope)
            for step in steps:
                value = _take(value, step)
                # A module outside the recorded models is named from the outermost one that we meet.
                is_module = isinstance(value, torch.nn.Module)
                if is_module and id(value) not in self._paths and id(value) not in unlisted:
                    unlisted = _paths_in(value, "") | unlisted
            if (path := self._paths.get(id(value), unlisted.get(id(value)))) is not None:
                found[expression] = FoundModule(path, f"Module.{path}.{type(value).__name__}")
        return found

    def _refresh(self) -> None:
        models = self._find_models()
        if (ids := [id(model) for model, _ in models]) != self._models:
            self._models, self._paths = ids, {}
            for model, prefix in reversed(models):
                self._paths |= _paths_in(model, prefix)


def _paths_in(model: Any, prefix: str) -> dict[int, str]:
    return {
        id(module): uncompiled(f"{prefix}{path}.").rstrip(".")
        for path, module in model.named_modules()
    }


@functools.lru_cache(maxsize=1 << 16)
def _parse(expression: str) -> tuple[str, list[str | int | slice]]:
    text = expression.replace("getattr(", "")
    steps: list[str | int | slice] = []
    for key, bounds, index, attribute in _STEP.findall(text):
        if bounds:
            numbers = [each.strip() for each in bounds.split(",")]
            steps.append(slice(*(int(n) if n.lstrip("-").isdigit() else None for n in numbers)))
        else:
            steps.append(int(index) if index else key or attribute)
    return text[:1], steps


def _take(owner: Any, step: str | int | slice) -> object:
    """Return an attribute or an item, or None. This runs none of the user's code."""
    if isinstance(step, str):
        if isinstance(owner, dict):
            return dict.get(owner, step)
        if isinstance(owner, list):  # This is a slice of a module's children, numbered anew.
            return owner if step == "_modules" else _take(owner, int(step) if step.isdigit() else 0)
        attributes = getattr(owner, "__dict__", {})
        return attributes.get("_modules", {}).get(step, attributes.get(step))
    if isinstance(owner, torch.nn.Module):
        owner = list(owner._modules.values())
    if not isinstance(owner, (list, tuple)):
        return None
    return owner[step] if isinstance(step, slice) or -len(owner) <= step < len(owner) else None
