"""Reads a parameter's weight, gradient and state from the optimizer that updates it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from tensortap._core.kits import Tensor
from tensortap._core.native_callbacks import Inspected
from tensortap.pytorch._isolation import unobserved
from tensortap.pytorch._optimizer_views import Place, state_of, zero3_start
from tensortap.pytorch._parts import as_part_of
from tensortap.pytorch._tensors import inspect


class TorchHolding:
    """Implements Holding. If `scale` is set, the optimizer will divide the gradient by it."""

    __slots__ = ("_is_whole", "_optimizer", "_place", "_scale", "parameter")

    def __init__(self, place: Place, optimizer: Any, scale: Tensor | float | None = None) -> None:
        self.parameter = place.parameter
        self._place, self._optimizer, self._scale = place, optimizer, scale
        self._is_whole = place.first is None and "partition_dim" not in vars(place.parameter)

    def weight(self) -> object:
        return self._part(self._place.held)

    def gradient(self) -> object:
        held = self._place.held
        # Transformer Engine's Adam takes a gradient whose dtype is not the weight's from here.
        gradient = vars(held).get("decoupled_grad")
        gradient = held.grad if gradient is None else gradient
        if gradient is None:
            return None
        part = self._part(gradient)
        return part if self._scale is None else _unscaled(part, self._scale)

    def state(self) -> Mapping[Any, object]:
        state = state_of(self._optimizer, self._place.held)
        if self._is_whole:
            return state
        shape = self._place.held.shape
        return {
            key: self._part(each)
            if isinstance(each, torch.Tensor) and each.shape == shape
            else each
            for key, each in state.items()
        }

    def _part(self, tensor: Tensor) -> object:
        if self._is_whole:
            return tensor
        if self._place.within is not None:
            with unobserved():
                tensor = tensor[self._place.within]
        return as_part_of(self.parameter, tensor, self._place.first)


class HoldingWithoutGradient(TorchHolding):
    """Stands for a parameter whose gradient the trainer cleared when it skipped the step."""

    __slots__ = ()

    def gradient(self) -> None:
        return None


def own_weight(parameter: Tensor) -> object:
    """Return this rank's part of a parameter of which no optimizer has a copy."""
    if getattr(parameter, "ds_tensor", None) is None:
        return as_part_of(parameter, parameter, None)
    first = zero3_start(parameter)
    with unobserved():
        return as_part_of(
            parameter, parameter.ds_tensor[: max(parameter.ds_numel - first, 0)], first
        )


def _unscaled(gradient: object, scale: Tensor | float) -> Inspected:
    """Divide a copy, since a fused kernel need not write back what it unscales."""
    found = inspect(gradient)
    if isinstance(source := found.source, torch.Tensor):
        with unobserved():
            if isinstance(scale, torch.Tensor):
                scale = scale.to(source.device, non_blocking=not source.is_cpu).reshape(())
            wide = source.to(torch.promote_types(source.dtype, torch.float32))
            found = found._replace(source=(wide / scale).to(source.dtype))
    return Inspected(found)
