"""Describes a Python frame for stack.json, and how the frame affects the calls beneath it."""

from __future__ import annotations

import enum
import functools
import linecache
import operator
import os
from collections.abc import Callable, Sequence
from types import CodeType, FrameType
from typing import NamedTuple

OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Effect(enum.IntFlag):
    """hooks/native/calls/stack_table.h has the same numbers."""

    NONE = 0
    HIDES_CALLS = 1
    RECOMPUTES = 2
    IS_FRAMEWORKS = 4
    HIDES_OPERATORS = 8  # This hides only the calls that msprobe leaves out.
    IS_OURS = 16
    IS_COMPILED_BACKWARD = 32


class Rule(NamedTuple):
    """Applies to the calls beneath `functions`, in files whose path contains `path`.

    If `functions` is empty, the rule applies to every function in those files.
    """

    path: str
    functions: tuple[str, ...] = ()
    effect: Effect = Effect.NONE
    region: str | None = None
    accepts: Callable[[CodeType], bool] | None = None  # Set this if a name says too little.

    def applies_to(self, code: CodeType) -> bool:
        return (
            self.path in code.co_filename
            and (not self.functions or code.co_name in self.functions)
            and (self.accepts is None or self.accepts(code))
        )


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    source: str | None  # None leaves the frame out of stack.json.
    effect: int
    region: str | None


def describe(frame: FrameType, rules: Sequence[Rule]) -> Frame:
    file, function, line = frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno or 0
    source, effect = None, Effect.IS_OURS
    if not file.startswith(OUR_FOLDER):
        effect = Effect.NONE
        source = linecache.getline(file, line, frame.f_globals).strip() or None
    applied = [rule for rule in rules if rule.applies_to(frame.f_code)]
    effect = functools.reduce(operator.or_, (rule.effect for rule in applied), effect)
    region = next((rule.region for rule in applied if rule.region), None)
    return Frame(file, line, function, source, effect, region)
