"""Finds where an optimizer keeps this rank's part of each parameter, without any collective.

A *trainer's* optimizer is DeepSpeed's or Megatron's. It scales, clips and shards, and leaves the
update itself to an inner optimizer, which holds float32 copies of the parameters. The kinds are
told apart by their attributes, so that subclasses and forks work too.
"""

from __future__ import annotations

import abc
import functools
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch.distributed as dist

from tensortap._core.kits import AdamTerms, OptimizerView, Tensor
from tensortap._core.update_kit import Group

_MOMENTS = ("exp_avg", "exp_avg_sq")
_TRAINERS_BASES = (
    ("deepspeed.runtime.base_optimizer", "DeepSpeedOptimizer"),
    ("megatron.core.optimizer.optimizer", "MegatronOptimizer"),
)
# Each pair names a trainer's list of model parameters, and its list of their copies.
_COPIED_GROUPS = (
    ("fp16_groups", "fp32_groups"),
    ("float16_groups", "fp32_from_float16_groups"),
    ("model_float16_groups", "shard_float16_groups"),
    ("model_float16_groups", "shard_fp32_from_float16_groups"),
    ("model_fp32_groups", "shard_fp32_groups"),
)


class Place(NamedTuple):
    parameter: Tensor
    held: Tensor  # The inner optimizer updates this tensor.
    within: slice | None = None  # If `held` has several parameters, this one has these elements.
    first: int | None = None  # A flat part begins at this element of the flattened parameter.


class TorchView(OptimizerView):
    # This is true if the held tensors still have their gradients after a skipped step.
    keeps_unused_gradients = False

    def __init__(self, optimizer: Any) -> None:
        self._optimizer = optimizer

    @abc.abstractmethod
    def places(self) -> Iterator[Place]: ...

    @abc.abstractmethod
    def groups(self) -> list[Group]: ...

    def trained(self) -> Iterator[Tensor]:
        """Yield the parameters that are updated, on this rank or another."""
        for group in self.groups():
            yield from group.parameters

    def loss_scale(self) -> Tensor | float | None:
        scale = getattr(self._optimizer, "loss_scale", None)
        is_dynamic = getattr(self._optimizer, "dynamic_loss_scale", False)
        return scale if is_dynamic or scale != 1 else None

    def clipping(self, result: object) -> tuple[object, float] | None:
        """Return the gradients' norm and its limit, if the step that gave `result` clipped."""
        limit = getattr(self._optimizer, "clip_grad", 0)
        return (getattr(self._optimizer, "_global_grad_norm", None), limit) if limit else None

    def overflow(self, result: object) -> Tensor | bool:
        return bool(getattr(self._optimizer, "overflow", False))


def view_of(optimizer: Any) -> TorchView:
    if hasattr(optimizer, "fp32_partitioned_groups_flat"):
        return _Zero3View(optimizer)
    if hasattr(optimizer, "single_partition_of_fp32_groups") or hasattr(optimizer, "bf16_groups"):
        return _ZeroView(optimizer)
    if hasattr(optimizer, "step_with_ready_grads"):
        return _MegatronView(optimizer)
    return _PlainView(optimizer)


def trainers_types() -> tuple[type, ...]:
    """Return the base classes of the optimizers of the trainers that the job has imported."""
    found = (getattr(sys.modules.get(module), name, None) for module, name in _TRAINERS_BASES)
    return tuple(kind for kind in found if kind is not None)


def inner_optimizers(optimizer: Any) -> list[Any]:
    return [innermost(part) for part in _chained_in(optimizer)]


def innermost(optimizer: Any) -> Any:
    inner = vars(optimizer).get("optimizer") or vars(optimizer).get("optim")
    return innermost(inner) if hasattr(inner, "param_groups") else optimizer


def state_of(optimizer: Any, held: Tensor) -> Mapping[Any, Any]:
    # MindSpeed's swap optimizer keeps the state on the host.
    states = getattr(optimizer, "param_to_cpu_states_map", None) or getattr(optimizer, "state", {})
    state = states.get(held)
    return state if isinstance(state, Mapping) else {}


def group_of(param_group: Mapping[str, Any], parameters: list[Tensor]) -> Group:
    settings = {
        key: each for key, each in param_group.items() if key not in {"params", "param_names"}
    }
    return Group(settings, parameters, param_group.get("param_names", ()))


def whole_gradient(parameter: Tensor) -> Tensor | None:
    main = getattr(parameter, "main_grad", None)
    return parameter.grad if main is None else main


