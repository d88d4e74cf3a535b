"""Implements UpdateKit for MindSpore. An optimizer inside a compiled graph is not seen."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType
from typing import Any

from mindspore import amp, float32, nn, ops

from tensortap._core.classes import with_subclasses
from tensortap._core.kits import Tensor
from tensortap._core.update_kit import (
    After,
    Before,
    Members,
    Update,
    UpdateKit,
    UpdateListener,
    argument,
)
from tensortap.mindspore import _optimizer_views, _wrappers
from tensortap.mindspore._backward import unobserved
from tensortap.mindspore._internals import native


class MindSporeUpdateKit(UpdateKit):
    def __init__(self) -> None:
        self._is_updating = False
        self._has_updated = False
        self._loss_scale: Tensor | None = None  # The next update's gradients had this scale.

    def watched_calls(
        self, listener: UpdateListener
    ) -> Iterator[tuple[Callable[..., object], Before]]:
        for construct in _methods("construct", *_wrappers.OPTIMIZER_TYPES):
            yield construct, functools.partial(self._before_optimizer, listener)
        for construct in _methods("construct", nn.TrainOneStepWithLossScaleCell):
            yield construct, functools.partial(self._before_scaled_step, listener)
        for unscale in _methods("unscale", amp.LossScaler):
            yield unscale, self._before_unscaling
        yield ops.clip_by_norm, functools.partial(_before_clipping, listener)
        yield ops.clip_by_global_norm, functools.partial(_before_global_clipping, listener)

    def optimizer_types(self) -> Sequence[type]:
        return _wrappers.OPTIMIZER_TYPES

    def trained_by(self, optimizer: Any) -> Iterable[Tensor]:
        return optimizer.parameters  # type: ignore[no-any-return]

    def members_of(self, module: Any) -> Members:
        if _wrappers.is_wrapper(module):
            return Members((), (), [("", _wrappers.model_in(module))])
        # Batch norm keeps its running statistics in parameters that need no gradient.
        own = [(name, each) for name, each in module._params.items() if each is not None]
        trained = [(name, each) for name, each in own if each.requires_grad]
        others = [(name, each) for name, each in own if not each.requires_grad]
        children = _wrappers.children_of(module).items()
        return Members(
            trained,
            [*others, *vars(module).get("_buffers", {}).items()],
            [each for each in children if not isinstance(each[1], _wrappers.OPTIMIZER_TYPES)],
        )

    def is_trainable(self, parameter: Tensor) -> bool:
        return parameter.requires_grad and parameter.init is None

    def number_in(self, tensor: Tensor) -> float | None:
        if tensor.size != 1 or not tensor.device.startswith("CPU"):
            return None
        with unobserved():
            return tensor.item()  # type: ignore[no-any-return]

    def _before_optimizer(
        self, listener: UpdateListener, args: list[Any], kwargs: dict[str, Any]
    ) -> After | None:
        if self._is_updating or not isinstance(args[0], _wrappers.OPTIMIZER_TYPES):
            return None
        self._has_updated = True
        loss_scale, self._loss_scale = self._loss_scale, None
        gradients = next(iter((*args[1:], *kwargs.values())), ())
        update = _begin_update(listener, args[0], gradients, loss_scale)
        self._is_updating = True

        def after(returned: bool, _result: object) -> None:
            self._is_updating = False
            update.end(returned)

        return after

    def _before_scaled_step(
        self, listener: UpdateListener, args: list[Any], _kwargs: dict[str, Any]
    ) -> After:
        cell = args[0]
        # The cell changes its scale before it calls the optimizer.
        with unobserved():
            self._loss_scale = cell.scale_sense * 1
        self._has_updated = False

        def after(returned: bool, _result: object) -> None:
            loss_scale, self._loss_scale = self._loss_scale, None
            if returned and not self._has_updated:
                self._has_updated = True
                update = _begin_update(listener, cell.optimizer, (), loss_scale)
                update.skipped = True
                update.end(returned=True)

        return after

    def _before_unscaling(self, args: list[Any], _kwargs: dict[str, Any]) -> None:
        if (scale := getattr(args[0], "scale_value", None)) is not None:
            with unobserved():
                self._loss_scale = scale * 1


def _methods(name: str, *bases: type) -> set[FunctionType]:
    found = (getattr(kind, name) for kind in with_subclasses(*bases))
    return {each for each in found if isinstance(each, FunctionType)} - {nn.Cell.construct}


def _begin_update(
    listener: UpdateListener, optimizer: Any, gradients: Sequence[Tensor], loss_scale: object
) -> Update:
    view = _optimizer_views.MindSporeView(optimizer, gradients)
    loss_scale = view.own_loss_scale if loss_scale is None else loss_scale
    update = listener.begin_update(optimizer, type(optimizer).__name__, view.groups(), loss_scale)
    update.before_writing(view.holdings())
    return update


def _before_clipping(listener: UpdateListener, args: list[Any], kwargs: dict[str, Any]) -> None:
    norm_type = float(argument(args, kwargs, 2, "norm_type", 2))
    norm = _norm_of(argument(args, kwargs, 0, "x"), norm_type)
    listener.note_clipping(norm, argument(args, kwargs, 1, "max_norm"), norm_type)


def _before_global_clipping(
    listener: UpdateListener, args: list[Any], kwargs: dict[str, Any]
) -> None:
    norm = _norm_of(argument(args, kwargs, 0, "x"), 2)
    listener.note_clipping(norm, argument(args, kwargs, 1, "clip_norm", 1.0), 2.0)


def _norm_of(gradients: Any, norm_type: float) -> Tensor:
    """Compute the norm again, since MindSpore's clipping doesn't return it."""
    tensors = [gradients] if isinstance(gradients, native.TensorPy) else gradients
    with unobserved():
        sizes = (each.astype(float32).abs() for each in tensors)
        if math.isinf(norm_type):
            return ops.stack([each.max() for each in sizes]).max()
        return ops.stack([(each**norm_type).sum() for each in sizes]).sum() ** (1 / norm_type)
