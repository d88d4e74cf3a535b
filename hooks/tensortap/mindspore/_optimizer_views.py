"""Finds the settings, gradients and state of MindSpore's two families of optimizers."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from mindspore import ParameterTuple

from tensortap._core.kits import OptimizerView, Tensor
from tensortap._core.update_kit import Group
from tensortap.mindspore._backward import unobserved

# Adam's moments get torch's names, so that a run can be compared with one of PyTorch.
_RENAMED = {
    "moment1": "exp_avg",
    "moments1": "exp_avg",
    "moment2": "exp_avg_sq",
    "moments2": "exp_avg_sq",
}
# An nn.Optimizer keeps its settings in attributes.
_SETTINGS = ("eps", "epsilon", "momentum", "dampening", "nesterov", "use_nesterov", "rho", "decay")


class MindSporeView(OptimizerView):
    def __init__(self, optimizer: Any, gradients: Sequence[Tensor] = ()) -> None:
        self._optimizer = optimizer
        self._positions = {id(each): index for index, each in enumerate(optimizer.parameters)}
        self._gradients = dict(zip(self._positions, gradients, strict=False))
        scale = getattr(optimizer, "loss_scale", 1)
        self.own_loss_scale = None if scale == 1 else scale  # The optimizer divides by this.

    def gradient(self, parameter: Tensor) -> Tensor | None:
        return self._gradients.get(id(parameter))

    def moments(self, parameter: Tensor) -> tuple[Tensor, Tensor] | None:
        state = self.state(parameter)
        first, second = state.get("exp_avg"), state.get("exp_avg_sq")
        return None if first is None or second is None else (first, second)

    def state(self, parameter: Tensor) -> dict[str, Tensor]:
        if (index := self._positions.get(id(parameter))) is None:
            return {}
        # Until it is first used, a tensor may have only an initializer.
        return {key: each[index] for key, each in self._states.items() if each[index].init is None}

    def holdings(self) -> Iterator[_Holding]:
        return (_Holding(self, each) for each in self._optimizer.parameters)

    def groups(self) -> list[Group]:
        if hasattr(self._optimizer, "param_groups"):
            return [
                _group(_settings_in(each), each["params"]) for each in self._optimizer.param_groups
            ]
        with unobserved():
            return self._groups_by_settings()

    @functools.cached_property
    def _states(self) -> dict[str, ParameterTuple]:
        optimizer = self._optimizer
        return {
            _RENAMED.get(name, name): each
            for name, each in vars(optimizer).items()
            if isinstance(each, ParameterTuple)
            and len(each) == len(optimizer.parameters)
            and each[0] is not optimizer.parameters[0]
            and name != "learning_rate"
        }

    def _groups_by_settings(self) -> list[Group]:
        """Rebuild the groups of an nn.Optimizer, which keeps only each parameter's settings."""
        optimizer = self._optimizer
        shared = {name: getattr(optimizer, name) for name in _SETTINGS if hasattr(optimizer, name)}
        if hasattr(optimizer, "beta1") and hasattr(optimizer, "beta2"):
            shared["betas"] = [optimizer.beta1, optimizer.beta2]
        rates, decays = optimizer.get_lr(), optimizer.get_weight_decay()
        members: dict[object, list[int]] = {}
        for index, decays_it in enumerate(optimizer.decay_flags):
            rate = id(optimizer.group_lr[index]) if optimizer.is_group_lr else None
            decay = optimizer.group_weight_decay[index] if optimizer.is_group else None
            is_decayed = decays_it and optimizer.exec_weight_decay
            members.setdefault((rate, decay, is_decayed), []).append(index)

        def settings(index: int) -> dict[str, object]:
            decay = decays[index] if optimizer.is_group else decays
            if self.own_loss_scale is not None:  # The optimizer has multiplied the decay by it.
                decay = decay / self.own_loss_scale
            return {
                "lr": rates[index] if optimizer.is_group_lr else rates,
                "weight_decay": decay if optimizer.decay_flags[index] else 0.0,
                **shared,
            }

        return [
            _group(settings(indexes[0]), [optimizer.parameters[index] for index in indexes])
            for indexes in members.values()
        ]


class _Holding(NamedTuple):
    """Implements Holding."""

    view: MindSporeView
    parameter: Tensor

    def weight(self) -> Tensor:
        return self.parameter

    def gradient(self) -> Tensor | None:
        gradient = self.view.gradient(self.parameter)
        if gradient is None or self.view.own_loss_scale is None:
            return gradient
        with unobserved():
            return gradient / self.view.own_loss_scale

    def state(self) -> dict[str, Tensor]:
        return self.view.state(self.parameter)


def _group(settings: dict[str, object], parameters: Sequence[Tensor]) -> Group:
    return Group(settings, parameters, [each.name for each in parameters])


def _settings_in(group: dict[str, object]) -> dict[str, object]:
    return {
        key: each
        for key, each in group.items()
        if key != "params" and not isinstance(each, ParameterTuple)
    }
