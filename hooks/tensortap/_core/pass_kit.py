"""Declares what each framework supplies so that passes and the environment can be recorded."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

# This takes an intercepted call's result, and whether the call returned.
After = Callable[[Any, bool], None]
# This takes an intercepted call's args and kwargs, and returns None to ignore the call.
Before = Callable[[list[Any], dict[str, Any]], After | None]


class ModelCall(NamedTuple):
    """Describes a call that may run a model."""

    model: object
    is_evaluation: bool
    settings: dict[str, object]  # These become members of the Input entry.
    name: str | None = None  # If this is set, the callee is compiled code around the model.
    returns_loss: bool = False  # The call runs its own backward pass, from its first result.
    may_hide_backward: bool = False  # The callee is compiled code that may take gradients inside.


class Loss(NamedTuple):
    """Holds a tensor that a backward pass starts from."""

    value: Any
    gradient: Any = None  # This is None unless the user passed one.
    is_freed: bool = False  # The tensor has its autograd graph, but no longer its values.


# This takes the losses of a backward pass, and whether the pass keeps their graph for another.
BeforeBackward = Callable[[Sequence[Loss], bool], After | None]


def ignore_result(_result: object, _returned: bool) -> None:
    """Let a listener hide the model calls inside a call that it doesn't record."""


class PassKit(abc.ABC):
    # Each of these functions calls its first argument, which may be a model.
    model_entries: Sequence[Callable[..., object]]
    # This sets the thread's compiler, or None, and returns the previous one.
    set_compiler: Callable[..., object] | None = None

    def is_optimizer(self, callee: object) -> bool:
        """Return whether the callee is an optimizer, which MindSpore calls like a model."""
        return False

    def optimizer_compiled_into(self, callee: object) -> object | None:
        """Return the optimizer whose step the callee runs inside a compiled graph, if any."""
        return None

    @abc.abstractmethod
    def model_call(self, callee: Any) -> ModelCall | None:
        """Describe the call that is about to run, or return None to look at those inside it."""

    @abc.abstractmethod
    def backward_listeners(
        self, before: BeforeBackward
    ) -> Sequence[tuple[Callable[..., object], Before]]:
        """Return functions and their listeners, which report the user's own backward passes."""

    @abc.abstractmethod
    def gradients_are_off(self) -> bool:
        """Return whether the user has turned autograd off for this thread."""

    def next_node_number(self) -> int:
        """Return the sequence number of this thread's next autograd node, or 0 if it is unknown."""
        return 0

    def node_of(self, tensor: Any) -> Any:
        """Return the tensor's autograd node, or None if it has none or its number is unknown."""
        return None


class EnvironmentKit(abc.ABC):
    """Reads the members of the Environment entry, without starting a device or warning."""

    @abc.abstractmethod
    def versions(self) -> dict[str, object]: ...

    @abc.abstractmethod
    def accelerators(self) -> list[dict[str, object]]: ...

    @abc.abstractmethod
    def threads(self) -> dict[str, object]: ...

    @abc.abstractmethod
    def switches(self) -> dict[str, object]: ...


def read_each(readers: dict[str, Callable[[], object]]) -> dict[str, object]:
    """Call each reader, and leave out the settings that this build of the framework lacks."""
    found = {}
    for name, read in readers.items():
        try:
            found[name] = read()
        except (AttributeError, RuntimeError):
            continue
    return found
