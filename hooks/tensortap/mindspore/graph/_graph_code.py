"""Generates the code that probes a value, while MindSpore compiles the graph that has the value.

Generic code that walks any value takes the compiler over a second for each cell. Straight-line code
that is generated for one value compiles in a fraction of that time.
"""

from __future__ import annotations

import itertools
import linecache
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mindspore import ops

from tensortap.mindspore.graph import _probes
from tensortap.mindspore.graph._forms import Form, TensorForm

Function = Callable[..., Any]
Inferred = Mapping[str, Any]

_serials = itertools.count()
# The functions are kept alive, because the compiler knows them by their addresses.
_written: list[Function] = []


class Macro(ops.PrimitiveWithInfer):  # type: ignore[misc]
    """In a graph, calling a macro calls the function that `write` generates for the arguments.

    Outside a graph, it calls `eagerly`.
    """

    def __init__(self, write: Callable[..., Function], eagerly: Function | None = None) -> None:
        ops.PrimitiveWithInfer.__init__(self, f"TensortapMacro{next(_serials)}")
        self.set_const_prim(True)
        self.add_prim_attr("constexpr_prim", True)
        self.add_prim_attr("forbid_reuse_result", True)
        self._write = write
        self._eagerly = eagerly

    def __infer__(self, *arguments: Inferred) -> dict[str, object]:
        return {"dtype": None, "shape": None, "value": None, "fn": (self._write(*arguments),)}

    def __call__(self, *arguments: object) -> Any:
        if self._eagerly is None:
            raise RuntimeError("tensortap's probes work only in a compiled graph.")
        return self._eagerly(*arguments)


class Code:
    """Builds the body of one function. Each method adds a line, and returns an expression."""

    def __init__(self, *parameters: str) -> None:
        self._parameters = parameters
        self._lines: list[str] = []
        self._objects: dict[str, object] = {}

    def constant(self, number: int) -> str:
        return self._name(_probes.constant(number))

    def probe(self, tensor: TensorForm, site: int, links: str, *, has_effect: bool = False) -> str:
        """Probe the tensor, and return the probe's ticket."""
        values = tensor.expression
        # The probe would otherwise be differentiated, though nothing uses its ticket.
        if has_effect:
            values = self._call(ops.stop_gradient, values)
        if not tensor.shape:
            values = self._call(ops.Reshape(), values, "(1,)")
        operator = _probes.probe_with_effect if has_effect else _probes.probe
        return self._call(
            ops.stop_gradient, self._call(operator, self.constant(site), links, values)
        )

    def join(self, tickets: Sequence[str]) -> str:
        """Return one value that links to all these tickets."""
        if len(tickets) > 1:
            return self._call(ops.Concat(), f"({', '.join(tickets)})")
        return tickets[0] if tickets else self.constant(_probes.NO_TICKET)

    def after(self, tensor: TensorForm, ticket: str) -> str:
        return self._call(ops.depend, tensor.expression, ticket)

    def watch(self, tensor: TensorForm, ticket: str, gradient_site: int) -> str:
        watch = _probes.watch if tensor.shape else _probes.watch_scalar
        return self._call(watch, tensor.expression, ticket, self.constant(gradient_site))

    def returning(self, expression: str) -> Function:
        serial = next(_serials)
        lines = [
            f"def close_over({', '.join(self._objects)}):\n",
            f"    def tensortap_{serial}({', '.join(self._parameters)}):\n",
            *(f"        {line}\n" for line in (*self._lines, f"return {expression}")),
            f"    return tensortap_{serial}\n",
        ]
        file = _distinct_path_of_this_file(serial)
        linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
        namespace: dict[str, Any] = {"__name__": __name__}
        exec(compile("".join(lines), file, "exec"), namespace)
        _written.append(namespace["close_over"](**self._objects))
        return _written[-1]

    def _name(self, value: object) -> str:
        name = f"object_{len(self._objects)}"
        self._objects[name] = value
        return name

    def _call(self, function: object, *arguments: str) -> str:
        name = f"value_{len(self._lines)}"
        self._lines.append(f"{name} = {self._name(function)}({', '.join(arguments)})")
        return name


def _distinct_path_of_this_file(serial: int) -> str:
    """Return a distinct spelling of this file's path for each serial.

    MindSpore compiles from linecache, but logs an error unless the name is a real file's.
    """
    folder, name = os.path.split(__file__)
    detour = "".join("./" if bit == "1" else "/" for bit in f"{serial:b}")
    return f"{folder}/{detour}{name}"


def rebuilt(variable: str, form: Form, replacements: Mapping[TensorForm, str]) -> str:
    """Return an expression for the value with some tensors replaced, sharing the rest with it."""

    def spell(part: object, original: str) -> str:
        if isinstance(part, TensorForm):
            return replacements.get(part, original)
        if not isinstance(part, (tuple, list, dict)):
            return original
        keys = list(part) if isinstance(part, dict) else range(len(part))
        originals = [f"{original}[{key!r}]" for key in keys]
        items = [spell(part[key], each) for key, each in zip(keys, originals, strict=True)]
        if items == originals:
            return original
        if isinstance(part, dict):
            return "{" + ", ".join(map("{!r}: {}".format, keys, items)) + "}"
        return f"[{', '.join(items)}]" if isinstance(part, list) else f"({', '.join(items)},)"

    return spell(form.outline, variable)
