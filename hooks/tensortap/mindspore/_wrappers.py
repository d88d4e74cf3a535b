"""Recognises the cells that MindSpore wraps around a user's model, which are left out of names."""

from __future__ import annotations

from typing import Any

from mindspore import nn
from mindspore.experimental import optim

OPTIMIZER_TYPES = (nn.Optimizer, optim.Optimizer)
_WRAPPERS_HOMES = ("mindspore.nn.wrap.", "mindspore.train.", "mindspore.boost.")
_INNER_NAMES = ("network", "_backbone", "_network", "_op", "block")


def children_of(cell: Any) -> dict[str, Any]:
    """Return the direct children of `cell`, which may be only half built."""
    children = vars(cell).get("_cells", {})
    return {name: child for name, child in list(children.items()) if child is not None}


def optimizer_in(cell: Any) -> object | None:
    return next((c for c in children_of(cell).values() if isinstance(c, OPTIMIZER_TYPES)), None)


def is_wrapper(cell: Any) -> bool:
    return _inner(cell) is not None


def model_in(cell: Any) -> Any:
    while (inner := _inner(cell)) is not None:
        cell = inner
    return cell


def _inner(cell: Any) -> Any:
    if not any(kind.__module__.startswith(_WRAPPERS_HOMES) for kind in type(cell).__mro__):
        return None
    children = children_of(cell)
    return next((children[name] for name in _INNER_NAMES if name in children), None)
