"""Tracks what each variable of a generated program holds, as the program is read from top to end.

Inductor reuses memory, and fills a concatenation in parts. So a variable may hold garbage, which
must never be described.
"""

from __future__ import annotations

import dataclasses


@dataclasses.dataclass(eq=False)
class Value:
    """Stands for a buffer's contents, from the launch that writes them until they are replaced."""

    buffer: str
    count: int | None = None  # See sizes.element_count.
    dtype: str | None = None
    sources: list[Value] = dataclasses.field(default_factory=list)
    is_input: bool = False  # The program was given this value.
    item: int | None = None  # This is its place among a library call's several results.


@dataclasses.dataclass
class _Variable:
    count: int | None = None
    dtype: str | None = None
    value: Value | None = None
    # This is what the memory held under its previous name. Only an in-place kernel reads it.
    inherited: Value | None = None
    parts: list[str] = dataclasses.field(default_factory=list)


class Buffers:
    def __init__(self) -> None:
        self.values: list[Value] = []  # Each value comes after its sources.
        self._variables: dict[str, _Variable] = {}

    def allocate(self, name: str, count: int | None, dtype: str | None) -> None:
        self._variables[name] = _Variable(count, dtype)

    def reuse(self, name: str, old: str, count: int | None) -> None:
        before = self._variable(old)
        inherited = self.read(old) or before.inherited
        self._variables[name] = _Variable(count or before.count, before.dtype, inherited=inherited)

    def view(self, name: str, base: str, count: int | None, is_part: bool) -> None:
        whole = self._variable(base)
        # The parts that are known so far may all be written, but here is one more.
        value = whole.value if is_part else self.read(base)
        self._variables[name] = _Variable(count or whole.count, whole.dtype, value)
        if is_part and value is None:
            whole.parts.append(name)

    def read(self, name: str, in_place: bool = False) -> Value | None:
        """Return what the variable holds, or None if some of that is garbage."""
        variable = self._variable(name)
        if variable.value is None and variable.parts:
            parts = [value for part in variable.parts if (value := self.read(part)) is not None]
            if len(parts) == len(variable.parts):
                self.write(name, parts)
        return variable.value or (variable.inherited if in_place else None)

    def write(self, name: str, sources: list[Value]) -> Value:
        variable = self._variables.setdefault(name, _Variable())
        variable.value = Value(name, variable.count, variable.dtype, sources)
        self.values.append(variable.value)
        return variable.value

    def _variable(self, name: str) -> _Variable:
        if name not in self._variables:
            self.write(name, []).is_input = True
        return self._variables[name]
