"""Makes the calls of start() and step() that an unmodified script lacks.

A step begins when the script calls a model. It ends when the optimizers have stepped, or with that
forward pass if the script has no optimizer. The process attaches at its first step, so a launcher
that only imports the framework never attaches.
"""

from __future__ import annotations

import atexit
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from tensortap._control import debugger
from tensortap._control.controller import Controller
from tensortap._control.loop import Loop
from tensortap._control.monitor_starter import MonitorStarter
from tensortap._control.preload_settings import PreloadSettings, StepAt
from tensortap._control.roots import FoundRoots, NamedRoots
from tensortap._core import job_errors
from tensortap._errors import ConfigError, fatal_error, warn

_Arguments = ParamSpec("_Arguments")


def drive_steps(loop: Loop) -> None:
    try:
        settings = PreloadSettings.of(os.environ)
    except ConfigError as error:
        # A script that guards `import torch` would swallow an Exception, but not SystemExit.
        raise SystemExit(f"tensortap: {error}") from None
    driver = StepDriver(loop, settings)
    if debugger.register_step_driver(driver.detach):
        loop.watch(driver)


def _event(
    method: Callable[Concatenate[StepDriver, _Arguments], object],
) -> Callable[Concatenate[StepDriver, _Arguments], bool]:
    """Make a method run under the lock, and keep our own errors from reaching the script."""

    @functools.wraps(method)
    def guarded(self: StepDriver, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> bool:
        with self.lock:
            try:
                return not self.is_detached and bool(method(self, *args, **kwargs))
            except Exception as error:
                if job_errors.is_marked(error):
                    raise
                was_attached = self.has_attached
                self.detach(error)
                if isinstance(error, ConfigError) and not was_attached:
                    raise SystemExit(f"tensortap: {error}") from None
                warn(
                    f"nothing more will be recorded, because tensortap failed with {error!r}. "
                    "Training continues."
                )
                return False

    return guarded


class StepDriver:
    _first_called: int  # This is the id of the step's first module, or 0.
    _running: int  # This counts the model calls that are running, on any thread.

    def __init__(self, loop: Loop, settings: PreloadSettings) -> None:
        self.is_detached = False
        self.optimizer_steps = 0
        self._loop = loop
        self._settings = settings
        self._step_at = settings.step_at
        self._found = FoundRoots(loop.models)
        names = settings.model_names
        self._named = NamedRoots(loop.models, names) if names else None
        # The keys are the optimizers' ids, in the order in which the script made the optimizers.
        self._optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._monitor = MonitorStarter(loop, settings.monitor_path)
        self._controller: Controller | None = None
        self._begin_process()
        os.register_at_fork(after_in_child=self._begin_process)

    @property
    def has_attached(self) -> bool:
        return self._controller is not None

    @_event
    def before_forward(self, module: object) -> bool:
        """Return whether `module` is a model, in which case after_forward must follow."""
        if self._loop.models.is_side_call():
            return False
        root = self._found.root_of(module)
        if root is None and self._named is None:
            return False
        is_repeat = id(module) == self._first_called and self._running == 0
        if self._stepped or (is_repeat and self._ends_at(StepAt.FORWARD)):
            self._end_step()
        new_root = None
        if root is not None and self._named is None:
            new_root = self._found.place(root, self._optimizers.values())
        if not self._is_open:
            self._begin_step()
        elif new_root is not None and self._controller is not None:
            self._controller.add_root(*new_root)
        if self._controller is not None:
            roots, optimizers = (self._named or self._found).roots, list(self._optimizers.values())
            self._monitor.before_forward(roots, optimizers, self._controller.current_step)
        self._first_called = self._first_called or id(module)
        self._running += 1
        return True

    @_event
    def after_forward(self, module: object, returned: bool) -> None:
        self._running = max(self._running - 1, 0)
        # With gradients on, a backward pass may follow, so the step lasts until the next forward
        # pass.
        if (
            returned
            and self._running == 0
            and self._ends_at(StepAt.FORWARD)
            and not self._loop.models.tracks_gradients()
            and self._found.root_of(module) is module
        ):
            self._end_step()

    @_event
    def note_optimizer(self, optimizer: object) -> None:
        self._optimizers[id(optimizer)] = optimizer
        self._monitor.note_optimizer(optimizer)
        if self._step_at is StepAt.AUTO:
            self._step_at = StepAt.OPTIMIZER

    @_event
    def before_optimizer(self, optimizer: object) -> None:
        self.note_optimizer(optimizer)
        self.optimizer_steps += 1
        if self._ends_at(StepAt.OPTIMIZER) and not self._loop.models.is_side_call():
            if id(optimizer) in self._stepped:
                self._end_step()
            if not self._is_open:
                self._begin_step()

    @_event
    def after_optimizer(self, optimizer: object) -> None:
        """End the step once every optimizer has stepped.

        Otherwise the next forward pass ends it.
        """
        if not self._is_open or not self._ends_at(StepAt.OPTIMIZER):
            return
        self._stepped.add(id(optimizer))
        if self._stepped.issuperset(self._optimizers):
            had_forward = self._first_called != 0
            self._end_step()
            # The script calls no module that we can see, so nothing else would begin the next step.
            if not had_forward:
                self._begin_step()

    @_event
    def before_batch(self) -> None:
        self._end_step()

    @_event
    def before_whole_step(self, optimizer: object, model: object | None) -> None:
        """Begin a step for one call that runs the model, the backward pass and the optimizer."""
        self.note_optimizer(optimizer)
        self._end_step()
        if model is not None:
            self.before_forward(model)
        if not self._is_open:
            self._begin_step()

    @_event
    def after_whole_step(self, returned: bool) -> None:
        self._running = 0
        if returned:  # If the call raised, the step stays open, and is later marked as cut short.
            self._end_step()

    def detach(self, error: BaseException | None = None) -> None:
        """Finish the files and detach, for example because the script has made its own debugger."""
        with self.lock:
            if not self.is_detached:
                self.is_detached = True
                self._loop.unwatch()
            controller, self._controller = self._controller, None
            if controller is not None:
                if error is not None and error.__traceback__ is not None:
                    controller.note_failure(error)
                controller.stop()
                controller.close()

    def _begin_process(self) -> None:
        self.lock = threading.RLock()
        self._is_open = False
        self._first_called = 0
        self._stepped: set[int] = set()
        self._running = 0
        self._finishes_at_exit = False

    def _ends_at(self, event: StepAt) -> bool:
        return event is (StepAt.FORWARD if self._step_at is StepAt.AUTO else self._step_at)

    def _begin_step(self) -> None:
        controller = self._controller or self._attach()
        if not self._finishes_at_exit:
            self._finishes_at_exit = True
            _at_exit(lambda: self.detach(fatal_error()))
        self._is_open = True
        if not controller.follow_config():
            return
        controller.start_with((self._named or self._found).roots)
        for name in self._named.missing if self._named else ():
            seen = ", ".join(sorted(self._found.root_classes())) or "none yet"
            controller.report_unseen(
                f"--model {name} is no variable that holds a module in the running code, and is "
                f"not the name of a module's class. The classes of the models called are: {seen}."
            )

    def _end_step(self) -> None:
        was_open, self._is_open = self._is_open, False
        self._first_called = 0
        self._stepped.clear()
        if was_open and self._controller is not None:
            self._controller.step()

    def _attach(self) -> Controller:
        # Another framework's driver would write to the same folders.
        debugger.detach_step_drivers(but=self.detach)
        adapter = self._loop.make_adapter()
        self._controller = controller = Controller(self._settings.source, adapter, model=None)
        controller.set_step(self._settings.init_step)
        if controller.follows_data_loader and self._settings.step_at is StepAt.AUTO:
            self._step_at = StepAt.BATCH
        # Each batch of an evaluation before training would otherwise count as a step.
        if self._step_at is StepAt.AUTO and self._loop.is_going_to_train():
            self._step_at = StepAt.OPTIMIZER
        if self._step_at is StepAt.BATCH:
            adapter.around_each_batch(self.before_batch, lambda: None)
        return controller


def _at_exit(finish: Callable[[], None]) -> None:
    atexit.register(finish)
    # multiprocessing ends a forked child without running atexit's functions.
    process = sys.modules.get("multiprocessing.process")
    if process is not None and process.parent_process() is not None:
        sys.modules["multiprocessing.util"].Finalize(None, finish, exitpriority=0)
