"""Samples the tensors of collectives, before and after each call."""

from __future__ import annotations

import collections
import functools
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any

from tensortap._checks.monitor.modules import call_stack
from tensortap._checks.monitor.sampler import Place, Sampler
from tensortap._core.apis import Behaviour
from tensortap._core.collective_wrapper import CollectiveWrapper
from tensortap._core.kits import Tensor, Undo
from tensortap._errors import ConfigError


def compile_patterns(settings: dict[str, Any]) -> list[re.Pattern[str]]:
    try:
        return [re.compile(pattern) for pattern in settings["cc_distribution"]["cc_codeline"]]
    except re.error as error:
        raise ConfigError(
            f"cc_codeline has {error.pattern!r}, which is not a valid regular expression: "
            f"{error.msg}. To match a bracket literally, put a backslash before it."
        ) from None


class CollectiveWatch:
    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self._settings = sampler.settings["cc_distribution"]
        self._patterns = compile_patterns(sampler.settings)
        self._thread = threading.local()
        self._awaited: dict[int, tuple[object, Callable[[], None]]] = {}
        self.call_sites: dict[str, set[tuple[str, ...]]] = collections.defaultdict(set)

    def install(self) -> list[Undo]:
        if not self._settings["enable"]:
            return []
        adapter = self._sampler.adapter
        undo = []
        for api in adapter.apis.collectives():
            returns = api.behaviour == Behaviour.RETURNING_COLLECTIVE
            for binding in api.bindings:
                if not adapter.training_kit.may_replace(binding.owner, binding.attribute):
                    continue
                call = functools.partial(self._call, binding.attribute, returns)
                wrapper = CollectiveWrapper(api.function, adapter.training_kit.as_hook(call))
                undo.append(_replace(binding.owner, binding.attribute, wrapper))
        for kind in adapter.training_kit.work_types():
            undo.append(_replace(kind, "wait", self._sampling_after(vars(kind)["wait"])))
        return undo

    def end_step(self) -> None:
        self._awaited.clear()

    def _call(
        self, name: str, returns: bool, function: Callable[..., Any], args: Any, kwargs: Any
    ) -> Any:
        kwargs = self._sampler.adapter.training_kit.keywords_meant(name, kwargs)
        arguments = (*args, *kwargs.values())
        if getattr(self._thread, "is_inside", False) or not self._sampler.run(
            self._before, name, arguments
        ):
            return function(*args, **kwargs)
        self._thread.is_inside = True
        try:
            result = function(*args, **kwargs)
        finally:
            self._thread.is_inside = False
        self._sampler.run(self._after, name, (result,) if returns else arguments, result)
        return result

    def _before(self, name: str, arguments: tuple[object, ...]) -> bool:
        """Return whether the call is to be sampled."""
        if self._settings["cc_log_only"]:
            self.call_sites[name].add(tuple(call_stack()))
            return False
        stack = ";".join(call_stack()) if self._patterns else ""
        if self._patterns and not any(pattern.search(stack) for pattern in self._patterns):
            return False
        if self._settings["cc_pre_hook"]:
            self._sample(name, "pre", arguments)
        return True

    def _after(self, name: str, values: tuple[object, ...], result: object) -> None:
        sample = functools.partial(self._sample, name, "post", values)
        works = self._sampler.adapter.callbacks.works_of(result)
        if not works:
            sample()
        remaining = {id(work) for work in works}

        def finish(key: int) -> None:
            remaining.discard(key)
            if not remaining:
                sample()

        for work in works:
            self._awaited[id(work)] = work, functools.partial(finish, id(work))

    def _sampling_after(self, wait: Any) -> Callable[..., Any]:
        def wait_and_sample(work: object, *args: Any, **kwargs: Any) -> Any:
            result = wait(work, *args, **kwargs)
            if (awaited := self._awaited.pop(id(work), None)) is not None:
                self._sampler.run(awaited[1])
            return result

        # A debugger that is made later looks for the built-in method in this attribute.
        wait_and_sample.__func__ = getattr(wait, "__func__", wait)  # type: ignore[attr-defined]
        return wait_and_sample

    def _sample(self, name: str, when: str, values: tuple[object, ...]) -> None:
        groups = filter(None, (list(self._tensors_in(value)) for value in values))
        for index, tensors in enumerate(groups):
            label = f"{when}_{index}"
            for tensor in tensors:
                place = Place("other", 0, f"{name}.{label}", label, merges=True)
                self._sampler.sample(place, tensor)

    def _tensors_in(self, value: object) -> Iterator[Tensor]:
        for item in value if isinstance(value, (list, tuple)) else [value]:
            tensor = getattr(item, "tensor", None) if type(item).__name__ == "P2POp" else item
            if isinstance(tensor, self._sampler.adapter.tensor_kit.tensor_type):
                yield tensor


def _replace(owner: object, attribute: str, replacement: object) -> Undo:
    original = vars(owner)[attribute]
    setattr(owner, attribute, replacement)
    return functools.partial(setattr, owner, attribute, original)
