"""Tracks the models that a debugger was given, and which of their modules the recorder hooks."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tensortap._core.adapter import FrameworkAdapter, NamedModule, Root
from tensortap._errors import UsageError

if TYPE_CHECKING:
    from tensortap._native import Recorder

Entry = tuple[object, str]  # An entry is a module and its name in the dump.


class Models:
    def __init__(self, adapter: FrameworkAdapter, warn_once: Callable[[str], None]) -> None:
        self._adapter = adapter
        self._warn_once = warn_once
        # Each model has the prefix of its modules' names. Models are held weakly, so that deleting
        # one frees its memory.
        self._roots: list[tuple[weakref.ref[Any], str]] = []
        self._dumped: list[Entry] = []  # module_dump() added these.

    def choose(self, model: object) -> None:
        """Check and keep the user's argument, which is a model or a list of models."""
        models = model if isinstance(model, (list, tuple)) else [model]
        for each in models or [model]:
            self._check(each, "model", ", or a list of them")
        self.hold([(each, f"{i}." if models is model else "") for i, each in enumerate(models)])

    def hold(self, roots: Sequence[Root]) -> None:
        self._roots = [(weakref.ref(model), prefix) for model, prefix in roots]

    def live(self) -> list[Root]:
        """Return all the models, or none if any of them was deleted."""
        models = [(reference(), prefix) for reference, prefix in self._roots]
        return [] if any(model is None for model, _ in models) else models

    def register(self, recorder: Recorder, roots: Sequence[Root]) -> list[str]:
        """Hook the modules of these models, and no others.

        Return a sentence for each module that can't be recorded.
        """
        entries, unseen = self._entries_of(roots)
        if roots and not entries and not unseen:
            self._warn_once(
                "the model has no submodule that can be recorded, and the root module itself is "
                "never recorded. Wrap the model in a container, such as a Sequential, and use "
                "that container as the model."
            )
        if unseen and not entries:
            self._warn_once(unseen[0])
        recorder.replace_modules((*entries, *self._dumped))
        return unseen

    def register_one_more(self, recorder: Recorder, root: Root) -> None:
        entries, unseen = self._entries_of([root])
        for entry in entries:
            recorder.add_module(entry)
        for sentence in unseen:
            recorder.note_unseen(sentence)

    def begin_dump(
        self, recorder: Recorder | None, module: object, name: str, recorded: Sequence[Root]
    ) -> None:
        self._check(module, "module")
        if not isinstance(name, str):
            raise UsageError(f"The name for module_dump is {name!r}. Pass a string.")
        if any(each.module is module for model, _ in recorded for each in self._inside(model)):
            self._warn_once(
                f"module_dump(..., {name!r}) is ignored: start() already records that module."
            )
            return
        self._dumped.append(self._entry_for(module, name))
        if recorder is not None:
            recorder.add_module(self._dumped[-1])
            recorder.suspend_apis(True)

    def end_dump(self, recorder: Recorder | None) -> None:
        dumped, self._dumped = self._dumped, []
        if recorder is not None:
            for module, _ in dumped:
                recorder.remove_module(module)
            recorder.suspend_apis(False)

    def _inside(self, model: object) -> list[NamedModule]:
        return [each for each in self._adapter.named_modules(model) if each.path]

    def _entries_of(self, roots: Sequence[Root]) -> tuple[list[Entry], list[str]]:
        entries, unseen = [], []
        for model, prefix in roots:
            for each in self._inside(model):
                if each.opaque_because is None:
                    entries.append(self._entry_for(each.module, prefix + each.path))
                else:
                    unseen.append(
                        f"Module {prefix}{each.path} is not recorded: {each.opaque_because}."
                    )
        return entries, unseen

    def _entry_for(self, module: object, path: str) -> Entry:
        return module, self._adapter.name_module(module, path)

    def _check(self, module: object, argument: str, alternative: str = "") -> None:
        if not isinstance(module, self._adapter.module_type):
            raise UsageError(
                f"The {argument} has the type {type(module).__name__}. "
                f"Pass a {self._adapter.module_type.__name__}{alternative}."
            )
