"""Implements UpdateKit for PyTorch."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType
from typing import Any

import torch
from torch.nn import UninitializedParameter
from torch.optim.optimizer import Optimizer

from tensortap._core.classes import with_subclasses
from tensortap._core.frames import OUR_FOLDER
from tensortap._core.kits import Tensor
from tensortap._core.update_kit import After, Before, Members, UpdateKit, UpdateListener, argument
from tensortap.pytorch._holdings import own_weight
from tensortap.pytorch._isolation import unobserved
from tensortap.pytorch._model_kit import wrapped_name
from tensortap.pytorch._optimizer_steps import OptimizerSteps
from tensortap.pytorch._optimizer_views import trainers_types, view_of, whole_gradient
from tensortap.pytorch._optimizers import HOOKS_CODE, loss_scaler_type
from tensortap.pytorch._parts import as_part_of

# Each of these takes the parameters, max_norm and norm_type, and returns the norm.
_CLIPPERS = (
    ("torch.nn.utils.clip_grad", "clip_grad_norm_"),
    ("torch.distributed.fsdp", "FullyShardedDataParallel.clip_grad_norm_"),
    ("deepspeed.runtime.utils", "clip_grad_norm_"),
)
_CLIPPER_GIVEN_NORM = ("torch.nn.utils.clip_grad", "_clip_grads_with_norm_")


class TorchUpdateKit(UpdateKit):
    def __init__(self) -> None:
        self._steps = OptimizerSteps()
        self._is_clipping = False

    def watched_calls(
        self, listener: UpdateListener
    ) -> Iterator[tuple[Callable[..., object], Before]]:
        steps = self._steps
        for step in _steps_of(Optimizer):
            yield step, functools.partial(steps.before_optimizer, listener, step)
        for step in _steps_of(*trainers_types()):
            yield step, functools.partial(steps.before_trainer, listener)
        for step in _steps_of(loss_scaler_type()):
            yield step, functools.partial(steps.before_scaler, listener)
        for clip in filter(None, (_imported(*each) for each in _CLIPPERS)):
            yield clip, functools.partial(self._before_clipping, listener)
        if clip_by_norm := _imported(*_CLIPPER_GIVEN_NORM):
            yield clip_by_norm, functools.partial(self._before_clipping_by_norm, listener)
        for clear in (torch.nn.Module.zero_grad, Optimizer.zero_grad):
            if isinstance(clear, FunctionType):
                yield clear, lambda _args, _kwargs: listener.before_clearing_gradients()

    def optimizer_types(self) -> Sequence[type]:
        return (Optimizer, *trainers_types())

    def trained_by(self, optimizer: Any) -> Iterable[Tensor]:
        if isinstance(optimizer, trainers_types()):
            return view_of(optimizer).trained()
        return (each for group in optimizer.param_groups for each in group["params"])

    def members_of(self, module: Any) -> Members:
        children = module._modules.items()
        if children and (wrapped := wrapped_name(module)) is not None:
            children = [("" if name == wrapped else name, each) for name, each in children]
        return Members(module._parameters.items(), module._buffers.items(), children)

    def weight_of(self, parameter: Tensor) -> object:
        return own_weight(parameter)

    def gradient_of(self, parameter: Tensor) -> object:
        gradient = whole_gradient(parameter) if parameter.is_leaf else None
        return None if gradient is None else as_part_of(parameter, gradient, None)

    def is_trainable(self, parameter: Tensor) -> bool:
        return parameter.requires_grad and not isinstance(parameter, UninitializedParameter)

    def count_writes(self, parameter: Tensor) -> int | None:
        return None if parameter.is_inference() else parameter._version

    def number_in(self, tensor: Tensor) -> float | None:
        if type(tensor) is not torch.Tensor or not tensor.is_cpu or tensor.numel() != 1:
            return None
        with unobserved():
            return tensor.item()

    def _before_clipping(
        self, listener: UpdateListener, args: list[Any], kwargs: dict[str, Any]
    ) -> After | None:
        if self._is_clipping:
            return None
        max_norm = argument(args, kwargs, 1, "max_norm")
        norm_type = float(argument(args, kwargs, 2, "norm_type", 2))
        self._is_clipping = True

        def after(returned: bool, norm: object) -> None:
            self._is_clipping = False
            if returned:
                listener.note_clipping(norm, max_norm, norm_type)

        return after

    def _before_clipping_by_norm(
        self, listener: UpdateListener, args: list[Any], kwargs: dict[str, Any]
    ) -> None:
        if not self._is_clipping:
            max_norm = argument(args, kwargs, 1, "max_norm")
            listener.note_clipping(argument(args, kwargs, 2, "total_norm"), max_norm, None)


def _steps_of(*bases: type) -> set[FunctionType]:
    layers = (_layer_to_watch(getattr(kind, "step", None)) for kind in with_subclasses(*bases))
    return set(filter(None, layers))


def _layer_to_watch(step: Any) -> FunctionType | None:
    """Return the outermost of a decorated step's functions that runs inside the step's hooks.

    The user's hooks may change the gradients, and under `tensortap run` ours begin and end the
    step. A function further inside would not do, because a compiler inlines it.
    """
    watched = None
    while step is not None:
        if isinstance(step, FunctionType):
            code = step.__code__
            runs_hooks = code is HOOKS_CODE or code.co_filename.startswith(OUR_FOLDER)
            watched = None if runs_hooks else watched or step
        step = getattr(step, "__wrapped__", None)
    return watched


def _imported(module: str, path: str) -> FunctionType | None:
    found: Any = sys.modules.get(module)
    for name in path.split("."):
        found = getattr(found, name, None)
    return found if isinstance(found, FunctionType) else None
