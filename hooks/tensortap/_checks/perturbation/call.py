"""Holds an API call so that it can be made again with other tensors."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensortap._checks.perturbation.changes import precision_of
from tensortap._core.graph_nodes import tensors_in
from tensortap._core.kits import Tensor, TensorKit

# These APIs' results can't be compared, or their random state can't be fully restored.
_NEVER_RERUN = re.compile(
    r"\.(__setitem__|numpy|asnumpy|new_empty)$"
    r"|rand|dropout|bernoulli|multinomial|poisson|uniform|normal_?$|gumbel|rrelu|shuffle",
    re.IGNORECASE,
)
_WRITES_ARGUMENTS = re.compile(
    r"[^_]_$|\.__i(add|sub|mul|\w*div|mod|pow|and|or|xor|[lr]shift)__$|(batch|instance)_?norm",
    re.IGNORECASE,
)


def replaced(value: Any, tensor_type: type, tensors: Iterator[Tensor]) -> Any:
    """Return `value` with each of its tensors replaced by the next of `tensors`."""
    if isinstance(value, tensor_type):
        return next(tensors)
    if not any(True for _ in tensors_in(value, tensor_type)):
        return value
    if isinstance(value, dict):
        return {key: replaced(item, tensor_type, tensors) for key, item in value.items()}
    items = [replaced(item, tensor_type, tensors) for item in value]
    return value._make(items) if hasattr(value, "_make") else type(value)(items)


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def can_rerun(kit: TensorKit, api: str, args: list[Any], kwargs: dict[str, Any]) -> bool:
    return not _NEVER_RERUN.search(api) and all(map(kit.can_rerun_with, _leaves([args, kwargs])))


class Call:
    def __init__(
        self,
        kit: TensorKit,
        api: str,
        index: int,
        function: Callable[..., Any],
        args: list[Any],
        kwargs: dict[str, Any],
    ) -> None:
        self.api, self.index = api, index
        self.tensors = list(tensors_in([args, kwargs], kit.tensor_type))
        self.writes_arguments = bool(_WRITES_ARGUMENTS.search(api)) or (
            bool(kwargs.get("inplace")) or kwargs.get("out") is not None
        )
        self._kit = kit
        self._function = function
        self._arguments = args, kwargs
        self._surroundings = kit.surroundings(self.tensors)

        # This range of `tensors` belongs to the first argument that has floats.
        self.first = range(0)
        start = 0
        for argument in args:
            inside = list(tensors_in(argument, kit.tensor_type))
            if any(precision_of(kit, tensor) for tensor in inside):
                self.first = range(start, start + len(inside))
                break
            start += len(inside)

    def keep_copies(self) -> None:
        """Copy the tensors, since the call itself or later code may write to them."""
        self.tensors = [self._kit.copy(tensor) for tensor in self.tensors]
        self._arguments = replaced(self._arguments, self._kit.tensor_type, iter(self.tensors))

    def run(self, tensors: Sequence[Tensor], keeps_autocast: bool = True) -> list[Tensor]:
        """Make the call with these tensors, and return the tensors of its result."""
        args, kwargs = replaced(self._arguments, self._kit.tensor_type, iter(tensors))
        with self._surroundings(keeps_autocast):
            return list(tensors_in(self._function(*args, **kwargs), self._kit.tensor_type))
