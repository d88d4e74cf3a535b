"""Sends the monitor's rows. Under the format api it also keeps their values for the step."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from tensortap._core.adapter import FrameworkAdapter
from tensortap._core.kits import Tensor

if TYPE_CHECKING:
    from tensortap._native import Recorder

_FIRST_STATISTICS = struct.Struct("<4dQ")  # A tt_statistics begins with these fields.


class Place(NamedTuple):
    """Identifies a row. daemon/checks/monitor_row.h explains the fields."""

    kind: str
    chunk: int
    name: str
    suffix: str
    micro_step: int | None = None
    merges: bool = False


class Sampler:
    def __init__(
        self, recorder: Recorder, adapter: FrameworkAdapter, settings: dict[str, Any], rank: int
    ) -> None:
        self.adapter = adapter
        self.settings = settings
        self.is_on = False  # This is true in the steps that are recorded.
        self.opening_row: dict[str, object] = {}
        self._recorder = recorder
        self._rank = rank
        self._kit = adapter.tensor_kit
        self._has_begun = False
        self._counts_zeros = "zeros" in settings["ops"]
        self._keeps_values = settings["format"] == "api"
        self._sends = not self._keeps_values or bool(settings["alert"]["rules"])
        self._kept: dict[Place, Callable[[], dict[str, object]]] = {}

    def run(self, work: Callable[..., Any], *args: Any) -> Any:
        """Run `work` unrecorded, if this step is sampled. A failure is listed in missing.csv."""
        if not self.is_on:
            return None
        if not self._has_begun:
            self._has_begun = True
            self._recorder.start()
            self.send(self.opening_row)
        return self._recorder.call_unrecorded(work, args)

    def send(self, row: dict[str, object]) -> None:
        self._recorder.send_check_row(row)

    def sample(self, place: Place, tensor: Tensor | None) -> None:
        if tensor is None:
            return
        kit = self._kit
        with kit.unobserved():
            tensor = kit.local(tensor)
            if 0 in tensor.shape:
                return
            small = abs(kit.widened(tensor)) < self.settings["eps"] if self._counts_zeros else None
            if self._keeps_values:
                self._kept[place] = self._measure(tensor, small)
            if self._sends:
                self.send({**place._asdict(), "tensor": tensor, "small": small})

    def values(self, kind: str) -> dict[str, dict[str, object]]:
        """Return the values kept in this step, by tag and op."""
        kept = ((place, read) for place, read in self._kept.items() if place.kind == kind)
        return {self._tag(place): read() for place, read in kept}

    def enter_step(self, step: int) -> None:
        """Go on to `step`, and return once the previous step's files are readable."""
        self._has_begun = False
        self._kept.clear()
        self.adapter.set_step(self._recorder, step)

    def _tag(self, place: Place) -> str:
        micro_step = "" if place.micro_step is None else f":{place.micro_step}"
        return f"{place.chunk}:{place.name}{micro_step}/rank{self._rank}/{place.suffix}"

    def _measure(self, tensor: Tensor, small: Tensor | None) -> Callable[[], dict[str, object]]:
        labels = {"shape": tensor.shape, "dtype": tensor.dtype}
        is_scalar = not tensor.shape
        is_real = "float" in self._kit.dtype_name(tensor)
        statistics = self._begin(tensor if is_real else self._kit.widened(tensor))
        of_small = statistics if small is None else self._begin(small)

        def read() -> dict[str, object]:
            largest, least, mean, norm, nans = statistics()
            numbers = {"max": largest, "min": least, "mean": mean, "norm": norm, "nans": nans}
            numbers |= {"zeros": of_small()[2], "id": largest if is_scalar else math.nan}
            return {
                op: labels[op] if op in labels else self._kit.scalar(numbers[op])
                for op in self.settings["ops"]
            }

        return read

    def _begin(self, tensor: Tensor) -> Callable[[], tuple[float, ...]]:
        """Begin to measure a tensor. Only the returned function waits for the device."""
        found = self._recorder.measure(tensor)
        reduce = self.adapter.callbacks.reduce_on_device
        reduction = None if found else reduce(tensor, None, 0, False)
        if reduction is not None and reduction.refusal is not None:
            raise RuntimeError(reduction.refusal)
        return lambda: _FIRST_STATISTICS.unpack_from(
            self.adapter.callbacks.read_back([reduction])[0] if reduction else found or b""
        )
