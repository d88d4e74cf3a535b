"""Describes the operators that msprobe leaves out, whose calls go in calls.json."""

from __future__ import annotations

import enum
import fnmatch
import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

Args = list[Any]
Kwargs = dict[str, Any]
OutputOf = Callable[[Args, Kwargs, Any], tuple[object, ...]]

_BASIC_INDICES = frozenset({int, slice, type(None), type(...)})


class Action(enum.IntEnum):
    """Says what a call does, and so which of its tensors are worth measuring.

    hooks/native/calls/operator_calls.h has the same numbers.
    """

    COMPUTES = 0
    VIEWS = 1  # The call neither reads nor writes any element.
    FILLS = 2  # The call doesn't read its first argument's elements.
    ALLOCATES = 3  # The call is like FILLS, but doesn't write its result either.
    IMPORTS = 4  # The call makes a tensor from lists, which may be too long to record.
    STARTS_COLLECTIVE = 5  # The result has no values until a call that WAITS.
    STARTS_COPY = 6  # The call is like FILLS, but returns before it has written its result.
    WAITS = 7
    ENCLOSES = 8  # The call runs the user's code, whose operators are recorded too.


# This returns the action of one call, or None to leave that call unrecorded.
ChooseAction = Callable[[Args, Kwargs], Action | None]


class Operator(NamedTuple):
    name: str
    action: Action | ChooseAction = Action.COMPUTES
    # If set, this returns a call's recorded output from its arguments and its result.
    output_of: OutputOf | None = None
    is_api: bool = False  # The calls go in dump.json after all, and hide the calls inside them.


def matching(patterns: str) -> re.Pattern[str]:
    """Return a pattern that matches any of these shell patterns, which spaces separate."""
    return re.compile("|".join(map(fnmatch.translate, patterns.split())))


def identify_function(function: type) -> Operator:
    """Describe a class whose `apply` runs the user's own forward and backward functions."""
    return Operator(f"Function.{function.__name__}", Action.ENCLOSES)


def action_of_indexing(args: Args, _kwargs: Kwargs) -> Action:
    index = args[1]
    is_basic = _BASIC_INDICES.issuperset(map(type, index if type(index) is tuple else (index,)))
    return Action.VIEWS if is_basic else Action.COMPUTES


def with_written(places: Collection[int | str]) -> OutputOf:
    """Return an `output_of` that lists a call's results, and then the arguments that it writes.

    `places` has the positions and the keywords of those arguments.
    """

    def output_of(args: Args, kwargs: Kwargs, result: object) -> tuple[object, ...]:
        written = [value for at, value in (*enumerate(args), *kwargs.items()) if at in places]
        if result is None or any(result is value for value in written):
            return tuple(written)
        results = result if isinstance(result, tuple) else (result,)
        return (*results, *(each for each in written if all(each is not r for r in results)))

    return output_of
