"""Implements PassKit for MindSpore."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from mindspore import nn

from tensortap._core.graph_nodes import tensors_in
from tensortap._core.pass_kit import After, Before, BeforeBackward, Loss, ModelCall, PassKit
from tensortap.mindspore import _wrappers
from tensortap.mindspore._backward import BackwardPasses
from tensortap.mindspore._internals import executor, native
from tensortap.mindspore._model_kit import ENTRIES, parts_of
from tensortap.mindspore.graph import _mode


class MindSporePassKit(PassKit):
    model_entries = ENTRIES

    def __init__(self, passes: BackwardPasses) -> None:
        self._passes = passes

    def is_optimizer(self, callee: object) -> bool:
        return isinstance(callee, _wrappers.OPTIMIZER_TYPES)

    def optimizer_compiled_into(self, callee: object) -> object | None:
        if not _is_compiled(callee):
            return None
        return callee if self.is_optimizer(callee) else parts_of(callee)[0]

    def model_call(self, callee: Any) -> ModelCall | None:
        is_cell, is_compiled = isinstance(callee, nn.Cell), _is_compiled(callee)
        optimizer, model = parts_of(callee)
        if model is None or (model is not callee and not is_compiled):
            return None
        training = bool(model.training)  # type: ignore[attr-defined]
        has_gradients = executor.requires_grad() or (is_cell and callee.requires_grad)
        # Compiled code may take gradients inside, where we can't see that.
        may_hide_gradients = is_compiled and (optimizer is not None or training)
        level = getattr(model, "_amp_level", "O0")
        return ModelCall(
            model,
            is_evaluation=self.gradients_are_off() or not (has_gradients or may_hide_gradients),
            settings={"autocast": {} if level == "O0" else {"level": level}, "training": training},
            name=None if model is callee else (type(callee) if is_cell else callee.fn).__name__,
            returns_loss=isinstance(callee, nn.TrainOneStepCell),
            may_hide_backward=may_hide_gradients and optimizer is None and not has_gradients,
        )

    def backward_listeners(
        self, before: BeforeBackward
    ) -> Sequence[tuple[Callable[..., object], Before]]:
        watch, methods = _BackwardWatch(self._passes, before), vars(type(executor))
        return [
            (methods["end_graph"].__func__, watch.keep_result),
            (methods["grad"].__func__, watch.report),
        ]

    def gradients_are_off(self) -> bool:
        return not executor.enable_grad()


def _is_compiled(callee: Any) -> bool:
    return (
        not isinstance(callee, nn.Cell)
        or _mode.is_graph_mode()
        or getattr(callee.construct, "__wrapped_by_jit__", False)
    )


class _BackwardWatch:
    """Pairs each backward pass with the result of the function that is being differentiated."""

    def __init__(self, passes: BackwardPasses, before: BeforeBackward) -> None:
        self._passes = passes
        self._before = before
        self._result: object = None

    def keep_result(self, args: list[Any], _kwargs: dict[str, Any]) -> None:
        if self._passes.depth == 0:
            _executor, _function, self._result, *_inputs = args

    def report(self, args: list[Any], _kwargs: dict[str, Any]) -> After | None:
        if self._passes.depth > 1:
            return None
        result, self._result = self._result, None
        operation = args[1]
        if getattr(operation, "has_aux", False) and isinstance(result, tuple):
            result = result[0]
        values = list(tensors_in(result, native.TensorPy))
        gradients = list(tensors_in(args[-1], native.TensorPy)) if operation.sens_param else []
        gradients += [None] * len(values)
        return self._before([Loss(*pair) for pair in zip(values, gradients, strict=False)], False)
