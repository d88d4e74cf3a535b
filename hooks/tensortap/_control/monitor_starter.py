"""Chooses the models and the optimizer that `tensortap run --monitor` watches."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from tensortap._checks.monitor.script_monitor import ScriptMonitor
from tensortap._control.loop import Loop
from tensortap._core import job_errors
from tensortap._core.adapter import Root
from tensortap._errors import warn


class MonitorStarter:
    def __init__(self, loop: Loop, config_path: str | None) -> None:
        self._loop = loop
        # This is None once the monitor has started or failed, or if none is wanted.
        self._waiting = ScriptMonitor(loop.monitor_type, config_path) if config_path else None
        self._tried: set[tuple[int, ...]] = set()

    def note_optimizer(self, optimizer: object) -> None:
        if self._waiting is not None:
            with self._giving_up_on_failure():
                self._waiting.follow(optimizer)

    def before_forward(
        self, find_roots: Callable[[], Sequence[Root]], optimizers: Sequence[object], step: int
    ) -> None:
        """Start the monitor if one of the optimizers trains one of the models."""
        if self._waiting is None or not optimizers:
            return
        with self._giving_up_on_failure():
            models = [model for model, _ in find_roots()]
            # The search is slow, so it is repeated only for another model or optimizer.
            if (key := tuple(map(id, (*models, *optimizers)))) in self._tried:
                return
            self._tried.add(key)
            if (found := self._choose(models, optimizers)) is not None:
                monitor, self._waiting = self._waiting, None
                monitor.start(*found, step)

    def _choose(
        self, models: list[object], optimizers: Sequence[object]
    ) -> tuple[list[object], object] | None:
        kit = self._loop.models
        for optimizer in optimizers:
            # A trainer's inner optimizer holds copies of the parameters.
            if models and (trainer := self._loop.trainer_around(optimizer)) is not None:
                return models, trainer
        holdings = [set(map(id, kit.optimized_by(each))) for each in optimizers]
        # A script may replace an optimizer, and the old one lives on until it is collected.
        current = [
            (optimizer, held)
            for at, (optimizer, held) in enumerate(zip(optimizers, holdings, strict=True))
            if not any(held <= later for later in holdings[at + 1 :])
        ]
        for optimizer, held in current:
            trained = [
                each for each in models if not held.isdisjoint(map(id, kit.parameters(each)))
            ]
            if trained:
                if len(optimizers) > 1:
                    warn(
                        f"the script has {len(optimizers)} optimizers, and the monitor follows "
                        f"only one {type(optimizer).__name__}. To follow each, use TrainerMon."
                    )
                return trained, optimizer
        return None

    @contextlib.contextmanager
    def _giving_up_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if job_errors.is_marked(error):
                raise
            self._waiting = None
            warn(f"the monitor could not start: {error} Training continues.")