def zero3_start(parameter: Tensor) -> int:
    """Return the element of the flattened parameter at which this rank's partition begins."""
    size: int = parameter.ds_tensor.ds_numel
    return size * dist.get_rank(parameter.ds_process_group)


def _chained_in(optimizer: Any) -> list[Any]:
    return getattr(optimizer, "chained_optimizers", None) or [optimizer]


def _param_groups(optimizer: Any) -> list[dict[str, Any]]:
    return [g for inner in inner_optimizers(optimizer) for g in getattr(inner, "param_groups", ())]


def _terms(optimizer: Any, held: Tensor) -> AdamTerms | None:
    for group in optimizer.param_groups:
        if "betas" in group and any(each is held for each in group["params"]):
            step = optimizer.state.get(held, {}).get("step", group.get("step"))
            return None if step is None else AdamTerms(step, group["betas"], group["eps"])
    return None


class _PlainView(TorchView):
    """Views an ordinary optimizer, or one that updates float32 copies of the parameters."""

    def places(self) -> Iterator[Place]:
        return (place for _, place in self._located.values())

    def groups(self) -> list[Group]:
        by_held: dict[Tensor, list[Tensor]] = {}
        for place in self.places():
            by_held.setdefault(place.held, []).append(place.parameter)
        return [
            group_of(group, [each for held in group["params"] for each in by_held.get(held, ())])
            for group in _param_groups(self._optimizer)
        ]

    def gradient(self, parameter: Tensor) -> Tensor | None:
        return whole_gradient(parameter)

    def moments(self, parameter: Tensor) -> tuple[Tensor, Tensor] | None:
        if parameter not in self._located:
            return None
        inner, place = self._located[parameter]
        first, second = map(state_of(inner, place.held).get, _MOMENTS)
        if first is None or second is None:
            return None
        if place.within is None:
            return first, second
        return first[place.within], second[place.within]

    def adam_terms(self, parameter: Tensor) -> AdamTerms | None:
        inner, place = self._located[parameter]
        return _terms(inner, place.held)

    def overflow(self, result: object) -> Tensor | bool:
        # torch's scaler sets found_inf on a fused optimizer.
        return getattr(self._optimizer, "found_inf", super().overflow(result))

    @functools.cached_property
    def _located(self) -> dict[Tensor, tuple[Any, Place]]:
        """Map each parameter to its inner optimizer and its place."""
        located = {}
        for part in _chained_in(self._optimizer):
            inner, copies = innermost(part), list(self._copies_in(part))
            copied = {place.held for place in copies}
            held = (
                each for group in getattr(inner, "param_groups", ()) for each in group["params"]
            )
            own = [Place(each, each) for each in held if each not in copied]
            located.update({place.parameter: (inner, place) for place in (*own, *copies)})
        return located

    def _copies_in(self, part: Any) -> Iterator[Place]:
        for models, copies in _COPIED_GROUPS:
            for group in zip(getattr(part, models, ()), getattr(part, copies, ()), strict=False):
                pairs = zip(*group, strict=True)
                yield from (Place(each, copy) for each, copy in pairs if copy is not None)
        flat_groups = getattr(part, "fp16_groups", ()), getattr(part, "fp32_groups_flat", ())
        for parameters, flat in zip(*flat_groups, strict=False):
            end = 0
            for each in parameters:
                start, end = end, end + each.numel()
                yield Place(each, flat, slice(start, end), 0)


class _MegatronView(_PlainView):
    keeps_unused_gradients = True

    def trained(self) -> Iterator[Tensor]:
        yield from super().trained()
        # A distributed optimizer's groups have only the parameters of which this rank has a part.
        for part in _chained_in(self._optimizer):
            for buffer in getattr(part, "buffers", ()):
                yield from buffer.params

    def gradient(self, parameter: Tensor) -> Tensor | None:
        gradient = whole_gradient(parameter)
        if gradient is None or not any(map(_range_finder, _chained_in(self._optimizer))):
            return gradient
        place = self._located[parameter][1] if parameter in self._located else None
        if place is None or place.first is None:
            return None
        return gradient.detach().view(-1).narrow(0, place.first, place.held.numel())

    def loss_scale(self) -> Tensor | None:
        scaler = getattr(_chained_in(self._optimizer)[0], "grad_scaler", None)
        return None if scaler is None else scaler.scale

    def clipping(self, result: Any) -> tuple[object, float] | None:
        limit = getattr(self._optimizer.config, "clip_grad", 0)
        return (result[1], limit) if limit else None

    def overflow(self, result: object) -> bool:
        return isinstance(result, tuple) and bool(result) and result[0] is False

    def _copies_in(self, part: Any) -> Iterator[Place]:
        find_range = _range_finder(part)
        for place in super()._copies_in(part):
            first = find_range(place.parameter)["param"].start if find_range else None
            yield place._replace(first=first)


