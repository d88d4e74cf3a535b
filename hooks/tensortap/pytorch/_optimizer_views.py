"""Finds this rank's part of a parameter's gradient and moments, without any collective.

Megatron and DeepSpeed are recognised by their attributes, so that subclasses and forks work too.
"""

from __future__ import annotations

from typing import Any

from tensortap._core.kits import AdamTerms, OptimizerView, Tensor

_MOMENTS = ("exp_avg", "exp_avg_sq")
# Each pair names Megatron's list of model parameters, and the list of the inner optimizer's copies.
_MEGATRON_GROUPS = (
    ("float16_groups", "fp32_from_float16_groups"),
    ("model_float16_groups", "shard_fp32_from_float16_groups"),
    ("model_fp32_groups", "shard_fp32_groups"),
)


def view_of(optimizer: Any) -> OptimizerView:
    if hasattr(optimizer, "fp32_partitioned_groups_flat"):
        return _Zero3View(optimizer)
    if hasattr(optimizer, "single_partition_of_fp32_groups") or hasattr(optimizer, "bf16_groups"):
        return _ZeroView(optimizer)
    return _PlainView(optimizer)


def whole_gradient(parameter: Tensor) -> Tensor | None:
    main = getattr(parameter, "main_grad", None)
    return parameter.grad if main is None else main


def _innermost(optimizer: Any) -> Any:
    while (inner := vars(optimizer).get("optimizer") or vars(optimizer).get("optim")) is not None:
        optimizer = inner
    return optimizer


def _terms(optimizer: Any, held: Tensor) -> AdamTerms | None:
    for group in optimizer.param_groups:
        if "betas" in group and any(each is held for each in group["params"]):
            step = optimizer.state.get(held, {}).get("step", group.get("step"))
            return None if step is None else AdamTerms(step, group["betas"], group["eps"])
    return None


class _PlainView(OptimizerView):
    """Views an ordinary optimizer, or Megatron's, which holds float32 copies or shards."""

    def __init__(self, optimizer: Any) -> None:
        self._optimizer = optimizer
        # Each parameter maps to its inner optimizer, and the tensor that this optimizer updates.
        self._held: dict[Tensor, tuple[Any, Tensor]] = {}
        self._shards: dict[Tensor, slice] = {}
        self._is_sharded = False
        for part in getattr(optimizer, "chained_optimizers", None) or [optimizer]:
            self._add(part)

    def _add(self, part: Any) -> None:
        inner = _innermost(part)
        for group in getattr(inner, "param_groups", ()):
            self._held.update({each: (inner, each) for each in group["params"]})
        find_range = getattr(part, "_get_model_param_range_map", None)
        self._is_sharded |= find_range is not None
        for models, copies in _MEGATRON_GROUPS:
            for group in zip(getattr(part, models, ()), getattr(part, copies, ()), strict=False):
                for parameter, copy in zip(*group, strict=True):
                    self._held[parameter] = inner, copy
                    if find_range is not None:
                        within = find_range(parameter)["param"]
                        self._shards[parameter] = slice(within.start, within.end)

    def gradient(self, parameter: Tensor) -> Tensor | None:
        gradient = whole_gradient(parameter)
        if gradient is None or not self._is_sharded:
            return gradient
        shard = self._shards.get(parameter)
        return None if shard is None else gradient.detach().view(-1)[shard]

    def moments(self, parameter: Tensor) -> tuple[Tensor, Tensor] | None:
        if parameter not in self._held:
            return None
        inner, held = self._held[parameter]
        state = getattr(inner, "param_to_cpu_states_map", inner.state).get(held, {})
        first, second = map(state.get, _MOMENTS)
        return None if first is None or second is None else (first, second)

    def adam_terms(self, parameter: Tensor) -> AdamTerms | None:
        return _terms(*self._held[parameter])

    def overflow(self, result: object) -> Tensor | bool:
        # Megatron's step returns whether it updated. torch's scaler sets found_inf on a fused
        # optimizer.
        if isinstance(result, tuple) and result and result[0] is False:
            return True
        return getattr(self._optimizer, "found_inf", getattr(self._optimizer, "overflow", False))


class _ZeroView(OptimizerView):
    """Views DeepSpeed's ZeRO stages 1 and 2, and its bfloat16 optimizer."""

    def __init__(self, optimizer: Any) -> None:
        self._optimizer = optimizer

    def gradient(self, parameter: Tensor) -> Tensor | None:
        if (part := parameter._hp_mapping) is None:
            return None
        return part.get_lp_grad_fragment(parameter._index_in_param_group)

    def moments(self, parameter: Tensor) -> tuple[Tensor, Tensor] | None:
        part = parameter._hp_mapping
        state = (part and part.optim_fragment) or {}
        return (state[_MOMENTS[0]], state[_MOMENTS[1]]) if _MOMENTS[1] in state else None

    def adam_terms(self, parameter: Tensor) -> AdamTerms | None:
        inner = _innermost(self._optimizer)
        index = parameter._hp_mapping.param_group_index
        return _terms(inner, inner.param_groups[index]["params"][0])

    def overflow(self, result: object) -> bool:
        return bool(getattr(self._optimizer, "overflow", False))


class _Zero3View(_ZeroView):
    def gradient(self, parameter: Tensor) -> Tensor | None:
        return self._optimizer.get_local_fp32_grad_for_param(parameter)

    def moments(self, parameter: Tensor) -> tuple[Tensor, Tensor] | None:
        if _MOMENTS[1] not in _innermost(self._optimizer).state.get(self._flat(parameter), {}):
            return None
        first, second = (self._optimizer.get_local_fp32_param(parameter, key) for key in _MOMENTS)
        return first, second

    def adam_terms(self, parameter: Tensor) -> AdamTerms | None:
        inner = _innermost(self._optimizer)
        group = inner.param_groups[self._optimizer.sub_group_to_group_id[self._index(parameter)]]
        step = inner.state[self._flat(parameter)].get("step", group.get("step"))
        return None if step is None else AdamTerms(step, group["betas"], group["eps"])

    def value(self, parameter: Tensor) -> Tensor:
        return parameter.ds_tensor

    def _index(self, parameter: Tensor) -> Any:
        return self._optimizer.grad_position[self._optimizer.get_param_id(parameter)][0]

    def _flat(self, parameter: Tensor) -> Tensor:
        return self._optimizer.fp32_partitioned_groups_flat[self._index(parameter)]
