"""Defines the callbacks for `Model.train`."""

from __future__ import annotations

from typing import Any

import mindspore as ms

from tensortap._control.debugger import controlling, debugger_exists
from tensortap._errors import UsageError
from tensortap.mindspore._adapter import MindSporeAdapter
from tensortap.mindspore._debugger import PrecisionDebugger
from tensortap.mindspore._wrappers import model_in


class MsprobeStep(ms.train.Callback):  # type: ignore[misc]
    """Records each training step.

    It uses the model that start() was given, or else the Model's network.
    """

    def __init__(self, debugger: PrecisionDebugger) -> None:
        super().__init__()
        if debugger is not PrecisionDebugger and not isinstance(debugger, PrecisionDebugger):  # type: ignore[comparison-overlap]
            raise UsageError(f"The debugger is {debugger!r}. Pass a MindSpore PrecisionDebugger.")
        self.debugger = debugger

    def on_train_step_begin(self, run_context: Any) -> None:
        with controlling(MindSporeAdapter.framework) as controller:
            if controller.model_is_inferred or not controller.has_model:
                controller.set_model(model_in(run_context.original_args().network))
                controller.model_is_inferred = True
        self.debugger.start()

    def on_train_step_end(self, run_context: Any) -> None:
        self.debugger.step()


class MsprobeInitStep(ms.train.Callback):  # type: ignore[misc]
    """Makes the debugger count from the step at which `Model.train` begins, as after a resume."""

    def on_train_begin(self, run_context: Any) -> None:
        if not debugger_exists(MindSporeAdapter.framework):
            return
        step = run_context.original_args().cur_step_num
        with controlling(MindSporeAdapter.framework) as controller:
            if step != controller.current_step:
                controller.set_step(step)