def _range_finder(part: Any) -> Any:
    return getattr(part, "_get_model_param_range_map", None)


class _ZeroView(TorchView):
    """Views DeepSpeed's ZeRO stages 1 and 2, and its bfloat16 optimizer."""

    def places(self) -> Iterator[Place]:
        for group, parameters in self._groups_and_parameters():
            for parameter in parameters:
                if (part := parameter._hp_mapping) is not None:
                    run = part.hp_fragment_address
                    within = slice(run.start, run.start + run.numel)
                    yield Place(
                        parameter, group["params"][0], within, part.lp_fragment_address.start
                    )

    def groups(self) -> list[Group]:
        return [group_of(*each) for each in self._groups_and_parameters()]

    def gradient(self, parameter: Tensor) -> Tensor | None:
        if (part := parameter._hp_mapping) is None:
            return None
        # The bfloat16 optimizer's "fragment" of a gradient is the whole of it, on every rank.
        partitions = getattr(self._optimizer, "fp32_groups_gradient_flat_partition", None)
        if partitions is None:
            return part.get_lp_grad_fragment(parameter._index_in_param_group)
        run = part.hp_fragment_address
        return partitions[part.param_group_index][run.start : run.start + run.numel]

    def moments(self, parameter: Tensor) -> tuple[Tensor, Tensor] | None:
        # DeepSpeed's own views of the moments may cover only the first group's parameters.
        if (part := parameter._hp_mapping) is None:
            return None
        inner = innermost(self._optimizer)
        state = state_of(inner, inner.param_groups[part.param_group_index]["params"][0])
        if _MOMENTS[1] not in state:
            return None
        run = part.hp_fragment_address
        first, second = (state[key][run.start : run.start + run.numel] for key in _MOMENTS)
        return first, second

    def adam_terms(self, parameter: Tensor) -> AdamTerms | None:
        inner = innermost(self._optimizer)
        index = parameter._hp_mapping.param_group_index
        return _terms(inner, inner.param_groups[index]["params"][0])

    def _groups_and_parameters(self) -> Iterator[tuple[dict[str, Any], list[Tensor]]]:
        parameters = getattr(self._optimizer, "bit16_groups", None) or self._optimizer.bf16_groups
        return zip(_param_groups(self._optimizer), parameters, strict=False)


class _Zero3View(TorchView):
    def places(self) -> Iterator[Place]:
        for subgroup in self._optimizer.fp16_groups:
            for parameter in subgroup:
                _, start, size = self._position(parameter)
                first = zero3_start(parameter)
                # The last ranks' partitions are padded.
                if (count := min(size, parameter.ds_numel - first)) > 0:
                    yield Place(
                        parameter, self._flat(parameter), slice(start, start + count), first
                    )

    def groups(self) -> list[Group]:
        param_groups = _param_groups(self._optimizer)
        parameters: list[list[Tensor]] = [[] for _ in param_groups]
        for index, subgroup in enumerate(self._optimizer.fp16_groups):
            parameters[self._optimizer.sub_group_to_group_id[index]] += subgroup
        return [group_of(*each) for each in zip(param_groups, parameters, strict=True)]

    def gradient(self, parameter: Tensor) -> Tensor | None:
        return self._optimizer.get_local_fp32_grad_for_param(parameter)

    def moments(self, parameter: Tensor) -> tuple[Tensor, Tensor] | None:
        if _MOMENTS[1] not in innermost(self._optimizer).state.get(self._flat(parameter), {}):
            return None
        first, second = (self._optimizer.get_local_fp32_param(parameter, key) for key in _MOMENTS)
        return first, second

    def adam_terms(self, parameter: Tensor) -> AdamTerms | None:
        inner = innermost(self._optimizer)
        subgroup = self._position(parameter)[0]
        group = inner.param_groups[self._optimizer.sub_group_to_group_id[subgroup]]
        step = inner.state[self._flat(parameter)].get("step", group.get("step"))
        return None if step is None else AdamTerms(step, group["betas"], group["eps"])

    def value(self, parameter: Tensor) -> Tensor:
        return parameter.ds_tensor

    def _position(self, parameter: Tensor) -> Any:
        """Return the parameter's subgroup, and the start and size of its partition there."""
        return self._optimizer.grad_position[self._optimizer.get_param_id(parameter)]

    def _flat(self, parameter: Tensor) -> Tensor:
        return self._optimizer.fp32_partitioned_groups_flat[self._position(parameter)[0]]
