"""Reports each new optimizer, and each optimizer step that is taken or that a loss scaler skips."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from tensortap._control.loop import LoopListener


def watch_optimizers(listener: LoopListener) -> None:
    before, after = _as_hook(listener.before_optimizer), _as_hook(listener.after_optimizer)
    register_optimizer_step_pre_hook(before)
    register_optimizer_step_post_hook(after)
    is_old = torch.__version__.startswith(("2.1.", "2.2."))
    restorer = _HookRestorer(before, after) if is_old else None
    initialise = Optimizer.__init__

    @functools.wraps(initialise)
    def initialise_and_tell(self: Optimizer, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        listener.note_optimizer(self)
        if restorer is not None:
            restorer.add(type(self))

    Optimizer.__init__ = initialise_and_tell  # type: ignore[method-assign]
    _watch_loss_scalers(listener)


def _as_hook(event: Callable[[object], object]) -> Any:
    def hook(optimizer: object, *_call: object) -> None:
        event(optimizer)

    # A compiled optimizer step must run the hook without compiling it.
    return torch._compile._disable_dynamo(hook)


class _HookRestorer:
    """Restores the step hooks that torch 2.1 and 2.2 remove when anything is first compiled."""

    def __init__(self, before: Callable[[object], None], after: Callable[[object], None]) -> None:
        self._before, self._after = before, after
        self._classes: set[type] = set()
        # These code objects run our hooks.
        self._hooked = {Optimizer.profile_hook_step(print).__code__}

    def add(self, kind: type) -> None:
        compiler: Any = sys.modules.get("torch._dynamo.eval_frame")
        if not self._classes and compiler is not None:
            strip = compiler.TorchPatcher.patch

            def strip_and_restore() -> None:
                strip()
                self._restore()

            compiler.TorchPatcher.patch = staticmethod(strip_and_restore)
        self._classes.add(kind)
        self._restore()

    def _restore(self) -> None:
        for kind in list(self._classes):
            self._restore_in(kind)

    def _restore_in(self, kind: Any) -> None:
        step = layer = kind.step
        while layer is not None:
            if getattr(layer, "__code__", None) in self._hooked:
                return
            layer = getattr(layer, "__wrapped__", None)
        before, after = self._before, self._after

        @functools.wraps(step)
        def step_and_tell(optimizer: object, *args: Any, **kwargs: Any) -> object:
            before(optimizer)
            result = step(optimizer, *args, **kwargs)
            after(optimizer)
            return result

        kind.step = step_and_tell
        self._hooked.add(kind.step.__code__)


def _watch_loss_scalers(listener: LoopListener) -> None:
    """Report the steps that a loss scaler skips.

    Subclasses are watched too, since some, such as torch_npu's, never call torch's `step`.
    """
    base: Any = torch.cuda.amp.GradScaler.__mro__[-2]

    def watch(kind: Any) -> None:
        if "step" in vars(kind):
            kind.step = _telling_of_skipped_steps(vars(kind)["step"], listener)

    kinds, unvisited = set(), [base]
    while unvisited:
        kinds.add(kind := unvisited.pop())
        unvisited += kind.__subclasses__()
    for kind in kinds:
        watch(kind)

    def watch_subclass(kind: Any, /, **keywords: object) -> None:
        super(base, kind).__init_subclass__(**keywords)
        watch(kind)

    base.__init_subclass__ = classmethod(watch_subclass)


def _telling_of_skipped_steps(step: Callable[..., object], listener: LoopListener) -> Any:
    @functools.wraps(step)
    def step_even_if_skipped(self: object, optimizer: object, *args: Any, **kwargs: Any) -> object:
        steps = listener.optimizer_steps
        result = step(self, optimizer, *args, **kwargs)
        if listener.optimizer_steps == steps:
            listener.before_optimizer(optimizer)
            listener.after_optimizer(optimizer)
        return result

    return step_even_if_skipped
