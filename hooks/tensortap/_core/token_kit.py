"""Declares what a framework supplies so that each token's rows can be recorded."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

Tensor = Any
# This is the shape and the strides of a RowsView (client/stats/row_sketch_format.h).
Geometry = tuple[tuple[int, ...], tuple[int, ...]]


class Fetch(NamedTuple):
    """Represents a copy of a tensor to the host, which may still be in progress."""

    byte_count: int
    has_arrived: Callable[[], bool]
    wait: Callable[[], bytes]  # This returns the elements in row-major order.


class TokenKit(abc.ABC):
    """No method waits for a device. Call them while the framework's operators are unobserved."""

    @abc.abstractmethod
    def holds_integers(self, value: object) -> bool:
        """Return whether the value is a plain tensor of a type that can hold token ids."""

    @abc.abstractmethod
    def is_plain(self, value: object) -> bool:
        """Return whether the value is a dense tensor that has elements of its own."""

    @abc.abstractmethod
    def is_on_host(self, tensor: Tensor) -> bool: ...

    @abc.abstractmethod
    def fetch(self, tensor: Tensor, dtype: str) -> Fetch:
        """Begin to copy the elements as they are now, converted to "int32" or "float32"."""

    @abc.abstractmethod
    def view_rows(self, tensor: Tensor, geometry: Geometry) -> Tensor:
        """Return the rows with the axes batch, token and column."""

    @abc.abstractmethod
    def make_sketches(self, like: Tensor, count: int) -> Tensor:
        """Return room for this many RowSketch structs, on the device of `like`."""

    @abc.abstractmethod
    def sketch(self, rows: Tensor) -> Tensor:
        """Return a RowSketch for each row of a result of view_rows."""

    @abc.abstractmethod
    def log_sum_exp(self, rows: Tensor) -> Tensor:
        """Reduce the last axis of a result of view_rows, in float32."""

    @abc.abstractmethod
    def pick(self, rows: Tensor, ids: Tensor) -> Tensor:
        """Return the columns `ids` of each row. An id that is out of range gives any column.

        `ids` has three axes, and its first two are broadcast to the rows'.
        """

    @abc.abstractmethod
    def copy(self, tensor: Tensor) -> Tensor: ...
