"""Finds the models that a script did not pass to us, and names them as start(model) would.

Modules are held weakly, and by identity, since some can't be hashed.
"""

from __future__ import annotations

import functools
import itertools
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FrameType
from typing import Any

from tensortap._core.adapter import Root
from tensortap._core.classes import instances_of
from tensortap._core.model_kit import ModelKit

# A search of the heap takes up to a second, and some scripts make new modules at every step.
_MAX_SEARCHES = 16


class FoundRoots:
    """Finds the outermost modules around those that the script calls, in the order of first use."""

    def __init__(self, kit: ModelKit) -> None:
        self._kit = kit
        self._searches = 0
        # The keys are modules' ids. Each value has a reference that drops the entry when the module
        # is freed, and a reference to the module's root.
        self._known: dict[int, tuple[weakref.ref[object], weakref.ref[object] | None]] = {}
        self._places: dict[int, weakref.ref[Any]] = {}
        self._is_first_numbered = False

    def root_of(self, module: object) -> object | None:
        """Return the module's root, or None if it has no parameters, like a loss or a transform."""
        if (entry := self._known.get(id(module))) is not None:
            if entry[1] is None:
                return None
            if (root := entry[1]()) is not None:
                return root
        if next(iter(self._kit.parameters(module)), None) is None:
            self._remember(module, None)
            return None
        root = self._outermost_around(module)
        for inner in self.subtree(root):
            # A loss module must not begin a step, even if the model holds it.
            is_model = next(iter(self._kit.parameters(inner)), None) is not None
            self._remember(inner, root if is_model else None)
        return root

    def place(self, root: object, optimizers: Iterable[object]) -> Root | None:
        """Give a new root its number and return it.

        Return None for a root that is already known.
        """
        if any(place() is root for place in self._places.values()):
            return None
        self._places = {n: place for n, place in self._places.items() if place() is not None}
        first = 0
        if 0 not in self._places:
            own = {id(parameter) for parameter in self._kit.parameters(root)}
            trained = {id(each) for one in optimizers for each in self._kit.optimized_by(one)}
            others_are_trained = self._has_owner(trained - own)
            # Models that are trained together would be passed to start() as a list. A frozen one,
            # such as a teacher, leaves the plain names to the one that is trained.
            self._is_first_numbered = others_are_trained
            first = int(others_are_trained and own.isdisjoint(trained))
        position = next(n for n in itertools.count(first) if n not in self._places)
        self._places[position] = weakref.ref(root)
        return root, self._prefix(position)

    def roots(self) -> list[Root]:
        placed = ((place(), self._prefix(n)) for n, place in sorted(self._places.items()))
        return [(module, prefix) for module, prefix in placed if module is not None]

    def root_classes(self) -> set[str]:
        roots = [root() for _, root in list(self._known.values()) if root is not None]
        return {type(root).__name__ for root in roots if root is not None}

    def subtree(self, module: object) -> list[object]:
        return _reachable(module, self._kit.children)

    def _prefix(self, position: int) -> str:
        return f"{position}." if position or self._is_first_numbered else ""

    def _remember(self, module: object, root: object | None) -> None:
        key, known = id(module), self._known
        alive = weakref.ref(module, lambda _: known.pop(key, None))
        known[key] = alive, None if root is None else weakref.ref(root)

    def _has_owner(self, parameter_ids: set[int]) -> bool:
        """Return whether a submodule holds any of these parameters.

        A lone parameter, such as a temperature or a loss's weight, doesn't count.
        """
        return bool(parameter_ids) and any(
            id(parameter) in parameter_ids
            for module in self._search()
            for child in self._kit.children(module)
            for parameter in self._kit.parameters(child)
        )

    def _outermost_around(self, module: object) -> object:
        """Return the largest module that contains `module`.

        The heap is searched, since generate() or a trainer's step may call only a model's parts.
        """
        owners: dict[int, list[object]] = {}
        for owner in self._search():
            for child in () if self._kit.borrows_children(owner) else self._kit.children(owner):
                owners.setdefault(id(child), []).append(owner)
        around = _reachable(module, lambda each: owners.get(id(each), ()))
        placed = (root for root, _ in self.roots() if any(root is each for each in around))
        # The name breaks a tie the same way in every run.
        largest = max(around, key=lambda each: (len(self.subtree(each)), type(each).__name__))
        return next(placed, largest)

    def _search(self) -> list[object]:
        self._searches += 1
        return instances_of(self._kit.module_type) if self._searches <= _MAX_SEARCHES else []


class NamedRoots:
    """Finds the modules that the user named, by a variable such as `trainer.model` or by class."""

    def __init__(self, kit: ModelKit, names: Sequence[str]) -> None:
        self.missing: list[str] = []  # The last call of roots() found nothing for these names.
        self._module_type = kit.module_type
        self._searches = 0
        self._found: dict[str, list[weakref.ref[Any]]] = {name: [] for name in names}

    def roots(self) -> list[Root]:
        """Return the named modules. Call this inside the script's calls, to see their variables."""
        modules: list[object] = []
        for name, references in self._found.items():
            found = [module for reference in references if (module := reference()) is not None]
            found = found or self._look_up(name)
            references[:] = map(weakref.ref, found)
            modules += found
        self.missing = [name for name, references in self._found.items() if not references]
        is_numbered = len(modules) > 1 or len(self._found) > 1
        return [(module, f"{n}." if is_numbered else "") for n, module in enumerate(modules)]

    def _look_up(self, name: str) -> list[object]:
        self._searches += 1
        if self._searches > _MAX_SEARCHES * len(self._found):
            return []
        variable, *attributes = name.split(".")
        for value in _values_of(variable):
            found = functools.reduce(
                lambda owner, key: getattr(owner, key, None), attributes, value
            )
            if isinstance(found, self._module_type):
                return [found]
        return [each for each in instances_of(self._module_type) if type(each).__name__ == name]


def _values_of(variable: str) -> Iterator[object]:
    """Yield the variable's value in each frame, outermost first.

    The script's `model` thus comes before a library's.
    """
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not frame.f_globals.get("__name__", "").startswith("tensortap."):
            frames.insert(0, frame)
        frame = frame.f_back
    for frame in frames:
        code = frame.f_code
        # Reading f_locals keeps all locals alive, so it is read only if it has the variable.
        is_local = variable in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
        yield (frame.f_locals if is_local else frame.f_globals).get(variable)


def _reachable(start: object, neighbours: Callable[[Any], Iterable[object]]) -> list[object]:
    found, seen = [start], {id(start)}
    for each in found:
        for neighbour in neighbours(each):
            if id(neighbour) not in seen:
                seen.add(id(neighbour))
                found.append(neighbour)
    return found
