"""Implements TrainingKit for MindSpore's PyNative mode."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from mindspore import communication
from mindspore.communication import comm_func

from tensortap._core.kits import OptimizerView, Tensor, TrainingKit, Undo
from tensortap._errors import UsageError
from tensortap.mindspore import _backward, _cells, _wrappers
from tensortap.mindspore._internals import native
from tensortap.mindspore._optimizer_views import MindSporeView
from tensortap.mindspore.graph import _mode


class MindSporeTrainingKit(TrainingKit):
    def __init__(self, passes: _backward.BackwardPasses) -> None:
        self._passes = passes

    def as_hook(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def named_parameters(self, model: Any) -> Iterator[tuple[str, Tensor]]:
        return ((name, each) for name, each in model.parameters_and_names() if each.requires_grad)

    def around_steps(
        self,
        optimizer: Any,
        before: Callable[[OptimizerView], None],
        after: Callable[[OptimizerView, object], None],
    ) -> None:
        if not isinstance(optimizer, _wrappers.OPTIMIZER_TYPES):
            raise UsageError(
                f"The optimizer has the type {type(optimizer).__name__}. Pass one of MindSpore's."
            )
        if _mode.is_graph_mode():
            raise UsageError(_mode.NEEDS_PYNATIVE)

        def begin(_cell: object, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
            before(MindSporeView(optimizer, next(iter((*args, *kwargs.values())), ())))

        def end(_cell: object, _args: object, result: object) -> None:
            after(MindSporeView(optimizer), result)

        _cells.hook_around_body(optimizer, begin, end)

    def view_of(self, optimizer: Any) -> OptimizerView:
        return MindSporeView(optimizer)

    def before_each_update(
        self, subject: Any, sample: Callable[[list[tuple[str, Tensor]]], None]
    ) -> list[str]:
        def sample_from(view: OptimizerView) -> None:
            gradients = ((each.name, view.gradient(each)) for each in subject.parameters)
            sample([(name, gradient) for name, gradient in gradients if gradient is not None])

        self.around_steps(subject, sample_from, lambda _view, _result: None)
        return [each.name for each in subject.parameters]

    def watch_weight_gradients(
        self, model: Any, hooks: Sequence[tuple[Tensor, Callable[[Callable[[], Tensor]], None]]]
    ) -> list[Undo]:
        def pass_on(hook: Callable[[Callable[[], Tensor]], None], gradient: Tensor) -> None:
            hook(lambda: gradient)

        return [
            self._passes.watch_leaf(parameter, functools.partial(pass_on, hook)).remove
            for parameter, hook in hooks
        ]

    def is_duplicate(self, parameter: Tensor, tp_group: Any, dp_group: Any) -> bool:
        is_split = getattr(parameter, "tensor_model_parallel", False)
        groups = (dp_group, None if is_split else tp_group)
        return any(isinstance(group, str) and communication.get_rank(group) for group in groups)

    def edge_of(self, tensor: Tensor) -> Hashable | None:
        node = tensor._grad_node
        return None if node is None else self.edge_to(node, tensor._output_index)

    def edge_to(self, node: Any, slot: int) -> Hashable:
        return _backward.node_key(node), slot

    def work_types(self) -> Sequence[type]:
        return [comm_func.CommHandle, native.CommHandle]
