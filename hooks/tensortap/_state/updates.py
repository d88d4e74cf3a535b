"""Records what each optimizer step does to the parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from tensortap._core.adapter import FrameworkAdapter, Root

if TYPE_CHECKING:
    from tensortap._native import Recorder


class UpdateRecorder:
    def __init__(self, adapter: FrameworkAdapter) -> None:
        self._adapter = adapter
        self._recorder: Recorder | None = None
        self._find_roots: Callable[[], Sequence[Root]] = tuple

    def begin(self, recorder: Recorder, find_roots: Callable[[], Sequence[Root]]) -> None:
        """Record the optimizers' steps until end(). Calling this again in a step is harmless."""
        self._recorder, self._find_roots = recorder, find_roots

    def end(self) -> None:
        """Stop recording. This sends nothing, so a forked child may call it."""
        self._recorder, self._find_roots = None, tuple
