"""PyTorch's answers to tensortap._core.loop. The preload shim starts here."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

import torch
import torch.fx
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from tensortap import _native
from tensortap._core.autopilot import Autopilot, engage
from tensortap._core.loop import Loop
from tensortap.pytorch._support import COMPILER_PATHS, TorchSupport


def watch_training_loop() -> None:
    engage(TorchLoop())


class TorchLoop(Loop):
    module_type = torch.nn.Module

    def watch(self, autopilot: Autopilot) -> None:
        _native.watch_outermost_calls(
            torch.nn.Module._wrapped_call_impl,
            autopilot.before_forward,
            autopilot.after_forward,
            torch._C._dynamo.eval_frame.set_eval_frame,
        )
        # These stay after unwatch(), as a step may be running through them, and then do nothing.
        register_optimizer_step_pre_hook(_optimizer_hook(autopilot.before_optimizer))
        register_optimizer_step_post_hook(_optimizer_hook(autopilot.after_optimizer))
        _watch_new_optimizers(autopilot)
        _watch_loss_scaler(autopilot)

    def unwatch(self) -> None:
        _native.unwatch_outermost_calls(torch.nn.Module._wrapped_call_impl)

    def make_support(self) -> TorchSupport:
        return TorchSupport()

    def is_aside(self) -> bool:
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

    def is_makeshift(self, module: object) -> bool:
        return isinstance(module, torch.fx.GraphModule)

    def parameters(self, module: torch.nn.Module) -> Iterable[object]:
        return module.parameters()

    def optimized_by(self, optimizer: Optimizer) -> Iterator[object]:
        for group in optimizer.param_groups:
            yield from group["params"]


@functools.lru_cache(maxsize=1024)
def _is_compilers(file: str) -> bool:
    return any(path in file for path in COMPILER_PATHS)


def _optimizer_hook(event: Callable[[object], object]) -> Any:
    def hook(optimizer: object, *_call: object) -> None:
        event(optimizer)

    # A compiled optimizer step runs it as it stands.
    return torch._compile._disable_dynamo(hook)


def _watch_new_optimizers(autopilot: Autopilot) -> None:
    initialise = Optimizer.__init__

    @functools.wraps(initialise)
    def initialise_and_tell(self: Optimizer, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        autopilot.note_optimizer(self)

    Optimizer.__init__ = initialise_and_tell  # type: ignore[method-assign]


def _watch_loss_scaler(autopilot: Autopilot) -> None:
    scaler: Any = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler
    step = scaler.step

    @functools.wraps(step)
    def step_even_if_skipped(self: object, optimizer: object, *args: Any, **kwargs: Any) -> object:
        steps = autopilot.optimizer_steps
        result = step(self, optimizer, *args, **kwargs)
        if autopilot.optimizer_steps == steps:
            autopilot.before_optimizer(optimizer)
            autopilot.after_optimizer(optimizer)
        return result

    scaler.step = step_even_if_skipped
