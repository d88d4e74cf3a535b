"""Measures device tensors, each by a method that is safe on its device and was checked there.

The first choice is the framework's operators. A tensor that those can't take is copied to the host
in the background, and the host's kernels measure the copy when the batch is read back.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Sequence
from typing import Any

from tensortap._core import device_samples
from tensortap._core.devices import Devices, HostCopy, Tensor
from tensortap._core.element_types import ElementType
from tensortap._core.saturation import FlagReading, OverflowFlags
from tensortap._errors import warn


class Way(enum.Enum):
    OPERATORS = "the framework's operators"
    COPY = "a copy to the host"


@dataclasses.dataclass
class Measurement:
    """Holds a tensor's statistics while they are being computed."""

    # If set, this says why there will be no statistics, and the measurement must not be read back.
    refusal: str | None = None
    held_bytes: int = 0
    sketch_error: float | None = None
    is_weight: bool = False
    element_type: int = 0
    origin: tuple[int, ...] | None = None
    reduction: Any = None
    copy: HostCopy | None = None
    flag: FlagReading | None = None


class DeviceMeter:
    def __init__(self, devices: Devices) -> None:
        self.devices = devices
        self.note_missing: Callable[[str], None] = lambda _sentence: None
        self.may_launch_kernels = True  # Level L2 would dump our kernels among the job's.
        self._faults: dict[tuple[str, int, Way, bool], str | None] = {}
        self._flags = OverflowFlags(lambda sentence: self.note_missing(sentence))  # noqa: PLW0108
        self._last_flag: FlagReading | None = None

    def begin_step(self) -> None:
        self._flags.begin_step()

    def begin(
        self, tensor: Tensor, origin: tuple[int, ...] | None, hook: int, is_weight: bool
    ) -> Measurement:
        """Begin to measure a tensor. `hook` changes whenever the user's code may have run."""
        devices = self.devices
        if devices.is_capturing(tensor):
            return Measurement(refusal="a device graph was being captured")
        if self.may_use_operators(tensor, is_weight):
            try:
                return self._begin_by(Way.OPERATORS, tensor, origin, is_weight)
            except RuntimeError as error:
                if devices.is_jobs_error(error):
                    raise
                # The device is probably short of memory, and copying to the host needs none there.
        if not self._works(Way.COPY, tensor, is_weight):
            raise RuntimeError(
                f"this tensor was not measured, because {devices.device_of(tensor)} gives wrong "
                "statistics for samples with known values"
            )
        measurement = self._begin_by(Way.COPY, tensor, origin, is_weight)
        if devices.saturates(tensor) and self.may_launch_kernels:
            measurement.flag = self._read_flag(tensor, hook)
        return measurement

    def may_use_operators(self, tensor: Tensor, is_weight: bool) -> bool:
        """The first call for a device and dtype waits for that device."""
        return (
            self.may_launch_kernels
            # Our arithmetic could raise the device's flag, and make a loss scaler skip a step.
            and not self.devices.saturates(tensor)
            and self.devices.suits_operators(tensor, is_weight)
            and self._works(Way.OPERATORS, tensor, is_weight)
        )

    def read_back(self, measurements: Sequence[Measurement]) -> tuple[bytes, ...]:
        reductions = [each.reduction for each in measurements if each.copy is None]
        reduced = iter(self.devices.read_back(reductions) if reductions else ())
        results = [
            next(reduced)
            if each.copy is None
            else each.copy.wait().statistics(each.origin, each.is_weight)
            for each in measurements
        ]
        by_flag: dict[FlagReading, list[int]] = {}
        for index, each in enumerate(measurements):
            if each.flag is not None:
                by_flag.setdefault(each.flag, []).append(index)
        for flag, indexes in by_flag.items():
            tensors = [(measurements[index].element_type, results[index]) for index in indexes]
            for index, marked in zip(indexes, self._flags.mark(flag, tensors), strict=True):
                results[index] = marked
        return tuple(results)

    def _begin_by(
        self, way: Way, tensor: Tensor, origin: tuple[int, ...] | None, is_weight: bool
    ) -> Measurement:
        element_type = self.devices.element_type_of(tensor)
        measurement = Measurement(is_weight=is_weight, element_type=element_type, origin=origin)
        if way is Way.OPERATORS:
            measurement.reduction = self.devices.reduce(tensor, origin, is_weight)
            measurement.sketch_error = measurement.reduction.sketch_error
        else:
            measurement.copy = self.devices.begin_copy(tensor)
            measurement.held_bytes = measurement.copy.byte_count
        return measurement

    def _read_flag(self, tensor: Tensor, hook: int) -> FlagReading:
        device, flag = self.devices.device_of(tensor), self._last_flag
        if flag is None or (flag.device, flag.hook) != (device, hook):
            wait = self.devices.begin_reading_overflow_flag(tensor)
            flag = self._last_flag = FlagReading(device, hook, wait)
        return flag

    def _works(self, way: Way, like: Tensor, is_weight: bool) -> bool:
        """Return whether `way` gives correct statistics for the device and dtype of `like`.

        The first call for each combination checks samples, which waits for the device.
        """
        device, element_type = self.devices.device_of(like), self.devices.element_type_of(like)
        key = (device, element_type, way, is_weight)
        if key not in self._faults:
            fault = self._faults[key] = self._check(way, like, is_weight)
            if fault is not None:
                outcome = (
                    "They are copied to the host and measured there instead, which is slower."
                    if way is Way.OPERATORS
                    else "They will have no statistics. Run `tensortap doctor` on this machine."
                )
                dtype = ElementType(element_type).name.lower()
                kind = "weights" if is_weight else "tensors"
                warn(
                    f"{dtype} {kind} on {device} can't be measured by {way.value}: {fault}. "
                    + outcome
                )
        return self._faults[key] is None

    def _check(self, way: Way, like: Tensor, is_weight: bool) -> str | None:
        element_type = self.devices.element_type_of(like)
        origin = device_samples.WEIGHT_ORIGIN if is_weight else None
        try:
            samples = [
                self.devices.make_sample(numbers, device_samples.SHAPE, like)
                for numbers in device_samples.numbers_for(element_type, is_weight)
            ]
            begun = [self._begin_by(way, tensor, origin, is_weight) for _, tensor in samples]
            found = self.read_back(begun)
        except (RuntimeError, TypeError, ValueError) as error:
            if self.devices.is_jobs_error(error):
                raise
            first_line = str(error).strip().partition("\n")[0].rstrip(".")
            return f"a known sample raised {type(error).__name__}: {first_line}"
        for (host, _), statistics in zip(samples, found, strict=True):
            expected = host.statistics(origin, is_weight)
            if not device_samples.agree(element_type, expected, statistics, begun[0].sketch_error):
                return "the statistics of a known sample were wrong"
        return None
