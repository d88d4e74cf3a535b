"""Joins source files into batches for clang-tidy.

Most of clang-tidy's time on a file goes to the libraries' headers, and a batch pays for those once.
Only a clean result is taken from a batch. If a batch has any finding, its files are checked one by
one, so a name that two files both define costs time but never gives a wrong finding.
"""

from __future__ import annotations

import re
from typing import Sequence

from devtool.compile_commands import Unit

_MAX_FILES = 16
_INCLUDE = re.compile(r"^#include (\S+).*\n", re.MULTILINE)
_MACRO = re.compile(r"^#\s*(?:define|undef|if)", re.MULTILINE)
# Aliases are left out, because a file may repeat another file's alias.
_TOP_LEVEL_NAME = re.compile(
    r"^(?!using |namespace )(?:(?:struct|class|enum class) (\w+)"
    r"|\w[^(=\n]*[ *&](\w+)(?:\(|\[| =|\{|;))",
    re.MULTILINE,
)


def batches(units: Sequence[Unit]) -> list[list[Unit]]:
    """Each batch has neighbouring files with the same flags, and no top-level name twice."""
    found: list[tuple[list[Unit], set[str]]] = []
    alone = []
    for unit in units:
        text = unit.source.read_text(encoding="utf-8")
        # A macro would change the meaning of the files that follow.
        if _MACRO.search(text):
            alone.append([unit])
            continue
        names = {first or second for first, second in _TOP_LEVEL_NAME.findall(text)}
        for batch, taken in found:
            if len(batch) < _MAX_FILES and _are_alike(batch[0], unit) and not names & taken:
                batch.append(unit)
                taken.update(names)
                break
        else:
            found.append(([unit], names))
    return sorted((batch for batch, _ in found), key=len, reverse=True) + alone


def joined_text(batch: Sequence[Unit]) -> str:
    """The text is pasted instead of included, because some checks look only at the main file."""
    earlier: set[str] = set()
    parts = []
    for unit in batch:
        text = unit.source.read_text(encoding="utf-8")
        parts.append(_INCLUDE.sub(lambda line: "" if line[1] in earlier else line[0], text))
        earlier.update(_INCLUDE.findall(text))
    return "".join(parts)


def _are_alike(one: Unit, other: Unit) -> bool:
    return one.source.parents[1] == other.source.parents[1] and one.flags == other.flags
