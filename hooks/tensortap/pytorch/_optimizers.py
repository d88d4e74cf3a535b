"""Reports each new optimizer, and each optimizer step that is taken or that a loss scaler skips."""

from __future__ import annotations

import functools
import sys
import traceback
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from tensortap._control.loop import LoopListener
from tensortap._core.classes import with_subclasses
from tensortap.pytorch._optimizer_views import inner_optimizers, trainers_types

# torch wraps each optimizer's step in a function with this code, which runs the step's hooks.
HOOKS_CODE = Optimizer.profile_hook_step(print).__code__


def loss_scaler_type() -> Any:
    return torch.cuda.amp.GradScaler.__mro__[-2]


class OptimizerWatch:
    def __init__(self, listener: LoopListener) -> None:
        self._listener = listener
        self._trainers: set[type] = set()
        self._is_in_trainer = False
        before, after = _as_hook(self._before), _as_hook(self._after)
        register_optimizer_step_pre_hook(before)
        register_optimizer_step_post_hook(after)
        is_old = torch.__version__.startswith(("2.1.", "2.2."))
        restorer = _HookRestorer(before, after) if is_old else None
        initialise = Optimizer.__init__

        @functools.wraps(initialise)
        def initialise_and_tell(optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
            initialise(optimizer, *args, **kwargs)
            listener.note_optimizer(optimizer)
            self.watch_new_trainers()
            if restorer is not None:
                restorer.add(type(optimizer))

        Optimizer.__init__ = initialise_and_tell  # type: ignore[method-assign,assignment]
        self._watch_loss_scalers()

    def watch_new_trainers(self) -> None:
        """Report a step of DeepSpeed or Megatron as one step of each of its inner optimizers.

        A trainer steps an inner optimizer once for each group, or not at all after an overflow.
        """
        for kind in with_subclasses(*trainers_types()):
            if kind not in self._trainers and isinstance(vars(kind).get("step"), FunctionType):
                self._trainers.add(kind)
                kind.step = self._as_one_step(kind.step)

    def _before(self, optimizer: object) -> None:
        if not self._is_in_trainer and not _is_setting_up():
            self._listener.before_optimizer(optimizer)

    def _after(self, optimizer: object) -> None:
        if not self._is_in_trainer and not _is_setting_up():
            self._listener.after_optimizer(optimizer)

    def _as_one_step(self, step: Callable[..., object]) -> Any:
        @functools.wraps(step)
        def step_and_tell(trainer: object, *args: Any, **kwargs: Any) -> object:
            inners = inner_optimizers(trainer)
            for each in inners:
                self._before(each)
            was_in_trainer, self._is_in_trainer = self._is_in_trainer, True
            try:
                result = step(trainer, *args, **kwargs)
            finally:
                self._is_in_trainer = was_in_trainer
            for each in inners:
                self._after(each)
            return result

        return step_and_tell

    def _watch_loss_scalers(self) -> None:
        """Report the steps that a loss scaler skips.

        Subclasses are watched too, since some, such as torch_npu's, never call torch's `step`.
        """
        base = loss_scaler_type()

        def watch(kind: Any) -> None:
            if "step" in vars(kind):
                kind.step = self._telling_of_skipped_steps(vars(kind)["step"])

        for kind in with_subclasses(base):
            watch(kind)

        def watch_subclass(kind: Any, /, **keywords: object) -> None:
            super(base, kind).__init_subclass__(**keywords)
            watch(kind)

        base.__init_subclass__ = classmethod(watch_subclass)

    def _telling_of_skipped_steps(self, step: Callable[..., object]) -> Any:
        @functools.wraps(step)
        def step_even_if_skipped(
            scaler: object, optimizer: object, *args: Any, **kwargs: Any
        ) -> object:
            steps = self._listener.optimizer_steps
            result = step(scaler, optimizer, *args, **kwargs)
            if self._listener.optimizer_steps == steps:
                self._before(optimizer)
                self._after(optimizer)
            return result

        return step_even_if_skipped


def _is_setting_up() -> bool:
    """Return whether DeepSpeed is taking a step with zero gradients, to allocate the state."""
    frames = traceback.walk_stack(sys._getframe()) if "deepspeed" in sys.modules else ()
    return any(frame.f_code.co_name == "initialize_optimizer_states" for frame, _ in frames)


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
        self._hooked = {HOOKS_CODE}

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
