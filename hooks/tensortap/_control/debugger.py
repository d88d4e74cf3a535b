"""Defines the methods that every framework's PrecisionDebugger has."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, cast

from tensortap._control.controller import Controller
from tensortap._control.reruns import Reruns
from tensortap._control.service import Service
from tensortap._core.adapter import FrameworkAdapter
from tensortap._core.connection import ConfigSource
from tensortap._errors import UsageError

Path = str | os.PathLike[str]


class _Process:
    """Holds the state that all debugger classes share. The keys are frameworks' names."""

    lock = threading.RLock()
    debuggers: ClassVar[dict[str, Debugger]] = {}
    controllers: ClassVar[dict[str, Controller]] = {}
    reruns: ClassVar[dict[str, Reruns]] = {}
    loader_followers: ClassVar[set[str]] = set()
    step_drivers: ClassVar[list[Callable[[], None]]] = []


def _renew_lock() -> None:
    _Process.lock = threading.RLock()


# The thread that held the lock at the fork doesn't exist in the child.
os.register_at_fork(after_in_child=_renew_lock)


class _Locked:
    """Holds the lock and provides a framework's controller during a `with` block."""

    def __init__(self, framework: str) -> None:
        self._framework = framework

    def __enter__(self) -> Controller:
        if not debugger_exists(self._framework):
            raise UsageError("No PrecisionDebugger has been made yet. Make one first.")
        self._lock = _Process.lock
        self._lock.acquire()
        return _Process.controllers[self._framework]

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


def controlling(framework: str) -> _Locked:
    return _Locked(framework)


def debugger_exists(framework: str) -> bool:
    return framework in _Process.controllers


def register_step_driver(detach: Callable[[], None]) -> bool:
    """Have `detach` called when the script makes a debugger. Return False if one exists already."""
    _Process.step_drivers.append(detach)
    return not _Process.controllers


def detach_step_drivers(but: Callable[[], None] | None = None) -> None:
    for detach in _Process.step_drivers:
        if detach != but:
            detach()


