"""Declares what a framework supplies so that device_meter.py can measure its device tensors."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tensortap import _native
from tensortap._core import job_errors

Tensor = Any


class HostView(NamedTuple):
    """Describes a tensor's elements in this process's memory."""

    owner: object  # This object keeps the memory alive.
    address: int
    element_type: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # Strides count elements, not bytes.

    def statistics(self, origin: tuple[int, ...] | None = None, is_weight: bool = False) -> bytes:
        origin = origin or (0,) * len(self.shape)
        return _native.host_statistics(
            self.address, self.element_type, self.shape, self.strides, origin, is_weight
        )


class HostCopy(NamedTuple):
    """Represents a copy of a tensor to the host, which may still be in progress."""

    byte_count: int
    wait: Callable[[], HostView]


class Devices(abc.ABC):
    """Gives access to a framework's devices.

    No method waits for a device unless it says so. Every tensor is plain and has elements.
    """

    @abc.abstractmethod
    def device_of(self, tensor: Tensor) -> str: ...

    @abc.abstractmethod
    def element_type_of(self, tensor: Tensor) -> int: ...

    def is_jobs_error(self, error: BaseException) -> bool:
        """Return whether our operation only reported an earlier failure of the job's own work."""
        return job_errors.is_marked(error)

    def is_capturing(self, tensor: Tensor) -> bool:
        """Return whether this thread's work on the tensor's device is being captured in a graph."""
        return False

    @abc.abstractmethod
    def suits_operators(self, tensor: Tensor, is_weight: bool) -> bool:
        """Return whether `reduce` can take the tensor.

        This can't be found out by trying, since a failed operator may end all work on the device.
        """

    @abc.abstractmethod
    def reduce(self, tensor: Tensor, origin: Sequence[int] | None, is_weight: bool) -> Any:
        """Begin to compute the tensor's statistics with the framework's operators.

        The result's `sketch_error` is that of device_weights.py for a weight, and otherwise None.
        """

    @abc.abstractmethod
    def read_back(self, reductions: Sequence[Any]) -> Sequence[bytes]:
        """Wait for the reductions, and return each one's tt_statistics and any checksum."""

    @abc.abstractmethod
    def begin_copy(self, tensor: Tensor) -> HostCopy:
        """Copy the elements as they are now, without any arithmetic on the device."""

    @abc.abstractmethod
    def saturates(self, tensor: Tensor) -> bool:
        """Return whether the device turns an overflow into the largest finite number."""

    @abc.abstractmethod
    def begin_reading_overflow_flag(self, tensor: Tensor) -> Callable[[], bool]:
        """Begin to read a saturating device's flag, without clearing it.

        The returned function waits for the flag's value.
        """

    @abc.abstractmethod
    def make_sample(
        self, numbers: Sequence[float], shape: tuple[int, ...], like: Tensor
    ) -> tuple[HostView, Tensor]:
        """Return the numbers in the dtype of `like`, both on the host and on that tensor's device.

        This may wait for the device.
        """
