"""Declares what each framework supplies so that an unmodified script's loop can be followed."""

from __future__ import annotations

import abc
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensortap._core.autopilot import Autopilot
    from tensortap._core.support import Support


class Loop(abc.ABC):
    module_type: type

    @abc.abstractmethod
    def watch(self, autopilot: Autopilot) -> None:
        """Tell `autopilot` of optimizers, their steps, and the outermost module calls."""

    @abc.abstractmethod
    def unwatch(self) -> None: ...

    @abc.abstractmethod
    def make_support(self) -> Support: ...

    @abc.abstractmethod
    def is_aside(self) -> bool:
        """Return whether a loader's worker, a compiler or a backward pass is making this call."""

    @abc.abstractmethod
    def tracks_gradients(self) -> bool: ...

    @abc.abstractmethod
    def children(self, module: Any) -> Iterable[object]:
        """Return the direct submodules of `module`, which may be only half built."""

    @abc.abstractmethod
    def is_makeshift(self, module: object) -> bool:
        """Return whether the module may only borrow its children, as a compiler's graph does."""

    @abc.abstractmethod
    def parameters(self, module: Any) -> Iterable[object]:
        """Return the parameters of the module and of all its submodules."""

    @abc.abstractmethod
    def optimized_by(self, optimizer: Any) -> Iterable[object]: ...
