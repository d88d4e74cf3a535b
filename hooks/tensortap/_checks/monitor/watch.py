"""Runs the monitor under one version of its config."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensortap._checks.monitor.collectives import CollectiveWatch
from tensortap._checks.monitor.micro_batches import MicroBatchCheck
from tensortap._checks.monitor.modules import ModuleWatch
from tensortap._checks.monitor.parameters import ParameterWatch
from tensortap._checks.monitor.sampler import Sampler
from tensortap._checks.monitor.targets import Targets
from tensortap._core.kits import OptimizerView, Undo
from tensortap._errors import warn

_SWITCHES = (
    "xy_distribution",
    "wg_distribution",
    "param_distribution",
    "mv_distribution",
    "ur_distribution",
    "mg_direction",
    "print_struct",
    "stack_info",
)


class Job(NamedTuple):
    """Holds the arguments that set_monitor was given."""

    models: Sequence[Any]
    micro_steps: int | None  # None means that a step may have any number of micro-batches.
    tp_group: Any
    dp_group: Any
    rank: int


class Watch:
    def __init__(self, sampler: Sampler, job: Job, first_step: int) -> None:
        self.sampler = sampler
        self._settings = settings = sampler.settings
        self._first_step = first_step
        self._steps_left = int(settings["collect_times"])
        ranks = settings["module_ranks"]
        self._is_selected = not ranks or any(
            int(span["first"]) <= job.rank <= int(span["last"]) for span in ranks
        )
        kit = sampler.adapter.training_kit
        targets = Targets(settings["targets"])
        self.parameters = ParameterWatch(
            sampler,
            job.models,
            targets,
            job.micro_steps,
            lambda parameter: kit.is_duplicate(parameter, job.tp_group, job.dp_group),
        )
        self._modules = ModuleWatch(sampler, job.models, targets, job.micro_steps)
        self._collectives = CollectiveWatch(sampler)
        self._micro_batches = MicroBatchCheck(job.micro_steps)
        self._undo: list[Undo] = []
        self._is_due = False
        if self._is_selected:
            targets.warn_of_unmatched()
            if (
                not any(settings[key] for key in _SWITCHES)
                and not settings["cc_distribution"]["enable"]
            ):
                warn(
                    f"the monitor measures nothing yet. Set one of {', '.join(_SWITCHES)} to true."
                )
            if settings["xy_distribution"] and any(map(kit.is_compiled, job.models)):
                warn(
                    "xy_distribution breaks a compiled model's graphs, and misses the modules "
                    "that were compiled in an unrecorded step. Monitor the model without "
                    "compiling it."
                )

    @property
    def is_finished(self) -> bool:
        return bool(self._steps_left == 0)

    def enter_step(self, step: int) -> None:
        """Begin a step, and install the hooks only if that step is recorded."""
        self.sampler.enter_step(step)
        since = step - self._first_step
        self._is_due = since >= 0 and since % int(self._settings["step_interval"]) == 0
        self._is_due &= not self.is_finished
        self.set_on(self._is_due and self._is_selected)

    def set_on(self, is_on: bool) -> None:
        if is_on and not self.sampler.is_on:
            for part in (self.parameters, self._modules, self._collectives):
                self._undo += part.install()
        while self._undo and not is_on:
            self._undo.pop()()
        self.sampler.is_on = is_on

    def reinstall(self) -> None:
        was_on = self.sampler.is_on
        self.set_on(False)
        self.set_on(was_on)

    def before_update(self, view: OptimizerView) -> None:
        if self.sampler.run(self.parameters.watch_newly_trained):
            self.reinstall()
        self.sampler.run(self.parameters.before_update, view)

    def end_step(self, view: OptimizerView, result: object) -> str | None:
        """Finish a step. If the config asks for training to end now, return the reason."""
        self._micro_batches.end_step(self.parameters.passes() or self._modules.passes())
        self.sampler.run(self.parameters.after_update, view, result)
        self.sampler.run(self._modules.end_step)
        self._collectives.end_step()
        if not self._is_due:
            return None
        self._steps_left -= 1
        collectives = self._settings["cc_distribution"]
        if collectives["enable"] and collectives["cc_log_only"]:
            sites = {name: sorted(each) for name, each in self._collectives.call_sites.items()}
            warn(f"The collectives were called from: {json.dumps(sites, indent=1)}")
            return "cc_log_only has logged the collectives' stacks"
        return (
            "print_struct has written module_struct.json"
            if self._settings["print_struct"]
            else None
        )
