"""Records the training state from when a step opens until it ends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from tensortap._core.adapter import FrameworkAdapter, Root
from tensortap._core.host_settings import HostSettings
from tensortap._native import Recorder, Setting, Task
from tensortap._state.passes import PassRecorder
from tensortap._state.tokens import TokenRecorder
from tensortap._state.updates import UpdateRecorder

# The task structure has no values, and the training checks run the model in their own ways.
_TASKS_WITH_STATE = (Task.STATISTICS, Task.TENSOR, Task.OVERFLOW_CHECK)


class KnownModels(Protocol):
    def begin_step(self) -> None: ...
    def roots(self) -> Sequence[Root]: ...
    def name_of(self, module: object) -> str | None: ...


class StepState:
    def __init__(self, adapter: FrameworkAdapter, models: KnownModels) -> None:
        self._adapter = adapter
        self._models = models
        self._passes: PassRecorder | None = None
        self._tokens: TokenRecorder | None = None
        self._updates = UpdateRecorder(adapter, self._before_update)

    def begin(self, recorder: Recorder, settings: HostSettings) -> None:
        """Record the state of a step that has just been started, or started again."""
        if recorder.setting(Setting.TASK) in _TASKS_WITH_STATE:
            recorder.call_unrecorded(self._begin, (recorder, settings))

    def pause(self) -> None:
        """Leave out the passes that begin from now on. The next update is still recorded."""
        if self._passes is not None:
            self._passes.pause()

    def end(self) -> None:
        """Stop recording. In a forked child, this sends nothing."""
        if (passes := self._passes) is not None:
            try:
                passes.end()
                self._updates.end()
            finally:
                self._passes = None

    def forget_tokens(self) -> None:
        """Drop the rows that await a device, which a forked child can't use."""
        if self._tokens is not None:
            self._tokens.forget()

    def _before_update(self) -> None:
        if self._passes is not None:
            self._passes.note_update()

    def _begin(self, recorder: Recorder, settings: HostSettings) -> None:
        if self._passes is None:
            if not settings.tokens or self._adapter.token_kit is None:
                self._tokens = None
            else:
                self._tokens = self._tokens or TokenRecorder(self._adapter, self._adapter.token_kit)
                self._tokens.begin_step(recorder, settings.token_axis)
            self._models.begin_step()
            self._passes = PassRecorder(
                recorder, self._adapter, self._models.name_of, self._updates, self._tokens
            )
            self._passes.begin()
        self._passes.resume()
        self._updates.begin(recorder, self._models.roots)
