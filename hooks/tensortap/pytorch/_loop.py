"""Implements tensortap._control.loop for PyTorch. The preload shim starts here."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable, Iterator
from types import FrameType

import torch
import torch.fx
from torch.optim.optimizer import Optimizer

from tensortap import _native
from tensortap._control.loop import Loop, LoopListener
from tensortap._control.step_driver import drive_steps
from tensortap.pytorch._adapter import TorchAdapter
from tensortap.pytorch._native_callbacks import COMPILER_PATHS
from tensortap.pytorch._optimizers import watch_optimizers


def watch_training_loop() -> None:
    drive_steps(TorchLoop())


class TorchLoop(Loop):
    module_type = torch.nn.Module

    def watch(self, listener: LoopListener) -> None:
        _native.watch_outermost_calls(
            torch.nn.Module._wrapped_call_impl,
            listener.before_forward,
            listener.after_forward,
            torch._C._dynamo.eval_frame.set_eval_frame,
        )
        # These hooks stay after unwatch(), since a step may be running in them. They then do
        # nothing.
        watch_optimizers(listener)

    def unwatch(self) -> None:
        _native.unwatch_outermost_calls(torch.nn.Module._wrapped_call_impl)

    def make_adapter(self) -> TorchAdapter:
        return TorchAdapter()

    def is_side_call(self) -> bool:
        if torch._C._current_graph_task_id() != -1 or torch.utils.data.get_worker_info():
            return True
        frame: FrameType | None = sys._getframe()
        while frame is not None and not _is_compilers(frame.f_code.co_filename):
            frame = frame.f_back
        return frame is not None

    def tracks_gradients(self) -> bool:
        return torch.is_grad_enabled()

    def children(self, module: torch.nn.Module) -> Iterable[object]:
        children = vars(module).get("_modules", {})
        return [child for _, child in list(children.items()) if child is not None]

    def borrows_children(self, module: object) -> bool:
        return isinstance(module, torch.fx.GraphModule)

    def parameters(self, module: torch.nn.Module) -> Iterable[object]:
        return module.parameters()

    def optimized_by(self, optimizer: Optimizer) -> Iterator[object]:
        for group in optimizer.param_groups:
            yield from group["params"]


@functools.lru_cache(maxsize=1024)
def _is_compilers(file: str) -> bool:
    return any(path in file for path in COMPILER_PATHS)
