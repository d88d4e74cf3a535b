"""Declares the operations that each framework supplies to the training checks.

The checks also use the operators and methods that both frameworks' tensors have.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

Tensor = Any
Undo = Callable[[], object]


class TensorKit(abc.ABC):
    tensor_type: type

    @abc.abstractmethod
    def unobserved(self) -> AbstractContextManager[None]:
        """Keep our own operations out of the user's graph."""

    def dtype_name(self, tensor: Tensor) -> str:
        """Return a name such as "bfloat16"."""
        return str(tensor.dtype).rpartition(".")[2].lower()

    def widened(self, tensor: Tensor) -> Tensor:
        """Return the tensor in a dtype in which it can be compared with any float32."""
        return tensor if self.dtype_name(tensor) == "float64" else self.cast(tensor, "float32")

    def local(self, tensor: Tensor) -> Tensor:
        """Return this rank's part of the tensor, as a dense tensor."""
        return tensor

    @abc.abstractmethod
    def cast(self, tensor: Tensor, dtype_name: str) -> Tensor: ...

    @abc.abstractmethod
    def scalar(self, number: float) -> Tensor: ...

    def histogram(self, tensor: Tensor, bins: int) -> list[Tensor]:
        """Count the elements in equal bins from -1 to 1. The outer bins also take those beyond."""
        edges = (2 * (index + 1) / bins - 1 for index in range(bins - 1))
        below = [self.cast(tensor < edge, "float32").sum() for edge in edges]
        below.append(self.cast(tensor.isnan().logical_not(), "float32").sum())
        return [upper - lower for lower, upper in zip([0, *below], below, strict=False)]

    # The perturbation check uses the remaining methods to rerun calls.

    def without_graph(self) -> AbstractContextManager[object]:
        """Act like unobserved(), but dispatch operators as the user's own calls would."""
        return self.unobserved()

    @abc.abstractmethod
    def can_rerun_with(self, argument: object) -> bool:
        """Return whether a call with this argument can be repeated without side effects."""

    @abc.abstractmethod
    def copy(self, tensor: Tensor) -> Tensor:
        """Copy the tensor so that a kernel gives bit-identical results for the copy."""

    @abc.abstractmethod
    def moved(self, tensor: Tensor, like: Tensor | None) -> Tensor:
        """Return the tensor on the device of `like`, or on the CPU if `like` is None."""

    @abc.abstractmethod
    def shares_memory(self, first: Tensor, second: Tensor) -> bool: ...

    @abc.abstractmethod
    def flip_lowest_bits(self, tensor: Tensor) -> Tensor: ...

    @abc.abstractmethod
    def surroundings(
        self, tensors: Sequence[Tensor]
    ) -> Callable[[bool], AbstractContextManager[None]]:
        """Capture what a call depends on besides its arguments, such as the random state.

        The returned function makes a context that applies the captured state, and restores the
        previous state afterwards. Its argument says whether to keep autocast on.
        """

    @abc.abstractmethod
    def requires_gradient(self, tensor: Tensor) -> bool: ...

    @abc.abstractmethod
    def gradients(
        self,
        function: Callable[..., Sequence[Tensor]],
        inputs: Sequence[Tensor],
        output_gradients: Sequence[Tensor],
    ) -> Sequence[Tensor | None]:
        """Return the gradients of `inputs` through `function(*inputs)`."""


class AdamTerms(NamedTuple):
    step: Any  # This is a number, or a tensor that holds one.
    betas: tuple[float, float]
    eps: float


class OptimizerView(abc.ABC):
    """Gives an optimizer's tensors for each parameter, or None if this rank has no part of them."""

    @abc.abstractmethod
    def gradient(self, parameter: Tensor) -> Tensor | None: ...

    @abc.abstractmethod
    def moments(self, parameter: Tensor) -> tuple[Tensor, Tensor] | None: ...

    def adam_terms(self, parameter: Tensor) -> AdamTerms | None:
        return None

    def value(self, parameter: Tensor) -> Tensor | None:
        return parameter

    def overflow(self, result: object) -> Tensor | bool:
        """Given the step's result, return whether a loss scaler made the step skip its update."""
        return False


class TrainingKit(abc.ABC):
    @abc.abstractmethod
    def as_hook(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Make a function safe to call from code that may be compiled."""

    @abc.abstractmethod
    def named_parameters(self, model: Any) -> Iterable[tuple[str, Tensor]]:
        """Return the parameters that are trained, with their names."""

    @abc.abstractmethod
    def around_steps(
        self,
        optimizer: Any,
        before: Callable[[OptimizerView], None],
        after: Callable[[OptimizerView, object], None],
    ) -> None:
        """Run `before` when a step's gradients are ready, and `after` with the step's result."""

    @abc.abstractmethod
    def view_of(self, optimizer: Any) -> OptimizerView:
        """Return a view for use between steps."""

    @abc.abstractmethod
    def before_each_update(
        self, subject: Any, sample: Callable[[list[tuple[str, Tensor]]], None]
    ) -> list[str]:
        """Pass the named gradients to `sample` before each update. Return all parameters' names."""

    @abc.abstractmethod
    def watch_weight_gradients(
        self, model: Any, hooks: Sequence[tuple[Tensor, Callable[[Callable[[], Tensor]], None]]]
    ) -> list[Undo]:
        """Call each parameter's hook as its gradient arrives, before any reduction over ranks.

        The hook's argument is a function that returns the gradient accumulated so far in this step.
        """

    def unreduced_suffix(self, model: Any) -> str:
        return "acc_grad"

    def is_duplicate(self, parameter: Tensor, tp_group: Any, dp_group: Any) -> bool:
        """Return whether another rank reports the same reduced gradient."""
        return False

    def place_in(self, group: Any) -> tuple[int, list[int]] | None:
        """Return this rank's index in a pipeline group, and the group's ranks."""
        return None

    @abc.abstractmethod
    def edge_of(self, tensor: Tensor) -> Hashable | None:
        """Return a key for the edge that the tensor's gradient takes, or None if it has none."""

    @abc.abstractmethod
    def edge_to(self, node: Any, slot: int) -> Hashable:
        """Return the key that edge_of gives, for an entry of a node's `next_functions`."""

    def is_compiled(self, model: Any) -> bool:
        """Return whether part of the model is compiled, and so may ignore hooks added later."""
        return False

    def leave_out_of_copies(self, module: Any, hooks: Sequence[object]) -> Undo:
        """Keep these hooks out of the module's pickles and copies."""
        return lambda: None

    def may_replace(self, owner: object, attribute: str) -> bool:
        """Return whether the framework still works if this collective is wrapped."""
        return True

    def keywords_meant(self, collective: str, kwargs: dict[str, Any]) -> dict[str, Any]:
        """Correct the keywords that the framework passes when it doesn't recognise our wrapper."""
        return kwargs

    @abc.abstractmethod
    def work_types(self) -> Sequence[type]:
        """Return the classes whose `wait` ends an asynchronous collective."""
