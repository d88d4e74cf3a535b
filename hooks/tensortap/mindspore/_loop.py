"""Implements tensortap._control.loop for MindSpore. The preload shim starts here."""

from __future__ import annotations

import functools
from typing import Any

from tensortap import _native
from tensortap._checks.monitor.trainer_mon import Monitor
from tensortap._control.loop import Loop, LoopListener
from tensortap._control.step_driver import drive_steps
from tensortap.mindspore import _wrappers
from tensortap.mindspore._adapter import MindSporeAdapter
from tensortap.mindspore._model_kit import ENTRIES, MindSporeModelKit, parts_of


def watch_training_loop() -> None:
    drive_steps(MindSporeLoop())


class MindSporeLoop(Loop):
    models = MindSporeModelKit()

    def watch(self, listener: LoopListener) -> None:
        before = functools.partial(_before, listener)
        after = functools.partial(_after, listener)
        for entry in ENTRIES:
            _native.watch_outermost_calls(entry, before, after, None)
        for kind in _wrappers.OPTIMIZER_TYPES:
            _announce_each(kind, listener)

    def unwatch(self) -> None:
        for entry in ENTRIES:
            _native.unwatch_outermost_calls(entry)

    def make_adapter(self) -> MindSporeAdapter:
        return MindSporeAdapter()

    def monitor_type(self) -> type[Monitor]:
        from tensortap.mindspore._debugger import TrainerMon

        return TrainerMon


def _before(listener: LoopListener, callee: Any) -> bool:
    if isinstance(callee, _wrappers.OPTIMIZER_TYPES):
        listener.before_optimizer(callee)
        return True
    optimizer, model = parts_of(callee)
    if optimizer is not None:
        listener.before_whole_step(optimizer, model)
        return True
    return model is not None and listener.before_forward(model)


def _after(listener: LoopListener, callee: Any, returned: bool) -> None:
    if isinstance(callee, _wrappers.OPTIMIZER_TYPES):
        if returned:
            listener.after_optimizer(callee)
        return
    optimizer, model = parts_of(callee)
    if optimizer is not None:
        listener.after_whole_step(returned)
    else:
        listener.after_forward(model, returned)


def _announce_each(kind: Any, listener: LoopListener) -> None:
    initialise = kind.__init__

    @functools.wraps(initialise)
    def initialise_and_tell(self: object, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        listener.note_optimizer(self)

    kind.__init__ = initialise_and_tell
