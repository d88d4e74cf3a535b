"""Finds a Cell's children and parameters, and hooks its calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from tensortap._core.adapter import NamedModule
from tensortap.mindspore._wrappers import children_of


def named_cells(model: Any, *, marks_compiled: bool = False) -> Iterator[NamedModule]:
    """Yield each cell once, under its first path.

    With `marks_compiled`, the children of a compiled cell are marked as opaque. That cell's own
    call still runs in Python.
    """
    seen: set[int] = set()
    pending: list[tuple[Any, str, bool]] = [(model, "", False)]
    while pending:
        cell, path, is_in_graph = pending.pop()
        if id(cell) in seen:
            continue
        if is_in_graph:
            yield NamedModule(
                cell, path, "it runs in a compiled graph, whose cells only level L0 records"
            )
            continue
        seen.add(id(cell))
        yield NamedModule(cell, path)
        is_compiled = marks_compiled and getattr(cell.construct, "__wrapped_by_jit__", False)
        for name, child in reversed(children_of(cell).items()):
            pending.append((child, f"{path}.{name}" if path else name, is_compiled))


def parameters_of(cell: Any) -> dict[str, object]:
    """Return the cell's own parameters.

    As in msprobe, each key is the last part of the parameter's name, unless another parameter has
    taken that key.
    """
    found: dict[str, object] = {}
    for attribute, parameter in cell._params.items():
        if parameter is not None and all(parameter is not known for known in found.values()):
            name = parameter.name.rpartition(".")[2]
            found[attribute if name in found else name] = parameter
    return found


def hook_around_body(
    cell: Any, before: Callable[..., None], after: Callable[..., None]
) -> Callable[[], None]:
    """Add hooks inside the cell's own, and return a function that removes them.

    register_forward_hook is avoided, because it makes a compiled cell compile again.
    """
    key = id(before)
    cell._forward_pre_hook[key] = before
    cell._forward_pre_hook_with_kwargs[key] = True
    cell._forward_hook[key] = after
    cell._forward_hook.move_to_end(key, last=False)

    def unhook() -> None:
        for hooks in (
            cell._forward_pre_hook,
            cell._forward_pre_hook_with_kwargs,
            cell._forward_hook,
        ):
            hooks.pop(key, None)

    return unhook
