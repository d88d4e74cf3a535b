"""Declares what each framework supplies so that an unmodified script's loop can be followed."""

from __future__ import annotations

import abc
from collections.abc import Iterable
from typing import Any, Protocol

from tensortap._core.adapter import FrameworkAdapter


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
    module_type: type

    @abc.abstractmethod
    def watch(self, listener: LoopListener) -> None:
        """Tell `listener` of optimizers, their steps, and the outermost module calls."""

    @abc.abstractmethod
    def unwatch(self) -> None: ...

    @abc.abstractmethod
    def make_adapter(self) -> FrameworkAdapter: ...

    @abc.abstractmethod
    def is_side_call(self) -> bool:
        """Return whether a loader's worker, a compiler or a backward pass is making this call."""

    @abc.abstractmethod
    def tracks_gradients(self) -> bool: ...

    @abc.abstractmethod
    def children(self, module: Any) -> Iterable[object]:
        """Return the direct submodules of `module`, which may be only half built."""

    @abc.abstractmethod
    def borrows_children(self, module: object) -> bool:
        """Return whether the module may only borrow its children, as a compiler's graph does."""

    @abc.abstractmethod
    def parameters(self, module: Any) -> Iterable[object]:
        """Return the parameters of the module and of all its submodules."""

    @abc.abstractmethod
    def optimized_by(self, optimizer: Any) -> Iterable[object]: ...
