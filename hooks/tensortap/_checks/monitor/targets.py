"""Decides which modules and parameters the config's `targets` select."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensortap._checks.names import warn_of_unmatched


class Targets:
    def __init__(self, entries: Sequence[str]) -> None:
        self._entries = entries
        self._matched: set[str] = set()
        self._names_seen: list[str] = []

    def select_module(self, chunk: int, path: str, short_name: str) -> bool:
        return self._select(chunk, path, short_name, str.__eq__)

    def select_parameter(self, chunk: int, path: str, short_name: str) -> bool:
        return self._select(chunk, path, short_name, str.startswith)

    def warn_of_unmatched(self) -> None:
        unmatched = [entry for entry in self._entries if entry not in self._matched]
        warn_of_unmatched("targets", unmatched, self._names_seen)

    def _select(
        self, chunk: int, path: str, short_name: str, matches: Callable[[str, str], bool]
    ) -> bool:
        self._names_seen.append(path)
        spellings = (path, short_name, f"{chunk}:{path}", f"{chunk}:{short_name}")
        found = {e for e in self._entries if any(matches(name, e) for name in spellings)}
        self._matched |= found
        return bool(found) or not self._entries
