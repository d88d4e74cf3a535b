"""Declares what each framework supplies so that a script's models can be found and named."""

from __future__ import annotations

import abc
from collections.abc import Iterable
from typing import Any


class ModelKit(abc.ABC):
    module_type: type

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

    @abc.abstractmethod
    def unwrapped(self, module: Any) -> object:
        """Return the model inside wrappers such as DistributedDataParallel, or else `module`."""

    def class_name(self, module: object) -> str:
        """Return the name of the class that the user wrote."""
        return type(module).__name__
