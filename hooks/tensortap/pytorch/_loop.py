"""Implements tensortap._control.loop for PyTorch. The preload shim starts here."""

from __future__ import annotations

import torch

from tensortap import _native
from tensortap._checks.monitor.trainer_mon import Monitor
from tensortap._control.loop import Loop, LoopListener
from tensortap._control.step_driver import drive_steps
from tensortap._core.classes import instances_of
from tensortap.pytorch import _trainers
from tensortap.pytorch._adapter import TorchAdapter
from tensortap.pytorch._model_kit import TorchModelKit
from tensortap.pytorch._optimizer_views import inner_optimizers, trainers_types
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

    def monitor_type(self) -> type[Monitor]:
        from tensortap.pytorch._debugger import TrainerMon

        return TrainerMon

    def trainer_around(self, optimizer: object) -> object | None:
        kinds = trainers_types()
        holders = [
            each
            for each in (instances_of(*kinds) if kinds else ())
            if any(inner is optimizer for inner in inner_optimizers(each))
        ]
        # Megatron may chain several optimizers, and the script steps the chain.
        return max(holders, key=lambda each: hasattr(each, "chained_optimizers"), default=None)

    def is_going_to_train(self) -> bool:
        return _trainers.is_going_to_train()
