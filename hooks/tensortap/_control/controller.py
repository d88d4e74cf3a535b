"""Holds the state behind a PrecisionDebugger: its step, its models and its recorder.

Threading: only one thread may call at a time, so the debugger holds a lock.
"""

from __future__ import annotations

import atexit
import operator
import os
import traceback
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from tensortap._checks.perturbation.check import PerturbationCheck
from tensortap._checks.probe import GradientProbe
from tensortap._control import slicing
from tensortap._control.called_models import CalledModels
from tensortap._control.models import Models
from tensortap._control.registered_apis import RegisteredApis
from tensortap._control.saved_values import SavedValues
from tensortap._control.wanted_config import WantedConfig
from tensortap._core import kernels
from tensortap._core.adapter import FrameworkAdapter, Root, SideDump
from tensortap._core.connection import ConfigSource, check_settings, connect
from tensortap._core.host_settings import HostSettings
from tensortap._errors import ConfigError, UsageError, fatal_error, warn
from tensortap._native import Level, Setting, Task
from tensortap._state.step_state import StepState

if TYPE_CHECKING:
    from tensortap._native import Recorder

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep

_MAX_NUMBER = 2**62
_MAX_RANK = 1_000_000


class Controller:
    def __init__(self, source: ConfigSource, adapter: FrameworkAdapter, model: object) -> None:
        self.adapter = adapter
        self.source = source
        self._step = 0
        self._models = Models(adapter, self.warn_once)
        self.model_is_inferred = False  # A callback chose the model, so the next may replace it.
        self._find_roots: Callable[[], Sequence[Root]] = self._models.live
        self._is_starting_up = not source.idle
        self._is_started = False
        self._is_closed = False
        self._custom_apis = RegisteredApis()
        self._state = StepState(adapter, CalledModels(adapter, self._models.live))
        self._saved_values = SavedValues(adapter)
        self._warnings_given: set[str] = set()
        if model is not None:
            self.set_model(model)

        self._begin_run()
        atexit.register(self.close)
        os.register_at_fork(after_in_child=self._leave_parents_session)

    def _begin_run(self) -> None:
        self._step = 0
        self._is_starting_up = not self.source.idle
        self._is_started = self._has_recorded = self._is_closed = False
        self._is_step_open = False  # Unlike _is_started, save() sets this too.
        self.is_before_first_start = True
        self.wanted_config = WantedConfig(self.source)
        self._chosen_rank: int | None = None
        self.is_in_batch = False  # Only enable_dataloader uses this.
        self._attached: Recorder | None = None
        self._side_dump: SideDump = kernels.NoKernelDump()
        self._perturbation: PerturbationCheck | None = None
        self._has_probe = self._has_probed = False
        self.follows_data_loader = bool(self._recorder().setting(Setting.ENABLE_DATALOADER))

    def restart(self, source: ConfigSource, model: object) -> None:
        """End this run and begin another, as a new process would, but with the same custom APIs."""
        if model is not None:
            self.set_model(model)
        self.end_module_dump()
        self._saved_values.end_step()
        self._end_run()
        self._warnings_given.clear()
        self.source = source
        self._begin_run()

    @property
    def has_peers(self) -> bool:
        """Whether the job has several ranks, which can't all begin a new run together."""
        return (self.adapter.rank() or (0, 1))[1] > 1

    @property
    def has_recorded_all_it_will(self) -> bool:
        recorder = self._attached
        if recorder is None or not self._has_recorded or self.was_reconfigured:
            return False
        return recorder.next_selected_step(self._step) < 0

    @property
    def was_reconfigured(self) -> bool:
        return self._config_changes != 0

    @property
    def has_steps_to_record(self) -> bool:
        return self._ranked_recorder().next_selected_step(self._step) >= 0

    @property
    def first_model(self) -> object:
        return next((model for model, _ in self._models.live()), None)

    @property
    def current_step(self) -> int:
        return self._step

    @property
    def has_model(self) -> bool:
        return bool(self._models.live())

    @property
    def lacks_model(self) -> bool:
        return self._records_modules and not self.has_model

    def set_model(self, model: object) -> None:
        self._models.choose(model)
        self.model_is_inferred = False

    def set_rank(self, rank: object) -> None:
        """Use this rank in place of the process group's, from the next step that opens."""
        if (number := _check_number(rank, "rank_id")) > _MAX_RANK:
            raise UsageError(f"rank_id is {rank!r}. Pass at most {_MAX_RANK}.")
        self._chosen_rank = number

    def follow_config(self) -> bool:
        """Take up a new dump path or an edited file. Return whether anything may be recorded.

        A new dump path ends the open step. An edited file waits until that step has ended.
        """
        recorder = self._recorder()
        if not self._has_daemon or not self.wanted_config.is_ahead(not self._is_step_open):
            return True
        self.set_step(self._step)
        if (problem := self.wanted_config.apply(recorder)) is not None:
            self.warn_once(problem)
            return False
        self._enter_step(recorder)
        self.wanted_config.after_applying(recorder)
        return True

    def start_with(self, find_roots: Callable[[], Sequence[Root]]) -> None:
        """Start recording, and call `find_roots` for the models only if this step needs them."""
        self._find_roots = find_roots
        roots: Sequence[Root] = ()
        if self._ranked_recorder().step_is_selected():
            roots = find_roots()
        self._models.hold(roots)
        self.start(token_range=None)

    def add_root(self, model: object, prefix: str) -> None:
        """Record one more model for the rest of a step that has started."""
        self._models.hold([*self._models.live(), (model, prefix)])
        if self._is_started and self.adapter.find_apis_in([model]):
            self.reinstall()
        if self._attached is not None and self._is_started and self._hooks_modules:
            self._models.register_one_more(self._attached, (model, prefix))

    def start(self, token_range: object, scheduled_tokens: object = None) -> None:
        limits = None if token_range is None else _check_token_range(token_range)
        models = self._models.live()
        if limits is not None and not models:
            raise UsageError(
                "token_range counts a model's calls, but no model was given. Call start(model, "
                "token_range)."
            )
        if self._level == Level.DEBUG:
            return
        recorder = self._ranked_recorder()
        # The framework's mode may have been set since the config was read.
        self._refuse_if_unsupported(recorder)
        self._is_starting_up = False
        unseen = []
        if recorder.step_is_selected():
            if not self._choose_slices(recorder, scheduled_tokens):
                return
            unseen = self._hook(recorder)
            if limits is not None:
                recorder.limit_to_calls(models[0][0], *limits, self._side_dump.set_on)
        self._is_started = recorder.start()
        self._has_recorded |= self._is_started
        self._side_dump.set_on(self._is_started and limits is None)
        if self._is_started:
            self._is_step_open, self.is_before_first_start = True, False
            self._state.begin(recorder, self._settings)
            for sentence in unseen:
                recorder.note_unseen(sentence)
            if (reason := self._why_unsupported(recorder)) is not None:
                recorder.note_missing(reason)

    def prepare_for_capture(self) -> None:
        """Have a graph that is captured now measure its tensors, for the sake of later steps."""
        if not self._is_started and (self._settings.watches_file or self.has_steps_to_record):
            self._hook(recorder := self._recorder())
            self._choose_slices(recorder, scheduled_tokens=None)
            recorder.start_taping()

    def call_before(self, function: Callable[..., object], before: Callable[[], None]) -> None:
        self._recorder().call_before(function, before)

    def _hook(self, recorder: Recorder) -> list[str]:
        """Intercept what this step records. Return a sentence for each thing that can't be."""
        models = self._models.live()
        # Both calls must run, so this uses `|` and not `or`.
        if self.adapter.find_new_apis() | self.adapter.find_apis_in([m for m, _ in models]):
            self.reinstall()
        problems = self._custom_apis.register_paths(recorder, self._settings.custom_api)
        for problem in problems:
            self.warn_once(problem)
        return problems + self._models.register(recorder, models if self._hooks_modules else [])

    def _choose_slices(self, recorder: Recorder, scheduled_tokens: object) -> bool:
        """Apply `slice` and `request_id`. Return False if the batch lacks that request."""
        slices, request = list(self._settings.slices), self._settings.request_id
        if request and scheduled_tokens is None:
            self.warn_once(
                "`request_id` has no effect, because start() was given no scheduled_tokens."
            )
        elif request:
            if (rows := slicing.rows_of_request(request, scheduled_tokens)) is None:
                self.warn_once(f"steps whose batch lacks the request {request} are not recorded.")
                return False
            slices.append(rows)
        cuts = slices and self.adapter.can_slice_tensors
        recorder.cut_tensors(slicing.cut_by(slices, self.adapter.tensor_kit) if cuts else None)
        return True

    def stop(self) -> None:
        if self._attached is not None and self._level != Level.DEBUG:
            if self._perturbation is not None:
                self._perturbation.rerun_backward_calls()
            self._side_dump.set_on(False)
            self._state.pause()
            self._attached.stop()

    def note_failure(self, error: BaseException) -> None:
        if self._attached is not None:
            frames = list(traceback.walk_tb(error.__traceback__))
            # Our frames are skipped, because our wrappers only pass the framework's errors on.
            theirs = [f for f in frames if not f[0].f_code.co_filename.startswith(_PACKAGE_FOLDER)]
            frame, line = (theirs or frames)[-1]
            place = f"{frame.f_code.co_filename}:{line}"
            self._attached.note_cut_short(f"{type(error).__name__} was raised at {place}.")

    def step(self, dump: bool = True) -> None:
        # The gradient probe follows the optimizer's steps instead.
        if self._task != Task.GRAD_PROBE:
            self.set_step(self._step + bool(dump), discards=not dump)

    def probe_gradients(self, subject: object, lock: AbstractContextManager[object]) -> None:
        """Sample the gradients before each optimizer step, holding `lock` during each sample."""
        if self._task != Task.GRAD_PROBE:
            return
        if self._has_probe:
            self.warn_once("monitor() has been called already, so this call is ignored.")
            return
        recorder = self._recorder()
        probe = GradientProbe(recorder, self.adapter.tensor_kit, check_settings(recorder))

        def sample(gradients: list[tuple[str, Any]]) -> None:
            with lock:
                # The recorder belongs to the parent process, or to an earlier run.
                if recorder is not self._attached:
                    return
                self._has_probed = True
                if self._ranked_recorder().start():
                    probe.sample(gradients)
                self.set_step(self._step + 1)

        probe.check_names(self.adapter.training_kit.before_each_update(subject, sample))
        self._has_probe = True

    def set_step(self, step: object, discards: bool = False) -> None:
        self._step = _check_number(step, "The step")
        self._is_started = self._is_step_open = False
        self._saved_values.end_step()
        self._state.end()
        if self._attached is not None:
            if discards:
                self._side_dump.set_on(False)
                self._attached.discard_step(self._step)
            self._enter_step(self._attached)

    def save(self, value: object, name: str, save_backward: bool) -> None:
        if not self.follow_config():
            return
        if self._level != Level.DEBUG or self._task not in {Task.STATISTICS, Task.TENSOR}:
            self.warn_once(
                "save() does nothing unless the level is debug and the task is statistics or "
                "tensor."
            )
            return
        recorder = self._ranked_recorder()
        if self._saved_values.accepts(value, name, save_backward) and recorder.start():
            self._is_step_open = True
            self._state.begin(recorder, self._settings)
            self._saved_values.save(recorder, value, name, save_backward)

    def register_custom_api(self, owner: object, attribute: str, prefix: str | None) -> None:
        self._custom_apis.register(self._attached, owner, attribute, prefix)

    def restore_custom_api(self, owner: object, attribute: str) -> None:
        self._custom_apis.restore(self._attached, owner, attribute)

    def begin_module_dump(self, module: object, name: str) -> None:
        recorded = self._models.live() if self._records_modules else []
        self._models.begin_dump(self._attached, module, name, recorded)

    def end_module_dump(self) -> None:
        self._models.end_dump(self._attached)

    def call_unrecorded(self, function: Callable[[], None]) -> None:
        if self._attached is None:
            function()
        else:
            self._attached.call_unrecorded(function, ())

    def report_unseen(self, sentence: str) -> None:
        """Warn the user once and add a note to the manifest, if this step is being recorded."""
        if self._attached is not None and self._is_started:
            self.warn_once(sentence)
            self._attached.note_unseen(sentence)

    def warn_once(self, message: str) -> None:
        if message not in self._warnings_given:
            self._warnings_given.add(message)
            warn(message)

    def close(self) -> None:
        self._end_run(fatal_error())

    def _end_run(self, error: BaseException | None = None) -> None:
        if self._attached is not None and not self._is_closed:
            self._is_closed = True
            self._state.end()
            self._close_checks()
            if self._level == Level.DEBUG:
                self._attached.stop()  # save() needs no stop(), so the step isn't cut short.
            elif not self._is_started and error is not None and error.__traceback__:
                self.note_failure(error)
            self._side_dump.close()
            self._attached.close()

    def reinstall(self) -> None:
        """Intercept the APIs that have been added to the adapter's table."""
        if self._attached is not None:
            self.adapter.install(self._attached)

    def _close_checks(self) -> None:
        if self._perturbation is not None:
            self._perturbation.report()
        if self._task == Task.GRAD_PROBE and not self._has_probed:
            warn(
                "grad_probe wrote nothing, as no optimizer stepped the parameters that were "
                "passed to monitor()."
                if self._has_probe
                else "grad_probe wrote nothing. Call the debugger's monitor() before training."
            )

    @property
    def _records_modules(self) -> bool:
        # Without a daemon, the level is unknown.
        return self._has_daemon and (
            self._level in {Level.MODULES, Level.MIX} or self._settings.tokens
        )

    @property
    def _hooks_modules(self) -> bool:
        return self._records_modules and self.adapter.calls_modules_eagerly()

    def _recorder(self) -> Recorder:
        """Return the recorder, and attach on first use.

        A forked child therefore attaches only if it records something itself.
        """
        if self._attached is None:
            self.wanted_config.before_connecting()
            recorder, self._has_daemon = connect(self.source, self.adapter)
            self.wanted_config.after_connecting(recorder)
            self._read_settings(recorder)
            try:
                self._refuse_if_unsupported(recorder)
            except ConfigError:
                recorder.close()
                raise
            self._attached = recorder
            self.adapter.install(self._attached)
            self._custom_apis.install(self._attached)
            self._side_dump = self.adapter.side_dump(
                recorder, kernels.attach(recorder, self.adapter), self._find_models
            )
            if recorder.setting(Setting.TASK) == Task.FREE_BENCHMARK:
                self._perturbation = PerturbationCheck(
                    recorder, self.adapter, check_settings(recorder)
                )
            self._enter_step(self._attached)
        return self._attached

    def _refuse_if_unsupported(self, recorder: Recorder) -> None:
        """Raise ConfigError during start-up. Later, start() puts the reason in the manifest."""
        may_refuse = self._is_starting_up and self._has_daemon
        if may_refuse and (reason := self._why_unsupported(recorder)) is not None:
            raise ConfigError(reason)

    def _why_unsupported(self, recorder: Recorder) -> str | None:
        if (self._settings.slices or self._settings.request_id) and (
            not self.adapter.can_slice_tensors
        ):
            return "`slice` and `request_id` work only with PyTorch. Remove them."
        if self._settings.tokens and self.adapter.token_kit is None:
            return "`tokens` works only with PyTorch. Remove it."
        return self.adapter.why_unsupported(recorder)

    def _read_settings(self, recorder: Recorder) -> None:
        self._config_changes = recorder.setting(Setting.CHANGES)
        self._settings = HostSettings.of(recorder)
        if self.adapter.name_operators_as_apis(self._settings.custom_op_namespaces):
            self.reinstall()

    def _enter_step(self, recorder: Recorder) -> None:
        if self._perturbation is not None:
            self._perturbation.end_step()
        self._side_dump.set_step(self._step)
        self.adapter.set_step(recorder, self._step)
        # A running job can be reconfigured from outside, with effect from a new step.
        self._task = Task(recorder.setting(Setting.TASK))
        self._level = Level(recorder.setting(Setting.LEVEL))
        if recorder.setting(Setting.CHANGES) != self._config_changes:
            self._read_settings(recorder)

    def _ranked_recorder(self) -> Recorder:
        recorder = self._recorder()
        rank = self.adapter.rank()
        if self._chosen_rank is not None:
            rank = self._chosen_rank, 1 if rank is None else rank[1]
        if rank is not None:
            recorder.set_rank(*rank)
        return recorder

    def _find_models(self) -> Sequence[Root]:
        """Return the models, even in a step that isn't recorded."""
        return self._find_roots()

    def _leave_parents_session(self) -> None:
        if self._attached is not None:
            self._state.forget_tokens()
            self._state.end()
            self._attached.abandon()
            self._attached = None
        self._side_dump = kernels.NoKernelDump()
        self._perturbation = None
        self.follows_data_loader = False


def _check_number(value: Any, what: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not 0 <= value < _MAX_NUMBER:
        raise UsageError(f"{what} is {value!r}. Pass an integer that is 0 or more.")
    return operator.index(value)


def _check_token_range(value: object) -> tuple[int, int]:
    if isinstance(value, (list, tuple)) and len(value) == len(("first", "last")):
        first, last = (_check_number(end, "An end of token_range") for end in value)
        if first <= last:
            return first, last
    raise UsageError(f"token_range is {value!r}. Pass [first, last], with 0 <= first <= last.")
