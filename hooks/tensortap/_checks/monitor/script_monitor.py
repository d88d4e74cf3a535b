"""Starts the monitor for an unmodified script, which never calls set_monitor."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from tensortap._checks.monitor.trainer_mon import Monitor
from tensortap._core.kits import OptimizerView, TrainingKit


class ScriptMonitor:
    def __init__(self, monitor_type: Callable[[], type[Monitor]], path: str) -> None:
        self._monitor_type = monitor_type
        self._path = path
        self._followed: weakref.WeakSet[Any] = weakref.WeakSet()
        self._monitor: Monitor | None = None
        self._optimizer: object = None

    @functools.cached_property
    def _kit(self) -> TrainingKit:
        return self._monitor_type()._adapter_type().training_kit

    def follow(self, optimizer: object) -> None:
        """Prepare to see the optimizer's steps.

        This can't wait for start(), since Lightning calls the model inside the optimizer's step.
        """
        if optimizer not in self._followed:
            self._followed.add(optimizer)
            key = id(optimizer)
            self._kit.around_steps(
                optimizer, functools.partial(self._before, key), functools.partial(self._after, key)
            )

    def start(self, models: Sequence[object], optimizer: object, first_step: int) -> None:
        self.follow(optimizer)
        monitor = self._monitor_type()(self._path)
        monitor._set_job(list(models), optimizer, None, None, None, first_step)
        self._monitor, self._optimizer = monitor, optimizer

    def _before(self, key: int, view: OptimizerView) -> None:
        if self._monitor is not None and key == id(self._optimizer):
            self._monitor._before_step(view)

    def _after(self, key: int, view: OptimizerView, result: object) -> None:
        if self._monitor is not None and key == id(self._optimizer):
            self._monitor._after_step(view, result)