class Debugger:
    """Records the calls of a training run.

    A process has one debugger for each framework, and making another returns the first. Every
    method may be called on the class or on the object, from any thread.
    """

    _adapter_type: ClassVar[type[FrameworkAdapter]]

    def __new__(cls, *_args: Any, **_kwargs: Any) -> Any:
        with _Process.lock:
            return _Process.debuggers.setdefault(cls._adapter_type.framework, super().__new__(cls))

    @classmethod
    def _controlling(cls) -> _Locked:
        return controlling(cls._adapter_type.framework)

    def __init__(
        self,
        config_path: Path | None = None,
        task: str | None = None,
        dump_path: Path | None = None,
        level: str | None = None,
        model: object = None,
        step: Sequence[int | str] | int | str | None = None,
    ) -> None:
        """Read msprobe's config.json. The other arguments replace the keys of the same name.

        A notebook's cell that calls it again begins a new run, from step 0.
        Raises ConfigError if the config is bad or the dump path can't be written.
        """
        if step is None and _holds_steps(model):  # msprobe 26 has `step` in this position.
            model, step = None, cast("Sequence[int | str]", model)
        with _Process.lock:
            source = ConfigSource.of(
                config_path, task=task, dump_path=dump_path, level=level, step=step
            )
            framework = self._adapter_type.framework
            if (controller := _Process.controllers.get(framework)) is not None:
                _Process.reruns[framework].note_construction(source, model)
            else:
                detach_step_drivers()
                controller = Controller(source, self._adapter_type(), model)
                _Process.controllers[framework] = controller
                _Process.reruns[framework] = Reruns(controller)
            if controller.follows_data_loader and framework not in _Process.loader_followers:
                _Process.loader_followers.add(framework)
                _follow_data_loader(controller)

    @property
    def service(self) -> Service:
        """The members of msprobe's service that frameworks use, such as `config.dump_path`."""
        return Service(self._controlling)

    @classmethod
    def start(
        cls,
        model: object = None,
        token_range: Sequence[int] | None = None,
        rank_id: int | None = None,
        scheduled_tokens: Mapping[str, int] | None = None,
    ) -> None:
        """Start recording, if this step and rank are selected.

        Levels L0 and mix need a module or a list of modules, which later calls may leave out. With
        `token_range=[a, b]`, only calls a to b of the model are recorded, counted from 0. `rank_id`
        replaces this process's rank. `scheduled_tokens` maps each request in the batch to its
        number of tokens, for the config's `request_id`.
        """
        with cls._controlling() as controller:
            _Process.reruns[controller.adapter.framework].before_start(model)
            if model is not None:
                controller.set_model(model)
            if rank_id is not None:
                controller.set_rank(rank_id)
            if controller.follows_data_loader:
                controller.warn_once("start() is ignored, since enable_dataloader is on.")
            elif not controller.follow_config():
                return
            elif controller.lacks_model and not controller.was_reconfigured:
                raise UsageError("Levels L0 and mix record a model's modules. Call start(model).")
            else:
                controller.start(token_range, scheduled_tokens)
                if controller.lacks_model:
                    controller.report_unseen(
                        "No module is recorded, because start() was given no model. Call "
                        "start(model)."
                    )

    @classmethod
    def stop(cls) -> None:
        """Stop recording, and return once the step's files are readable."""
        with cls._controlling() as controller:
            if controller.follows_data_loader:
                controller.warn_once("stop() is ignored, since enable_dataloader is on.")
            else:
                controller.stop()

    @classmethod
    def forward_backward_dump_end(cls) -> None:
        """Stop recording. This is msprobe's other name for stop()."""
        cls.stop()

    @classmethod
    def step(cls, dump: bool = True) -> None:
        """Stop recording, finish the step's files, and go on to the next step.

        With `dump=False`, the step's files are deleted and its number is used again.
        """
        with cls._controlling() as controller:
            controller.step(dump)

    @classmethod
    @contextlib.contextmanager
    def record(
        cls, model: object = None, token_range: Sequence[int] | None = None
    ) -> Iterator[None]:
        """Record the `with` block as a step: start(), then stop() and step() even if it raises."""
        cls.start(model, token_range)
        try:
            yield
        except BaseException as error:
            with cls._controlling() as controller:
                controller.note_failure(error)
            raise
        finally:
            cls.step()

    @classmethod
    def set_init_step(cls, step: int) -> None:
        """Make `step` the current step, as when resuming from a checkpoint."""
        with cls._controlling() as controller:
            controller.set_step(step)

    @classmethod
    def save(cls, variable: object, name: str, save_backward: bool = True) -> None:
        """At level debug, describe `variable` in debug.json, and later its gradient."""
        with cls._controlling() as controller:
            controller.save(variable, name, save_backward)

    @classmethod
    def monitor(cls, model: object) -> None:
        """Under the task grad_probe, sample the model's gradients before each optimizer step."""
        with cls._controlling() as controller:
            controller.probe_gradients(model, cls._controlling())

    @classmethod
    def register_custom_api(cls, module: object, api: str, api_prefix: str | None = None) -> None:
        """Record calls of the attribute `api` of a module, class or object as API calls."""
        with cls._controlling() as controller:
            controller.register_custom_api(module, api, api_prefix)

    @classmethod
    def restore_custom_api(cls, module: object, api: str) -> None:
        """Undo register_custom_api."""
        with cls._controlling() as controller:
            controller.restore_custom_api(module, api)


def _holds_steps(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, (int, str)) for v in value)


def _follow_data_loader(controller: Controller) -> None:
    def end_step() -> None:
        with controlling(controller.adapter.framework):
            if controller.follows_data_loader and controller.is_in_batch:
                controller.is_in_batch = False
                controller.step()

    def start_step() -> None:
        with controlling(controller.adapter.framework):
            if controller.follows_data_loader:
                if controller.lacks_model:
                    controller.warn_once(
                        "no module is recorded. Pass PrecisionDebugger(model=...)."
                    )
                controller.is_in_batch = True
                if controller.follow_config():
                    controller.start(token_range=None)

    controller.adapter.around_each_batch(end_step, start_step)
