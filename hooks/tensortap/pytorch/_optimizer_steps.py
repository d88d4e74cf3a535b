"""Turns the nested `step` calls of scalers, trainers, wrappers and optimizers into updates.

Gradients are read where the innermost optimizer's step begins. Only there have they been reduced,
unscaled and clipped, whatever did that.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any

from torch.optim.optimizer import Optimizer

from tensortap._core.kits import Tensor
from tensortap._core.update_kit import After, Update, UpdateListener, argument
from tensortap.pytorch._holdings import HoldingWithoutGradient, TorchHolding
from tensortap.pytorch._optimizer_views import (
    Place,
    group_of,
    inner_optimizers,
    innermost,
    state_of,
    view_of,
)
from tensortap.pytorch._training_kit import TorchTrainingKit, followed_once_by


@dataclasses.dataclass
class _ScalerCall:
    scale: Tensor
    has_stepped: bool = False


@dataclasses.dataclass
class _TrainerCall:
    update: Update
    unwritten: dict[int, list[Place]]  # The keys are the ids of the held tensors.


class _Running(threading.local):
    """Holds the calls that are running on a thread."""

    def __init__(self) -> None:
        self.scaler: _ScalerCall | None = None
        self.trainer: _TrainerCall | None = None
        # Each optimizer has the ids of the tensors whose updates its call records.
        self.optimizers: list[tuple[object, set[int]]] = []


class OptimizerSteps:
    """Each method runs before a call, and returns what must run after it."""

    def __init__(self) -> None:
        self._running = _Running()

    def before_scaler(
        self, listener: UpdateListener, args: list[Any], kwargs: dict[str, Any]
    ) -> After | None:
        running, optimizer = self._running, argument(args, kwargs, 1, "optimizer")
        if running.scaler is not None or not args[0].is_enabled():
            return None
        call = running.scaler = _ScalerCall(args[0]._scale)

        def after(returned: bool, _result: object) -> None:
            running.scaler = None
            if not returned or call.has_stepped or not isinstance(optimizer, Optimizer):
                return
            if running.trainer is not None:
                running.trainer.update.skipped = True
                return
            update = _begin_update(listener, optimizer, call.scale, None)
            update.skipped = True
            update.end(returned=True)

        return after

    def before_trainer(
        self, listener: UpdateListener, args: list[Any], _kwargs: dict[str, Any]
    ) -> After | None:
        running, trainer = self._running, args[0]
        loss_scale = self._note_step()
        if running.trainer is not None:
            return None
        view = view_of(trainer)
        unwritten: dict[int, list[Place]] = {}
        for place in view.places():
            unwritten.setdefault(id(place.held), []).append(place)
        inners = inner_optimizers(trainer)
        loss_scale = view.loss_scale() if loss_scale is None else loss_scale
        update = listener.begin_update(trainer, type(inners[0]).__name__, view.groups(), loss_scale)
        running.trainer = _TrainerCall(update, unwritten)

        def record_outcome(result: object) -> None:
            left = [place for places in unwritten.values() for place in places]
            update.skipped = update.skipped or view.overflow(result)
            if update.skipped:
                kind = TorchHolding if view.keeps_unused_gradients else HoldingWithoutGradient
                update.before_writing(kind(place, _holder_of(place, inners)) for place in left)
                return
            if (clipping := view.clipping(result)) is not None:
                listener.note_clipping(*clipping, float(getattr(trainer, "norm_type", 2)))
            if left:
                listener.note_missing(
                    f"{type(trainer).__name__} updated {len(left)} parameters without calling an "
                    "optimizer's step(), so state.json lacks them."
                )

        def after(returned: bool, result: object) -> None:
            running.trainer = None
            try:
                if returned:
                    record_outcome(result)
            finally:
                update.end(returned)

        return after

    def before_optimizer(
        self,
        listener: UpdateListener,
        step: Callable[..., object],
        args: list[Any],
        kwargs: dict[str, Any],
    ) -> After | None:
        running, optimizer = self._running, next(iter(args), None)
        if not isinstance(optimizer, Optimizer):
            return None
        loss_scale = self._note_step()
        gradient_scale = kwargs.get("grad_scale", getattr(optimizer, "grad_scale", None))
        if running.trainer is not None:
            return _before_inner_step(running.trainer, optimizer, gradient_scale)
        own = _held_by(optimizer)
        if any(each is optimizer or own <= recorded for each, recorded in running.optimizers):
            return None

        updates: list[Update] = []

        def begin() -> None:
            updates.append(_begin_update(listener, optimizer, loss_scale, gradient_scale))

        # A wrapper may not pass the step on, as accelerate's doesn't until the last micro-batch.
        is_wrapper = self._only_wraps(optimizer, own)
        if not is_wrapper and not _begin_after_closure(listener, begin, step, args, kwargs):
            begin()
        running.optimizers.append((optimizer, set() if is_wrapper else own))

        def after(returned: bool, _result: object) -> None:
            running.optimizers.pop()
            if updates:
                updates[0].end(returned)
            elif returned and not is_wrapper:
                listener.note_missing(
                    f"{type(optimizer).__name__} did not call its closure, so state.json lacks "
                    "that step."
                )

        return after

    def _note_step(self) -> Tensor | None:
        """Tell the running scaler, if any, that it has not skipped the step. Return its scale."""
        if (scaler := self._running.scaler) is None:
            return None
        scaler.has_stepped = True
        return scaler.scale

    def _only_wraps(self, optimizer: Optimizer, own: set[int]) -> bool:
        """Return whether the optimizers that this one holds have all its parameters."""
        members = (
            each
            for member in vars(optimizer).values()
            for each in (member if type(member) in {list, tuple} else [member])
        )
        around = {id(optimizer), *(id(each) for each, _ in self._running.optimizers)}
        inners = [
            each for each in members if isinstance(each, Optimizer) and id(each) not in around
        ]
        return not own.difference(*map(_held_by, inners))


def _held_by(optimizer: Optimizer) -> set[int]:
    groups = getattr(optimizer, "param_groups", ())
    return {id(each) for group in groups for each in group["params"]}


def _holder_of(place: Place, optimizers: list[Any]) -> Any:
    return next((each for each in optimizers if state_of(each, place.held)), optimizers[0])


def _begin_update(
    listener: UpdateListener, optimizer: Optimizer, loss_scale: object, gradient_scale: Any
) -> Update:
    # ZeroRedundancyOptimizer has all the parameters, and its inner optimizer has this rank's state.
    inner = innermost(optimizer)
    groups = [group_of(group, group["params"]) for group in optimizer.param_groups]
    update = listener.begin_update(optimizer, type(inner).__name__, groups, loss_scale)
    # A scaler leaves it to a fused optimizer's kernel to skip the step.
    update.skipped = getattr(optimizer, "found_inf", False)
    update.before_writing(
        TorchHolding(Place(each, each), inner, gradient_scale)
        for group in groups
        for each in group.parameters
    )
    return update


def _before_inner_step(
    call: _TrainerCall, optimizer: Optimizer, gradient_scale: Any
) -> After | None:
    """DeepSpeed steps the inner optimizer once for each group, and then frees that gradient."""
    held = (each for group in optimizer.param_groups for each in group["params"])
    places = [place for each in held for place in call.unwritten.pop(id(each), ())]
    if not places:
        return None
    call.update.skipped = getattr(optimizer, "found_inf", call.update.skipped)
    call.update.before_writing(TorchHolding(place, optimizer, gradient_scale) for place in places)
    return lambda returned, _result: call.update.after_writing() if returned else None


def _begin_after_closure(
    listener: UpdateListener,
    begin: Callable[[], None],
    step: Callable[..., object],
    args: list[Any],
    kwargs: dict[str, Any],
) -> bool:
    """If the step has a closure, make its first call end with `begin`, and return True."""
    is_positional = len(args) > 1 and _takes_closure_first(step)
    holder: Any = args if is_positional else kwargs
    key = 1 if is_positional else "closure"
    closure = args[1] if is_positional else kwargs.get("closure")
    if not callable(closure):
        return False
    action = TorchTrainingKit().as_hook(functools.partial(listener.run_as_ours, begin))
    holder[key] = followed_once_by(closure, action)
    return True


@functools.cache
def _takes_closure_first(step: Callable[..., object]) -> bool:
    return list(inspect.signature(step).parameters)[1:2] == ["closure"]
