"""Wraps cells' `construct` while one graph is compiled, and probes their arguments and results.

Each tensor has a probe of its own. One probe for a whole call would make the compiler visit the
graph in another order, which is also the order in which it sums gradients.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tensortap.mindspore.graph._cell_calls import CallForm, CellCalls, GraphCell
from tensortap.mindspore.graph._forms import Form, TensorForm
from tensortap.mindspore.graph._graph_code import Code, Function, Inferred, Macro, rebuilt
from tensortap.mindspore.graph._probes import add_site


@dataclasses.dataclass(frozen=True, eq=False)
class Tap:
    """A tap is a node between a tensor and its users, through which their gradients pass too."""

    form: CallForm
    tensor: TensorForm
    is_argument: bool
    value_site: int
    gradient_site: int | None


@dataclasses.dataclass(frozen=True)
class _Entry:
    cell: GraphCell
    arguments: Form
    keywords: Form
    # Each watched argument has a value site and a gradient site.
    sites: dict[TensorForm, tuple[int, int]]


class Taps:
    def __init__(self, calls: CellCalls, unwatched: frozenset[str]) -> None:
        """The arguments of the cells named in `unwatched` get no gradient probes."""
        self.placed: list[Tap] = []
        self.unreadable: set[str] = set()  # These cells have tensors of a dynamic shape.
        self._calls = calls
        self._unwatched = unwatched
        self._entries: list[_Entry] = []

    @contextlib.contextmanager
    def on(self, cells: Mapping[GraphCell, Any]) -> Iterator[None]:
        """Wrap the cells during the `with` block.

        Nothing stays on them afterwards, so they pickle, copy and run eagerly as before.
        """
        with contextlib.ExitStack() as undo:
            for each, cell in cells.items():
                attributes = vars(cell)
                enter = Macro(functools.partial(self._write_enter, each))
                construct = _tapped(cell.construct, enter, Macro(self._write_leave))
                if "construct" in attributes:
                    undo.callback(attributes.__setitem__, "construct", attributes["construct"])
                else:
                    undo.callback(attributes.pop, "construct")
                attributes["construct"] = types.MethodType(construct, cell)
            yield

    def _write_enter(self, cell: GraphCell, args: Inferred, kwargs: Inferred) -> Function:
        cell.is_called = True
        entry = _Entry(cell, Form.of("args", args), Form.of("kwargs", kwargs), sites={})
        code = Code("args", "kwargs")
        tickets, replacements = [], {}
        for tensor in self._probed(cell, entry.arguments.tensors + entry.keywords.tensors):
            site = add_site(functools.partial(self._calls.take_argument, cell, tensor))
            tickets.append(code.probe(tensor, site, code.join([])))
            # A container or a Parameter is passed as it is, since the cell may write to it.
            is_own = tensor in entry.arguments.tensors and len(tensor.path) == 1
            if is_own and _can_be_watched(tensor) and cell.name not in self._unwatched:
                gradient_site = add_site(functools.partial(self._calls.take_gradient, tensor))
                entry.sites[tensor] = (site, gradient_site)
                replacements[tensor] = code.watch(tensor, tickets[-1], gradient_site)
        self._entries.append(entry)
        passed = rebuilt("args", entry.arguments, replacements)
        return code.returning(f"{passed}, {code.join(tickets)}, {len(self._entries) - 1}")

    def _write_leave(self, result: Inferred, _links: Inferred, number: Inferred) -> Function:
        entry: _Entry = self._entries[number["value"]]
        returned = Form.of("result", result)
        tensors = self._probed(entry.cell, returned.tensors)
        watched = frozenset((*entry.sites, *filter(_can_be_watched, tensors)))
        form = CallForm(
            entry.cell,
            entry.arguments,
            entry.keywords,
            returned,
            awaited_results=set(tensors),
            awaited_gradients=set(watched),
        )
        self.placed += [Tap(form, each, True, *sites) for each, sites in entry.sites.items()]
        code = Code("result", "links", "number")
        replacements = {}
        for tensor in tensors:
            site = add_site(functools.partial(self._calls.take_result, form, tensor))
            ticket = code.probe(tensor, site, "links")
            gradient_site = None
            if tensor in watched:
                gradient_site = add_site(functools.partial(self._calls.take_gradient, tensor))
                replacements[tensor] = code.watch(tensor, ticket, gradient_site)
            else:
                replacements[tensor] = code.after(tensor, ticket)
            self.placed.append(Tap(form, tensor, False, site, gradient_site))
        return code.returning(rebuilt("result", returned, replacements))

    def _probed(self, cell: GraphCell, tensors: tuple[TensorForm, ...]) -> list[TensorForm]:
        if any(each.is_dynamic for each in tensors):
            self.unreadable.add(cell.name)
        return [each for each in tensors if each.can_be_probed]


def _can_be_watched(tensor: TensorForm) -> bool:
    return tensor.has_gradient and not tensor.is_parameter


def _tapped(body: Callable[..., Any], enter: Macro, leave: Macro) -> Callable[..., Any]:
    def construct(self: Any, *args: Any, **kwargs: Any) -> Any:
        passed, links, number = enter(args, kwargs)
        return leave(body(*passed, **kwargs), links, number)

    return construct
