"""Keeps track of the process's optimizers, to tell which parameters are in none of them."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Iterable

from tensortap._core.classes import instances_of
from tensortap._core.update_kit import UpdateKit
from tensortap._state.model_index import ModelIndex

# A search of the heap is slow, and some scripts make new parameters at every step.
_MAX_SEARCHES = 16


class KnownOptimizers:
    def __init__(self, kit: UpdateKit) -> None:
        self._kit = kit
        # The keys are the optimizers' ids.
        self._known: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
        self._numbered: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()
        self._searched_for: set[str] = set()
        self._searches = 0

    def add(self, optimizer: object) -> None:
        self._known[id(optimizer)] = optimizer

    def number_of(self, optimizer: object) -> int:
        """Return the optimizer's number. A new one gets the lowest that no living optimizer has."""
        free = (number for number in itertools.count() if number not in self._numbered)
        own = (number for number, each in list(self._numbered.items()) if each is optimizer)
        number = next(itertools.chain(own, free))
        self._numbered[number] = optimizer
        return number

    def outsiders(self, index: ModelIndex, trained: Iterable[int]) -> list[int]:
        """Return the ids of the parameters in no optimizer. Those in `trained` are in one."""
        left = self._without_trained(index.parameters.keys() - trained)
        names = {index.names[key] for key in left}
        # An optimizer that has yet to step may hold them, as in a GAN's first step.
        if not names <= self._searched_for and self._searches < _MAX_SEARCHES:
            self._searches += 1
            self._searched_for |= names
            for optimizer in instances_of(*self._kit.optimizer_types()):
                self.add(optimizer)
            left = self._without_trained(left)
        return [key for key in index.parameters if key in left] if left else []

    def _without_trained(self, keys: set[int]) -> set[int]:
        for optimizer in list(self._known.values()) if keys else ():
            with contextlib.suppress(AttributeError):  # Its constructor may have failed.
                keys = keys.difference(map(id, self._kit.trained_by(optimizer)))
        return keys
