"""Runs one of a framework's known operators on plain values."""

from __future__ import annotations

import abc
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tensortap._core.apis import ApiTable, Binding
from tensortap._tools.accuracy.values import Array, SkipError

# These operators have arbitrary results, or have effects beyond their arguments.
_NEVER_REPLAYED = re.compile(
    r"to|type|cpu|cuda|npu|numpy|asnumpy|.*empty.*|__setitem__|map2?_|apply_"
    r"|save|load|.*file.*|.*seed|print.*|set_.*|use_.*|share_memory_"
)


class Arguments(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Results(NamedTuple):
    outputs: list[Array]
    gradients: list[Array | None] | None  # There is one gradient for each array that requires one.
    drew_random_numbers: bool = False


# Given the outputs, an Upstream returns the gradient of each output that has one.
Upstream = Callable[[Sequence[Array]], Sequence[Array | None]]


class Runner(abc.ABC):
    framework: str
    device_name: str

    def __init__(self, add_apis: Callable[[ApiTable], None]) -> None:
        table = ApiTable()
        add_apis(table)
        self._operators = {
            name: binding
            for name, binding in table.operators().items()
            if not _NEVER_REPLAYED.fullmatch(binding.attribute)
        }

    def bare_names(self) -> set[str]:
        return {name.partition(".")[2] for name in self._operators}

    def find(self, api: str) -> Binding:
        """Return a known operator.

        Dumps are untrusted, so a name never reaches any other function.
        """
        if api not in self._operators:
            raise SkipError(f"{api} is not among the operators that are replayed.")
        return self._operators[api]

    def spelling(self, api: str) -> str:
        binding = self.find(api)
        owner: Any = binding.owner
        name = f"{self.dtype_home}.Tensor" if isinstance(owner, type) else owner.__name__
        return f"{name}.{binding.attribute}"

    @property
    def dtype_home(self) -> str:
        return "torch" if self.framework == "pytorch" else self.framework

    def as_torch(self, api: str, arguments: Arguments) -> tuple[str, Arguments]:
        """Return the equivalent PyTorch call."""
        return api, arguments

    @abc.abstractmethod
    def run(self, api: str, arguments: Arguments, upstream: Upstream | None) -> Results: ...

    @abc.abstractmethod
    def dtype_text(self, dtype: str) -> str: ...

    @abc.abstractmethod
    def save(self, array: Array, stem: Path) -> None: ...
