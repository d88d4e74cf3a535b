"""Implements PassKit for PyTorch."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import torch

from tensortap._core.model_kit import ModelKit
from tensortap._core.pass_kit import After, Before, BeforeBackward, Loss, ModelCall, PassKit

# Every backward pass enters here, including Megatron's, which bypasses torch.autograd.backward.
_RUN_BACKWARD = vars(type(torch.autograd.Variable._execution_engine))["run_backward"]
_PARAMETERS = ("engine", "tensors", "grad_tensors", "keep_graph")
# These functions of torch.autograd take the user's gradients in these parameters.
_GRADIENT_PARAMETERS = {"backward": "grad_tensors", "grad": "grad_outputs"}


class TorchPassKit(PassKit):
    def __init__(self, models: ModelKit) -> None:
        self._models = models
        self.model_entries = (torch.nn.Module._wrapped_call_impl,)
        self.set_compiler = torch._C._dynamo.eval_frame.set_eval_frame

    def model_call(self, callee: torch.nn.Module) -> ModelCall:
        model: Any = self._models.unwrapped(callee)
        settings: dict[str, object] = {"autocast": _autocast(), "training": bool(model.training)}
        attention = getattr(getattr(model, "config", None), "_attn_implementation", None)
        if type(attention) is str:
            settings["attention"] = attention
        is_evaluation = self.gradients_are_off() and not (model.training and _is_in_function())
        return ModelCall(callee, is_evaluation, settings)

    def backward_listeners(
        self, before: BeforeBackward
    ) -> Sequence[tuple[Callable[..., object], Before]]:
        return [(_RUN_BACKWARD, functools.partial(self._before_backward, before))]

    def gradients_are_off(self) -> bool:
        return not torch.is_grad_enabled()

    def next_node_number(self) -> int:
        return torch._C._autograd._get_sequence_nr()

    def node_of(self, tensor: torch.Tensor) -> Any:
        # Asking a view for its node may create one, which would change the order of the nodes.
        return (tensor if tensor._base is None else tensor._base).grad_fn

    def _before_backward(
        self, before: BeforeBackward, args: list[Any], kwargs: dict[str, Any]
    ) -> After | None:
        if self._models.is_side_call():
            return None
        passed = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
        tensors, gradients = passed["tensors"], passed["grad_tensors"]
        losses = [
            Loss(tensor, gradient, _is_freed(tensor, gradient))
            for tensor, gradient in zip(tensors, _users_gradients(gradients), strict=False)
            if isinstance(tensor, torch.Tensor)
        ]
        return before(losses, bool(passed["keep_graph"]))


def _is_in_function() -> bool:
    """Return whether an autograd.Function has turned gradients off, as reentrant checkpoints do.

    Unlike no_grad(), a Function also turns forward-mode gradients off.
    """
    return not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()


def _autocast() -> dict[str, str]:
    """Return the dtype of each kind of device for which autocast is on."""
    backend = torch._C._get_privateuse1_backend_name()
    if hasattr(torch, "get_autocast_dtype"):
        kinds = ("cpu", "cuda", "xpu", backend)
        on = [kind for kind in kinds if torch.is_autocast_enabled(kind)]
        return {kind: str(torch.get_autocast_dtype(kind)) for kind in on}
    found = {}
    if torch.is_autocast_cpu_enabled():
        found["cpu"] = str(torch.get_autocast_cpu_dtype())
    if torch.is_autocast_enabled():
        found["cuda"] = str(torch.get_autocast_gpu_dtype())
    module: Any = vars(torch).get(backend)
    if getattr(module, "is_autocast_enabled", bool)():
        found[backend] = str(module.get_autocast_dtype())
    return found


def _users_gradients(gradients: Sequence[object]) -> Sequence[object]:
    """Put None in place of each gradient of 1 that torch made because the user passed none."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith(
        ("tensortap.", "torch.autograd.graph")
    ):
        frame = frame.f_back
    if frame is None or frame.f_globals is not vars(torch.autograd):
        return gradients
    # A frame's locals are read only here, in a function of torch's that is about to return.
    passed = frame.f_locals.get(_GRADIENT_PARAMETERS.get(frame.f_code.co_name, ""), gradients)
    if passed is None:
        return [None] * len(gradients)
    return passed if isinstance(passed, (list, tuple)) else gradients


def _is_freed(tensor: torch.Tensor, gradient: Any) -> bool:
    """Recognise the one uninitialised element that Megatron leaves of an output it has sent."""
    if gradient is None or tensor.is_nested or tensor.shape != (1,):
        return False
    return bool(gradient.shape[-1:] != (1,))
