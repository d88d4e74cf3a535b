"""Sends the entries of debug.json, which are the values that the user saves and their gradients."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tensortap._core.adapter import FrameworkAdapter
from tensortap._core.values import Kind
from tensortap._errors import warn

if TYPE_CHECKING:
    from tensortap._native import Recorder

MAX_DEPTH = 50
_TENSOR_KINDS = (Kind.PLAIN_TENSOR, Kind.TENSOR_SUBCLASS)


class SavedValues:
    """Tracks the calls of save() in one step."""

    def __init__(self, adapter: FrameworkAdapter) -> None:
        self._adapter = adapter
        self._counts: collections.Counter[str] = collections.Counter()
        self._hook_removers: list[Callable[[], None]] = []

    def accepts(self, value: object, name: object, save_backward: object) -> bool:
        """Check the arguments of `save`, and warn if they are bad."""
        if not isinstance(name, str):
            problem: str | None = "the name must be a string"
        elif not isinstance(save_backward, bool):
            problem = "save_backward must be True or False"
        else:
            problem = self._problem_in(value, depth=0)
        if problem is not None:
            warn(f"save(..., {name!r}) is skipped: {problem}.")
        return problem is None

    def save(self, recorder: Recorder, value: object, name: str, save_backward: bool) -> None:
        index = self._counts[name]
        self._counts[name] += 1
        recorder.send_debug_entry(name, index, False, value)
        if not save_backward:
            return
        gradients: list[object] = [None]

        def send() -> None:
            recorder.send_debug_entry(name, index, True, gradients[0])

        def receive(container: Any, key: object, gradient: object) -> None:
            container[key] = recorder.describe(gradient)
            send()

        self._mirror(value, gradients, 0, receive)
        send()

    def end_step(self) -> None:
        self._counts.clear()
        while self._hook_removers:
            self._hook_removers.pop()()

    def _problem_in(self, value: object, depth: int) -> str | None:
        if depth > MAX_DEPTH:
            return f"the value is nested more than {MAX_DEPTH} deep"
        if isinstance(value, dict):
            if not all(isinstance(key, str) for key in value):
                return "a dict's keys must be strings"
            value = list(value.values())
        if isinstance(value, (list, tuple)):
            return next(filter(None, (self._problem_in(item, depth + 1) for item in value)), None)
        if isinstance(value, (int, float, str)) or self._is_tensor(value):
            return None
        return (
            f"it holds the type {type(value).__name__}. Pass tensors, numbers and strings, "
            "alone or in lists, tuples and dicts"
        )

    def _mirror(
        self,
        value: Any,
        container: Any,
        key: object,
        receive: Callable[[Any, object, object], None],
    ) -> None:
        """Give `container[key]` the nesting of `value`, with leaves that gradients will fill."""
        container[key] = None
        if self._adapter.callbacks.classify(type(value)) == Kind.EXPANDED:
            value = self._adapter.callbacks.expand(value)
        if isinstance(value, (dict, list, tuple)):
            container[key] = {} if isinstance(value, dict) else [None] * len(value)
            for inner_key, item in value.items() if isinstance(value, dict) else enumerate(value):
                self._mirror(item, container[key], inner_key, receive)
        elif self._is_tensor(value):
            remove = self._adapter.watch_gradient(value, functools.partial(receive, container, key))
            if remove is not None:
                self._hook_removers.append(remove)

    def _is_tensor(self, value: object) -> bool:
        return self._adapter.callbacks.classify(type(value)) in _TENSOR_KINDS
