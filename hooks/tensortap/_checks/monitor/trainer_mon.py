"""Defines the methods that every framework's TrainerMon has."""

from __future__ import annotations

import atexit
import operator
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from tensortap import _native
from tensortap._checks.monitor import folders
from tensortap._checks.monitor.config_file import ConfigFile
from tensortap._checks.monitor.sampler import Place, Sampler
from tensortap._checks.monitor.watch import Job, Watch
from tensortap._core.adapter import FrameworkAdapter
from tensortap._core.kits import OptimizerView, Tensor
from tensortap._errors import ConfigError, UsageError, fatal_error, warn

Metrics = dict[str, dict[str, object]]


class MonitorFinished(RuntimeError):  # noqa: N818
    """Ends training after one step, as print_struct and cc_log_only ask."""


class Monitor:
    _adapter_type: ClassVar[type[FrameworkAdapter]]

    def __init__(
        self,
        config_file_path: str | os.PathLike[str],
        process_group: Any = None,
        params_have_main_grad: bool = True,
        opt_ty: object = None,
    ) -> None:
        """Read the monitor's config. `process_group` is the pipeline's group.

        The last two arguments are ignored: a parameter's `main_grad` is used if it has one. Raises
        ConfigError if the config is bad or the output folder can't be written.
        """
        del params_have_main_grad, opt_ty
        self._adapter = self._adapter_type()
        self._process_group = process_group
        self._root = Path(os.environ.get("MONITOR_OUTPUT_DIR") or "monitor_output")
        self._root = self._root.expanduser().absolute()
        self._file = ConfigFile(config_file_path, self._root)
        self._recorder, self._settings = self._file.connect(self._adapter)
        self._is_dynamic = os.environ.get("DYNAMIC_MONITOR", "").strip().lower() in {"true", "1"}
        self._watch: Watch | None = None
        self._optimizer: object = None
        self._job: Job | None = None
        self._step = 0
        self._has_warned_of_format = False
        self.tensorboard_dir: str | None = None  # set_monitor sets this to the output folder.
        atexit.register(self._close)

    def set_monitor(
        self,
        model: Any,
        optimizer: Any,
        grad_acc_steps: int = 1,
        tp_group: Any = None,
        dp_group: Any = None,
        start_iteration: int = 0,
    ) -> None:
        """Watch a model, or a list of a pipeline's chunks. Each step of `optimizer` ends a step."""
        models = list(model) if isinstance(model, (list, tuple)) else [model]
        if not models or not all(isinstance(each, self._adapter.module_type) for each in models):
            raise UsageError(
                f"The model has the type {type(model).__name__}. "
                f"Pass a {self._adapter.module_type.__name__}, or a list of them."
            )
        if self._job is not None:
            raise UsageError(
                "set_monitor has been called already. Make a separate TrainerMon for each "
                "optimizer."
            )
        self._adapter.training_kit.around_steps(optimizer, self._before_step, self._after_step)
        first_step = _count("start_iteration", start_iteration, 0)
        micro_steps = _count("grad_acc_steps", grad_acc_steps, 1)
        self._set_job(models, optimizer, micro_steps, tp_group, dp_group, first_step)

    def _set_job(
        self,
        models: list[Any],
        optimizer: object,
        micro_steps: int | None,
        tp_group: Any,
        dp_group: Any,
        first_step: int,
    ) -> None:
        self._optimizer = optimizer
        self._step = first_step
        rank = (self._adapter.rank() or (max(_native.launchers_rank(), 0), 0))[0]
        self._job = Job(models, micro_steps, tp_group, dp_group, rank)
        if not self._settings:
            return
        tags = self._settings["append_output"]
        earlier = folders.newest_by_rank(self._root, *tags).get(rank) if tags else None
        if tags and earlier is None:
            warn(f"append_output matches no folder of rank {rank}, so a new one is made.")
        self.tensorboard_dir = str(earlier or self._root / folders.new_name(rank))
        if not self._is_dynamic:
            self._begin_watch(self._job, int(self._settings["start_step"]))

    def monitor_gnorm_with_ad(
        self, model: Any, optimizer: Any = None, *more: Any, **named: Any
    ) -> None:
        """Call set_monitor. The optimizer may instead have been given to set_wrapped_optimizer."""
        self.set_monitor(model, self._optimizer if optimizer is None else optimizer, *more, **named)

    def set_wrapped_optimizer(self, optimizer: Any) -> None:
        self._optimizer = optimizer

    def reload_xy(self, xy_distribution: bool = False) -> None:
        """Switch xy_distribution on or off."""
        self._settings["xy_distribution"] = xy_distribution
        if self._watch is not None:
            self._watch.reinstall()

    def generate_wgrad_metrics(self, post_grad_dict: object = None) -> tuple[Metrics, Metrics]:
        """Return the reduced and unreduced gradients' statistics.

        Call it between the backward pass and the optimizer's step.
        """
        del post_grad_dict
        if (watch := self._watch) is not None and self._settings["format"] == "api":
            view = self._adapter.training_kit.view_of(self._optimizer)
            watch.sampler.run(watch.parameters.sample_reduced_gradients, view)
        return self._values("grad_reduced"), self._values("grad_unreduced")

    def generate_xy_metrics(self) -> tuple[Metrics, Metrics]:
        """Return the statistics of the activations and of their gradients.

        Call it before the optimizer's step.
        """
        return self._values("actv"), self._values("actv_grad")

    def adhoc_check(
        self,
        target_tensor: Tensor,
        module_name: str,
        tensor_name: str,
        rank_list: Sequence[int] = (),
        ops_list: object = None,
    ) -> None:
        """Measure any tensor in this step with the config's ops, on these ranks or else on all."""
        del ops_list
        if self._watch and self._job and (not rank_list or self._job.rank in rank_list):
            place = Place("adhoc", 0, f"{module_name}.{tensor_name}", "adhoc")
            self._watch.sampler.run(self._watch.sampler.sample, place, target_tensor)

    def _values(self, kind: str) -> Metrics:
        if self._settings.get("format", "api") != "api" and not self._has_warned_of_format:
            self._has_warned_of_format = True
            warn(
                "the monitor writes its values to files, so this call returns none. To get them "
                'in Python, set "format": "api".'
            )
        return (self._watch and self._watch.sampler.run(self._watch.sampler.values, kind)) or {}

    def _begin_watch(self, job: Job, first_step: int) -> None:
        if (rank := self._adapter.rank()) is not None:
            self._recorder.set_rank(*rank)
        sampler = Sampler(self._recorder, self._adapter, self._settings, job.rank)
        stage, mates = self._adapter.training_kit.place_in(self._process_group) or (0, [job.rank])
        sampler.opening_row = {
            "kind": "begin",
            "folder": os.path.basename(self.tensorboard_dir or ""),
            "pp_stage": stage,
            "group_mates": mates,
        }
        self._watch = Watch(sampler, job, first_step)
        self._watch.enter_step(self._step)

    def _before_step(self, view: OptimizerView) -> None:
        if self._watch is not None:
            self._watch.before_update(view)

    def _after_step(self, view: OptimizerView, result: object) -> None:
        self._step += 1
        reason = None
        if (watch := self._watch) is not None:
            reason = watch.end_step(view, result)
            watch.enter_step(self._step)
            if watch.is_finished:
                self._watch = None
                if self._is_dynamic:
                    self._file.switch_off()
        if reason is not None:
            raise MonitorFinished(
                f"Training was stopped because the monitor's {reason}. Turn that setting off to "
                "continue training."
            )
        if self._is_dynamic and self._settings and self._job and self._file.has_changed():
            self._reload(self._job)

    def _reload(self, job: Job) -> None:
        try:
            recorder, settings = self._file.connect(self._adapter)
        except ConfigError as error:
            warn(f"the monitor's changed config is ignored: {error}")
            return
        if not settings or not settings["dynamic_on"]:
            recorder.close()
            return
        if self._watch is not None:
            self._watch.set_on(False)
        self._recorder.close()
        self._recorder = recorder
        self._settings = settings | {"squash_name": self._settings["squash_name"]}
        warn(f"the monitor has read its config, and begins at step {self._step}.")
        self._begin_watch(job, self._step)

    def _close(self) -> None:
        if self._watch is not None:
            self._watch.set_on(False)
        if fatal_error() is None:
            # A last forward pass without an optimizer step doesn't count as missing data.
            self._recorder.stop()
        self._recorder.close()


def _count(name: str, value: Any, least: int) -> int:
    if hasattr(value, "__index__") and not isinstance(value, bool) and least <= value < 2**62:
        return operator.index(value)
    warn(
        f"{name} is {value!r}, but must be an integer that is {least} or more. The monitor uses "
        f"{least} instead."
    )
    return least
