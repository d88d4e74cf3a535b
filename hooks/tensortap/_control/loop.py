"""Declares what each framework supplies so that an unmodified script's loop can be followed."""

from __future__ import annotations

import abc
from typing import Protocol

from tensortap._checks.monitor.trainer_mon import Monitor
from tensortap._core.adapter import FrameworkAdapter
from tensortap._core.model_kit import ModelKit


class LoopListener(Protocol):
    """Receives the events of a training loop. StepDriver describes them."""

    optimizer_steps: int

    def before_forward(self, module: object, /) -> bool: ...
    def after_forward(self, module: object, returned: bool, /) -> object: ...
    def note_optimizer(self, optimizer: object, /) -> object: ...
    def before_optimizer(self, optimizer: object, /) -> object: ...
    def after_optimizer(self, optimizer: object, /) -> object: ...
    def before_whole_step(self, optimizer: object, model: object, /) -> object: ...
    def after_whole_step(self, returned: bool, /) -> object: ...


class Loop(abc.ABC):
    models: ModelKit

    @abc.abstractmethod
    def watch(self, listener: LoopListener) -> None:
        """Tell `listener` of optimizers, their steps, and the outermost module calls."""

    @abc.abstractmethod
    def unwatch(self) -> None: ...

    @abc.abstractmethod
    def make_adapter(self) -> FrameworkAdapter: ...

    @abc.abstractmethod
    def monitor_type(self) -> type[Monitor]:
        """Import and return TrainerMon.

        The loop can't import it at first, because the script may be in the middle of that import.
        """

    def trainer_around(self, optimizer: object) -> object | None:
        """Return the optimizer of DeepSpeed or Megatron that holds this one, if there is one."""
        return None

    def is_going_to_train(self) -> bool:
        """Return whether the script is expected to make an optimizer, although it has none yet."""
        return False
