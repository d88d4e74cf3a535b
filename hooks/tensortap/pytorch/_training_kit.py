"""Implements TrainingKit for PyTorch."""

from __future__ import annotations

import functools
import types
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.hooks import unserializable_hook
from torch.utils.weak import WeakIdKeyDictionary

from tensortap._checks.names import uncompiled
from tensortap._core.kits import OptimizerView, Tensor, TrainingKit, Undo
from tensortap._errors import UsageError
from tensortap.pytorch import _uncopied_hooks
from tensortap.pytorch._optimizer_views import view_of, whole_gradient
from tensortap.pytorch._tensors import is_dtensor

_Hook = Callable[[Callable[[], Tensor]], None]
# A parameter with one of these attributes has an optimizer that updates a copy of it.
_SIGNS_OF_COPIES = ("main_grad", "_hp_mapping", "ds_id")


class TorchTrainingKit(TrainingKit):
    def as_hook(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def hook(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        return torch._compile._disable_dynamo(hook)  # type: ignore[no-any-return,unused-ignore]

    def named_parameters(self, model: Any) -> Iterator[tuple[str, Tensor]]:
        return ((name, each) for name, each in _parameters(model) if each.requires_grad)

    def around_steps(
        self,
        optimizer: Any,
        before: Callable[[OptimizerView], None],
        after: Callable[[OptimizerView, object], None],
    ) -> None:
        if not callable(getattr(optimizer, "step", None)):
            raise UsageError(f"The optimizer is {optimizer!r}. Pass one that has a step().")
        optimizer = _that_updates(optimizer)
        step = optimizer.step
        view = functools.partial(view_of, optimizer)
        begin = self.as_hook(lambda: before(view()))
        end = self.as_hook(lambda result: after(view(), result))

        @functools.wraps(getattr(step, "__func__", step))
        def step_under_watch(_self: object, *args: Any, **kwargs: Any) -> Any:
            if callable(kwargs.get("closure")):
                kwargs["closure"] = followed_once_by(kwargs["closure"], begin)
            elif args and callable(args[0]):
                args = (followed_once_by(args[0], begin), *args[1:])
            else:
                begin()
            result = step(*args, **kwargs)
            end(result)
            return result

        # Learning-rate schedulers expect `step` to be a bound method.
        optimizer.step = types.MethodType(step_under_watch, optimizer)

    def view_of(self, optimizer: Any) -> OptimizerView:
        return view_of(_that_updates(optimizer))

    def before_each_update(
        self, subject: Any, sample: Callable[[list[tuple[str, Tensor]]], None]
    ) -> list[str]:
        if not isinstance(subject, torch.nn.Module):
            raise UsageError(f"monitor() was given a {type(subject).__name__}. Pass the model.")
        chosen: list[weakref.ref[Any]] = []

        def sample_now() -> None:
            gradients = ((name, whole_gradient(each)) for name, each in _parameters(subject))
            sample([(name, gradient) for name, gradient in gradients if gradient is not None])

        def before_step(optimizer: Any, args: Any, kwargs: Any) -> Any:
            # Only one optimizer counts the steps: the first that trains this model.
            if (not chosen or chosen[0]() is None) and _trains(optimizer, subject):
                chosen[:] = [weakref.ref(optimizer)]
            if not chosen or chosen[0]() is not optimizer:
                return None
            if callable(kwargs.get("closure")):
                return args, kwargs | {"closure": followed_once_by(kwargs["closure"], sample_now)}
            if len(args) > 1 and callable(args[1]):
                return (args[0], followed_once_by(args[1], sample_now), *args[2:]), kwargs
            sample_now()
            return None

        register_optimizer_step_pre_hook(self.as_hook(before_step))
        return [name for name, _ in _parameters(subject)]

    def watch_weight_gradients(
        self, model: Any, hooks: Sequence[tuple[Tensor, _Hook]]
    ) -> list[Undo]:
        watch = _WeightWatch(dict(hooks))
        for parameter, hook in hooks:
            watch.add(parameter, hook)
        units = [
            module.register_forward_pre_hook(self.as_hook(watch.follow_gathered_in(module)))
            for module in _sharded_units(model)
        ]
        return [watch.remove, *(handle.remove for handle in units)]

    def unreduced_suffix(self, model: Any) -> str:
        return "pre_grad" if _is_copied(model) or _sharded_units(model) else "acc_grad"

    def is_duplicate(self, parameter: Tensor, tp_group: Any, dp_group: Any) -> bool:
        is_split = getattr(parameter, "tensor_model_parallel", False)
        groups = (dp_group, None if is_split else tp_group)
        return any(group is not None and dist.get_rank(group) != 0 for group in groups)

    def place_in(self, group: Any) -> tuple[int, list[int]] | None:
        if group is None or not dist.is_initialized():
            return None
        return dist.get_rank(group), dist.get_process_group_ranks(group)

    def edge_of(self, tensor: Tensor) -> Hashable | None:
        if tensor.grad_fn is None:
            return id(tensor) if tensor.requires_grad else None
        return self.edge_to(tensor.grad_fn, tensor.output_nr)

    def edge_to(self, node: Any, slot: int) -> Hashable:
        return id(node.variable) if hasattr(node, "variable") else (node._sequence_nr(), slot)

    def is_compiled(self, model: Any) -> bool:
        return any(
            "_orig_mod" in each._modules or getattr(each, "_compiled_call_impl", None)
            for each in model.modules()
        )

    def leave_out_of_copies(self, module: Any, hooks: Sequence[object]) -> Undo:
        return _uncopied_hooks.leave_out_of_copies(module, hooks)

    def may_replace(self, owner: object, attribute: str) -> bool:
        # batch_isend_irecv treats any function but this exact object as irecv.
        return (owner, attribute) != (dist.distributed_c10d, "isend")

    def keywords_meant(self, collective: str, kwargs: dict[str, Any]) -> dict[str, Any]:
        renames = {"group_src": "group_dst"} if collective == "isend" else {}
        return {renames.get(key, key): value for key, value in kwargs.items()}

    def work_types(self) -> Sequence[type]:
        return [dist.Work] if dist.is_available() else []


class _WeightWatch:
    """Hooks weights so as to see each gradient before it is accumulated or a trainer hooks it."""

    def __init__(self, hooks: dict[Tensor, _Hook]) -> None:
        self._hooks = hooks
        self._handles: Any = WeakIdKeyDictionary()

    def add(self, weight: Tensor, hook: _Hook) -> None:
        reference = weakref.ref(weight)

        def on_gradient(gradient: Tensor) -> None:
            if gradient is not None:
                hook(lambda: _accumulated(reference(), gradient))

        if weight.requires_grad and weight not in self._handles:
            self._handles[weight] = weight.register_hook(unserializable_hook(on_gradient))  # type: ignore[no-untyped-call]

    def follow_gathered_in(self, unit: torch.nn.Module) -> Callable[..., None]:
        """Return a hook that watches the tensors that FSDP swaps in while `unit` runs."""
        places = [
            (module, name, self._hooks[parameter])
            for module in unit.modules()
            for name, parameter in module._parameters.items()
            if parameter in self._hooks
        ]

        def follow(*_call: object) -> None:
            for module, name, hook in places:
                self.add(getattr(module, name), hook)

        return follow

    def remove(self) -> None:
        for handle in list(self._handles.values()):
            handle.remove()


def _parameters(model: Any) -> Iterator[tuple[str, Tensor]]:
    return ((uncompiled(name), each) for name, each in model.named_parameters())


def _accumulated(weight: Tensor | None, gradient: Tensor) -> Tensor:
    earlier = whole_gradient(weight) if weight is not None and weight.is_leaf else None
    if getattr(weight, "grad_added_to_main_grad", False):  # `gradient` is then a dummy.
        return earlier
    if (
        earlier is None
        or earlier.shape != gradient.shape
        or is_dtensor(earlier) != is_dtensor(gradient)
    ):
        return gradient
    with torch.no_grad():
        return earlier + gradient


def _sharded_units(model: Any) -> list[torch.nn.Module]:
    return [
        vars(module)["_modules"].get("_fsdp_wrapped_module", module)
        for module in model.modules()
        if hasattr(type(module), "_get_fsdp_state") or "_fsdp_wrapped_module" in module._modules
    ]


def _is_copied(model: Any) -> bool:
    return any(hasattr(each, sign) for each in model.parameters() for sign in _SIGNS_OF_COPIES)


def _trains(optimizer: Any, model: Any) -> bool:
    held = {each for group in optimizer.param_groups for each in group["params"]}
    return not held.isdisjoint(model.parameters()) or _is_copied(model)


def _that_updates(optimizer: Any) -> Any:
    """Return the optimizer that updates. Accelerate's wrapper is stepped for every micro-batch."""
    is_wrapper = type(optimizer).__module__.startswith("accelerate.")
    return optimizer.optimizer if is_wrapper else optimizer


def followed_once_by(closure: Callable[..., Any], action: Callable[[], None]) -> Callable[..., Any]:
    """Run `action` after the closure's first call, since the closure runs the backward pass."""
    pending = [action]

    @functools.wraps(closure)
    def run(*args: Any, **kwargs: Any) -> Any:
        loss = closure(*args, **kwargs)
        if pending:
            pending.pop()()
        return loss

    return run
