"""Shortens the names of modules and parameters, and matches them with those that users ask for."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Sequence

from tensortap._errors import warn

_KEPT_PARTS = (r"layers?\.(.+)", r"embeddings?\.(.+)", r"(final.*)", r"(output.*)", r"(norm.*)")
_MAX_WARNINGS = 10


def uncompiled(name: str) -> str:
    """Remove what torch.compile's wrapper adds to a name, so compiled and eager runs line up."""
    return name.replace("_orig_mod.", "")


def squashed(name: str) -> str:
    matches = (re.search(pattern, name) for pattern in _KEPT_PARTS)
    return next((match[1] for match in matches if match), name)


def short_names(names: Collection[str], squashes: bool) -> dict[str, str]:
    """Map each name to its short form. A name stays whole if its short form is already taken."""
    shortened: dict[str, str] = {}
    taken = set(names)
    for name in names:
        short = squashed(name) if squashes else name
        shortened[name] = name if short in taken else short
        taken.add(shortened[name])
    return shortened


def warn_of_unmatched(key: str, entries: Sequence[str], names: Sequence[str]) -> None:
    for entry in entries[:_MAX_WARNINGS]:
        warn(f'"{entry}" in {key} matches nothing. The nearest are: {nearest_names(entry, names)}.')


def nearest_names(wanted: str, names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(difflib.get_close_matches(wanted, distinct, cutoff=0.3) or distinct[:3])
