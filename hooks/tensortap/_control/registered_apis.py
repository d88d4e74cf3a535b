"""Tracks the functions that the user passed to register_custom_api."""

from __future__ import annotations

import pkgutil
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tensortap._core import custom_apis
from tensortap._errors import UsageError

if TYPE_CHECKING:
    from tensortap._native import Recorder


class RegisteredApis:
    def __init__(self) -> None:
        self._replacements: dict[tuple[int, str], custom_apis.Replacement] = {}
        self._paths: set[str] = set()

    def register(
        self, recorder: Recorder | None, owner: object, attribute: str, prefix: str | None
    ) -> None:
        _check_attribute(owner, attribute)
        prefix = prefix or getattr(owner, "__name__", "Custom")
        if not isinstance(prefix, str):
            raise UsageError(f"api_prefix is {prefix!r}. Pass a string, or leave it out.")
        self.restore(recorder, owner, attribute)
        try:
            replacement = custom_apis.replace(owner, attribute, f"{prefix}.{attribute}")
        except (AttributeError, TypeError) as error:
            raise UsageError(
                f"{attribute!r} of {owner!r} can't be replaced: {error}. "
                "Register a function of your own that calls it."
            ) from None
        self._replacements[id(owner), attribute] = replacement
        if recorder is not None:
            replacement.install(recorder)

    def register_paths(self, recorder: Recorder, paths: Sequence[str]) -> list[str]:
        """Register the config's `custom_api`. Return a sentence for each entry that fails."""
        problems = []
        for path in (each for each in paths if each not in self._paths):
            owner, _, attribute = path.rpartition(".")
            try:
                self.register(recorder, pkgutil.resolve_name(owner), attribute, None)
                self._paths.add(path)
            except (AttributeError, ImportError, ValueError) as error:
                problems.append(f"The `custom_api` entry {path} is not recorded: {error}")
        return problems

    def restore(self, recorder: Recorder | None, owner: object, attribute: str) -> None:
        _check_attribute(owner, attribute)
        replacement = self._replacements.pop((id(owner), attribute), None)
        if replacement is not None:
            replacement.undo()
            if recorder is not None:
                recorder.forget_api(replacement.forwarder)

    def install(self, recorder: Recorder) -> None:
        for replacement in self._replacements.values():
            replacement.install(recorder)


def _check_attribute(owner: object, attribute: object) -> None:
    if not isinstance(attribute, str) or not callable(getattr(owner, attribute, None)):
        raise UsageError(
            f"{owner!r} has no callable attribute {attribute!r}. Pass a module, class or object, "
            "and the name of one of its functions as a string."
        )
