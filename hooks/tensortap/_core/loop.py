"""What each framework supplies so that an unmodified script's training loop can be followed."""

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
        """Tell `autopilot` of optimizers, their steps, and module calls that no other encloses."""

    @abc.abstractmethod
    def unwatch(self) -> None: ...

    @abc.abstractmethod
    def make_support(self) -> Support: ...

    @abc.abstractmethod
    def is_aside(self) -> bool:
        """Tell whether a loader's worker, a compiler or a backward pass is making this call."""

    @abc.abstractmethod
    def tracks_gradients(self) -> bool: ...

    @abc.abstractmethod
    def children(self, module: Any) -> Iterable[object]:
        """Return the modules that it names. It may be only half built."""

    @abc.abstractmethod
    def is_makeshift(self, module: object) -> bool:
        """Tell whether it may only borrow its children, as a compiler's graph does."""

    @abc.abstractmethod
    def parameters(self, module: Any) -> Iterable[object]:
        """Return those of the modules inside it too."""

    @abc.abstractmethod
    def optimized_by(self, optimizer: Any) -> Iterable[object]: ...
