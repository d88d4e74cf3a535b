"""Defines the wrapper that the monitor puts around a collective, and a debugger must unwrap."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


class CollectiveWrapper:
    """Compares equal to its function, since torch checks whether an operation is isend or irecv."""

    def __init__(self, function: Callable[..., Any], call: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.function, self._call = function, call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(self.function, args, kwargs)

    def __eq__(self, other: object) -> bool:
        return original(other) is self.function

    def __hash__(self) -> int:
        return hash(self.function)


def original(value: object) -> Any:
    return value.function if type(value) is CollectiveWrapper else value
