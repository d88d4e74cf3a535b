"""Declares how a framework reports its optimizers' steps, so that state.json can record them."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from tensortap._core.kits import Tensor

# hooks/native/calls/update_calls.h describes these two functions.
After = Callable[[bool, Any], object]
Before = Callable[[list[Any], dict[str, Any]], After | None]


class Group(NamedTuple):
    settings: Mapping[str, object]
    parameters: Sequence[Tensor]  # These are the model's own, and not an optimizer's copies.
    own_names: Sequence[str] = ()  # These name the parameters that are in no known model.


class Members(NamedTuple):
    """Lists a module's direct members by name. A member may be None."""

    parameters: Iterable[tuple[str, Tensor]]
    buffers: Iterable[tuple[str, Tensor]]
    children: Iterable[tuple[str, object]]  # The child that a wrapper wraps has an empty name.


class Holding(Protocol):
    """Gives this rank's part of one parameter, as an optimizer holds it now."""

    @property
    def parameter(self) -> Tensor: ...
    def weight(self) -> object: ...
    def gradient(self) -> object: ...
    def state(self) -> Mapping[Any, object]: ...


class Update(Protocol):
    """Stands for one step of an optimizer, which may update its parameters in several goes."""

    skipped: Tensor | bool

    def before_writing(self, holdings: Iterable[Holding]) -> None: ...
    def after_writing(self) -> None: ...

    def end(self, returned: bool) -> None:
        """Call after_writing if that is due, and end the step. `returned` is false if it raised."""


class UpdateListener(Protocol):
    def begin_update(
        self, optimizer: object, kind: str, groups: Sequence[Group], loss_scale: object
    ) -> Update: ...

    def note_clipping(self, norm: object, max_norm: object, norm_type: object) -> None: ...
    def note_missing(self, sentence: str) -> None: ...
    def before_clearing_gradients(self) -> None: ...

    def run_as_ours(self, action: Callable[[], object]) -> None:
        """Run `action` from the user's code, without recording its calls or raising its errors."""


class UpdateKit(abc.ABC):
    @abc.abstractmethod
    def watched_calls(
        self, listener: UpdateListener
    ) -> Iterable[tuple[Callable[..., object], Before]]:
        """Return the functions to intercept, each with what must run before its calls."""

    @abc.abstractmethod
    def optimizer_types(self) -> Sequence[type]: ...

    @abc.abstractmethod
    def trained_by(self, optimizer: Any) -> Iterable[Tensor]:
        """Return the model's parameters that the optimizer updates, on this rank or another."""

    @abc.abstractmethod
    def members_of(self, module: Any) -> Members: ...

    def weight_of(self, parameter: Tensor) -> object:
        """Return this rank's part of a parameter that is in no optimizer."""
        return parameter

    def gradient_of(self, parameter: Tensor) -> object:
        """Return this rank's part of such a parameter's gradient, or None if it has none."""
        return None

    @abc.abstractmethod
    def is_trainable(self, parameter: Tensor) -> bool:
        """Return whether the parameter takes gradients, and has been given its first values."""

    def count_writes(self, parameter: Tensor) -> int | None:
        """Return the framework's count of the writes in place, or None if it keeps none."""
        return None

    @abc.abstractmethod
    def number_in(self, tensor: Tensor) -> float | None:
        """Return the only element of a tensor on the host, or None for any other tensor."""


def argument(
    args: Sequence[Any], kwargs: Mapping[str, Any], position: int, name: str, default: object = None
) -> Any:
    return args[position] if position < len(args) else kwargs.get(name, default)
