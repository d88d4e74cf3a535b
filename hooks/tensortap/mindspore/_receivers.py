"""Names the calls of objects: a model's Primitives, those that `ops` holds, and jit functions."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterable
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

from mindspore import nn, ops

from tensortap._core.apis import EXTRA_PREFIX, ApiTable, Behaviour
from tensortap.mindspore import _internals

if TYPE_CHECKING:
    from tensortap._native import Recorder


class Receivers:
    def __init__(self, apis: ApiTable) -> None:
        self._apis = apis
        self._entries = {_internals.jit._JitExecutor.__call__}
        # The keys are Primitives' ids. Each value has a reference that drops the entry when the
        # Primitive is freed, and the Primitive's name.
        self._primitives: dict[int, tuple[weakref.ref[object], str]] = {}
        self._site_names: dict[tuple[CodeType, int, int], str] = {}

    def add_primitives_of(self, cells: Iterable[object]) -> bool:
        """Name the cells' Primitives. Return whether install() must be called for a new class."""
        known = len(self._entries)
        for cell in cells:
            for attribute, value in list(vars(cell).items()):
                if issubclass(type(value), ops.Primitive) and id(value) not in self._primitives:
                    forget = functools.partial(self._primitives.pop, id(value))
                    name = f"Primitive.{attribute}.{type(value).__name__}"
                    self._primitives[id(value)] = weakref.ref(value, forget), name
                    self._entries.add(type(value).__call__)
        return len(self._entries) != known

    def install(self, recorder: Recorder) -> None:
        for entry in self._entries:
            recorder.watch_api(entry, None, Behaviour.CALLS_RECEIVER)

    def name(self, frame: FrameType | None, receiver: Any) -> str | None:
        name = self._name_by_site(frame, receiver) if receiver in self._apis else None
        if name is not None and not name.startswith(EXTRA_PREFIX):
            return name
        if (primitive := self._primitives.get(id(receiver))) is not None:
            return primitive[1]
        if not isinstance(receiver, _internals.jit._JitExecutor):
            return name
        is_cell = receiver.fn.__name__ == "construct" and isinstance(receiver.obj, nn.Cell)
        return f"Jit.{type(receiver.obj).__name__ if is_cell else receiver.fn.__name__}"

    def _name_by_site(self, frame: FrameType | None, receiver: object) -> str:
        if frame is None:
            return self._apis.name_call(frame, receiver)
        site = (frame.f_code, frame.f_lasti, id(receiver))
        if site not in self._site_names:
            self._site_names[site] = self._apis.name_call(frame, receiver)
        return self._site_names[site]
