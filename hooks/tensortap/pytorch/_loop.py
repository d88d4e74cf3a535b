"""Implements tensortap._control.loop for PyTorch. The preload shim starts here."""

from __future__ import annotations

import torch

from tensortap import _native
from tensortap._control.loop import Loop, LoopListener
from tensortap._control.step_driver import drive_steps
from tensortap.pytorch._adapter import TorchAdapter
from tensortap.pytorch._model_kit import TorchModelKit
from tensortap.pytorch._optimizers import OptimizerWatch


def watch_training_loop() -> None:
    drive_steps(TorchLoop())


class TorchLoop(Loop):
    models = TorchModelKit()

    def watch(self, listener: LoopListener) -> None:
        _native.watch_outermost_calls(
            torch.nn.Module._wrapped_call_impl,
            listener.before_forward,
            listener.after_forward,
            torch._C._dynamo.eval_frame.set_eval_frame,
        )
        # These hooks stay after unwatch(), since a step may be running in them. They then do
        # nothing.
        self._optimizers = OptimizerWatch(listener)

    def unwatch(self) -> None:
        _native.unwatch_outermost_calls(torch.nn.Module._wrapped_call_impl)

    def make_adapter(self) -> TorchAdapter:
        # The script may have imported its trainer after it made its optimizer.
        self._optimizers.watch_new_trainers()
        return TorchAdapter()
