"""Names the models that a script calls, whether or not it passed them to the debugger."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensortap._control.roots import FoundRoots
from tensortap._core.adapter import FrameworkAdapter, Root


class CalledModels:
    def __init__(self, adapter: FrameworkAdapter, given: Callable[[], Sequence[Root]]) -> None:
        self._adapter = adapter
        self._kit = adapter.model_kit
        self._given = given
        self._found = FoundRoots(self._kit)
        self._paths: dict[int, tuple[type, str]] = {}  # The keys are the ids of the roots' parts.

    def begin_step(self) -> None:
        self._paths.clear()

    def roots(self) -> list[Root]:
        """Return the models that were passed, and then any others that have been called."""
        given = list(self._given())
        found = self._found.roots()
        if not given or not found:
            return given or found
        taken = {id(part) for model, _ in given for part in self._found.subtree(model)}
        others = [
            model for model, _ in found if taken.isdisjoint(map(id, self._found.subtree(model)))
        ]
        first = 1 + max(int(prefix.rstrip(".") or 0) for _, prefix in given)
        return given + [(model, f"{n}.") for n, model in enumerate(others, first)]

    def name_of(self, module: object) -> str | None:
        """Return the name for the module's entries, or None if the module is not a model."""
        kit = self._kit
        model = kit.unwrapped(module)
        for root, prefix in self._given():
            if kit.unwrapped(root) is model:
                return prefix + kit.class_name(model)
        if next(iter(kit.parameters(module)), None) is None:
            return None
        path = self._path_of(model)
        if path is None:
            self._index_roots()
            path = self._path_of(model)
        if path is None and (root := self._found.root_of(module)) is not None:
            self._found.place(root, ())
            self._index_roots()
            # A module around a model that was passed is no root, so it has no path.
            path = self._paths.setdefault(id(model), (type(model), ""))[1]
        return (path or "") + kit.class_name(model)

    def _path_of(self, module: object) -> str | None:
        # The type guards against a new module at the address of one that was freed in this step.
        kind, path = self._paths.get(id(module), (None, None))
        return path if kind is type(module) else None

    def _index_roots(self) -> None:
        for root, prefix in self.roots():
            for each in self._adapter.named_modules(self._kit.unwrapped(root)):
                path = f"{prefix}{each.path}." if each.path else prefix
                self._paths[id(each.module)] = type(each.module), path
