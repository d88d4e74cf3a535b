"""Samples parameters, their gradients, and their optimizer state."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensortap._checks.monitor.micro_batches import micro_step_after
from tensortap._checks.monitor.sampler import Place, Sampler
from tensortap._checks.monitor.targets import Targets
from tensortap._checks.names import short_names
from tensortap._core.kits import OptimizerView, Tensor, Undo
from tensortap._errors import warn

_HISTOGRAM_BINS = 30


class _Watched(NamedTuple):
    chunk: int
    name: str
    parameter: Tensor
    is_duplicate: bool


class ParameterWatch:
    def __init__(
        self,
        sampler: Sampler,
        models: Sequence[Any],
        targets: Targets,
        micro_steps: int | None,
        is_duplicate: Callable[[Tensor], bool],
    ) -> None:
        self._sampler = sampler
        self._settings = sampler.settings
        self._models = models
        self._micro_steps = micro_steps
        self._arrivals: collections.Counter[int] = collections.Counter()
        self._targets = targets
        self._is_duplicate = is_duplicate
        self._watched: list[_Watched] = []
        self._known: set[tuple[int, str]] = set()
        self._updates = 0
        self._has_had_moments = False
        self.watch_newly_trained()

    def watch_newly_trained(self) -> bool:
        """Watch any newly trained parameters, such as an unfrozen layer's.

        Return whether there were any.
        """
        count = len(self._watched)
        for chunk, model in enumerate(self._models):
            parameters = dict(self._sampler.adapter.training_kit.named_parameters(model))
            if all((chunk, path) in self._known for path in parameters):
                continue
            taken = {each.name for each in self._watched if each.chunk == chunk}
            for path, short in short_names(parameters, self._settings["squash_name"]).items():
                name, parameter = path if short in taken else short, parameters[path]
                is_new = (chunk, path) not in self._known
                self._known.add((chunk, path))
                if is_new and self._targets.select_parameter(chunk, path, name):
                    self._watched.append(
                        _Watched(chunk, name, parameter, self._is_duplicate(parameter))
                    )
        return len(self._watched) > count

    def passes(self) -> list[int]:
        """Return how often each parameter has had a gradient in this step."""
        return list(self._arrivals.values())

    def install(self) -> list[Undo]:
        kit = self._sampler.adapter.training_kit
        undo = []
        for chunk, model in enumerate(self._models if self._settings["wg_distribution"] else ()):
            suffix = kit.unreduced_suffix(model)
            hooks = [
                (each.parameter, functools.partial(self._on_gradient, each, suffix))
                for each in self._watched
                if each.chunk == chunk
            ]
            undo += kit.watch_weight_gradients(model, hooks)
        return undo

    def sample_reduced_gradients(self, view: OptimizerView) -> None:
        for each in self._watched if self._settings["wg_distribution"] else ():
            if not each.is_duplicate:
                self._sample("grad_reduced", each, view.gradient(each.parameter), "post_grad")

    def before_update(self, view: OptimizerView) -> None:
        self.sample_reduced_gradients(view)
        settings = self._settings
        if settings["mv_distribution"] or settings["mg_direction"] or settings["ur_distribution"]:
            for each in self._watched:
                self._sample_moments(each, view)
            if self._updates == 1 and self._watched and not self._has_had_moments:
                warn(
                    "the optimizer has no Adam moments, so mv_distribution, mg_direction and "
                    "ur_distribution have nothing to measure."
                )
        self._updates += 1
        self._sample_values("param_origin", view)

    def after_update(self, view: OptimizerView, result: object) -> None:
        self._arrivals.clear()
        self._sample_values("param_updated", view)
        self._sampler.send({"kind": "overflow", "found": view.overflow(result)})

    def _on_gradient(self, each: _Watched, suffix: str, so_far: Callable[[], Tensor]) -> None:
        micro_step = micro_step_after(self._arrivals[id(each)], self._micro_steps)
        self._arrivals[id(each)] += 1
        wants_each = self._settings["monitor_mbs_grad"]
        # If any micro-batch may be the last, each sends a row, which replaces the one before it.
        if wants_each or self._micro_steps is None or micro_step == self._micro_steps - 1:
            place = Place("grad_unreduced", each.chunk, each.name, suffix)
            place = place._replace(micro_step=micro_step) if wants_each else place
            self._sampler.run(lambda: self._sampler.sample(place, so_far()))

    def _sample(self, kind: str, each: _Watched, tensor: Tensor | None, suffix: str = "") -> None:
        self._sampler.sample(Place(kind, each.chunk, each.name, suffix or kind), tensor)

    def _sample_values(self, kind: str, view: OptimizerView) -> None:
        for each in self._watched if self._settings["param_distribution"] else ():
            self._sample(kind, each, view.value(each.parameter))

    def _sample_moments(self, each: _Watched, view: OptimizerView) -> None:
        moments = view.moments(each.parameter)
        self._has_had_moments |= moments is not None
        if moments is not None and self._settings["mv_distribution"]:
            self._sample("exp_avg", each, moments[0])
            self._sample("exp_avg_sq", each, moments[1])
        if moments is not None and self._settings["ur_distribution"]:
            self._sample_updates(each, view, moments)
        gradient = view.gradient(each.parameter) if self._settings["mg_direction"] else None
        if gradient is not None:
            self._sample("other", each, self._agreement(gradient, moments), "mg_direction")

    def _agreement(self, gradient: Tensor, moments: tuple[Tensor, Tensor] | None) -> Tensor | None:
        kit = self._sampler.adapter.tensor_kit
        with kit.unobserved():
            if moments is None:
                # msprobe reports 1 for the first step.
                return None if self._updates else kit.scalar(1)
            signs = [kit.widened(kit.local(t)).sign().reshape(-1) for t in (gradient, moments[0])]
            return None if 0 in signs[0].shape else ((signs[0] * signs[1]).mean() + 1) / 2

    def _sample_updates(
        self, each: _Watched, view: OptimizerView, moments: tuple[Tensor, Tensor]
    ) -> None:
        kit = self._sampler.adapter.tensor_kit
        if (terms := view.adam_terms(each.parameter)) is None:
            return
        with kit.unobserved():
            first, second = (
                kit.widened(kit.local(moment)) / (1 - beta**terms.step)
                for moment, beta in zip(moments, terms.betas, strict=True)
            )
            root = second.sqrt()
            for suffix, below in (("adam_update", root + terms.eps), ("adam_ratio", root)):
                place = Place("histogram", each.chunk, each.name, suffix)
                counts = kit.histogram(first / below, _HISTOGRAM_BINS)
                self._sampler.send({**place._asdict(), "counts": counts})
