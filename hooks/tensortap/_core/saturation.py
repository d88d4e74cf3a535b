"""Finds overflows on a device that saturates, where they leave no Inf or NaN to be counted.

Such a device sets a flag instead, which stays set until the program clears it. A loss scaler reads
and clears that same flag, so we only read it, and look for the moment at which it is set.
"""

from __future__ import annotations

import dataclasses
import struct
from collections.abc import Callable, Sequence

from tensortap._core.element_types import ElementType

_LARGEST: dict[int, float] = {
    ElementType.FLOAT16: 65504.0,
    ElementType.BFLOAT16: (2 - 2**-7) * 2.0**127,
    ElementType.FLOAT32: (2 - 2**-23) * 2.0**127,
}
# Statistics begin with the max, min, mean, norm, and the counts of NaN and Inf.
_HEAD = struct.Struct("=4d2Q")
_FLAG_WAS_UP = (
    "This device saturates instead of producing Inf or NaN. Its overflow flag was already up when "
    "the step began, so an overflow in this step may go undetected. Start recording at an "
    "earlier step, or clear the flag before each step."
)


@dataclasses.dataclass(eq=False)
class FlagReading:
    """Holds one device's flag as it was at one hook. That hook's tensors share the reading."""

    device: str
    hook: int
    wait: Callable[[], bool]


class OverflowFlags:
    def __init__(self, note_missing: Callable[[str], None]) -> None:
        self._note_missing = note_missing
        self._was_up: dict[str, bool] = {}

    def begin_step(self) -> None:
        self._was_up.clear()

    def mark(self, reading: FlagReading, tensors: Sequence[tuple[int, bytes]]) -> list[bytes]:
        """Given each tensor's element type and statistics, mark the tensors that overflowed."""
        is_up, was_up = reading.wait(), self._was_up.get(reading.device)
        # This tells whether each floating-point tensor reaches the top of its range, and the
        # bottom.
        limits = {
            index: _limits_reached(_LARGEST[element_type], statistics)
            for index, (element_type, statistics) in enumerate(tensors)
            if element_type in _LARGEST
        }
        overflowed: list[int] = []
        if is_up and was_up is False:
            # A result that would have been NaN becomes zero, so the statistics may show nothing.
            overflowed = [index for index in limits if any(limits[index])] or list(limits)[:1]
            is_up = bool(overflowed)  # Integers can't be marked, so the next hook will be.
        elif is_up:
            # Masks sit at the bottom of the range on purpose.
            overflowed = [index for index, (at_top, _) in limits.items() if at_top]
            if was_up is None:
                self._note_missing(_FLAG_WAS_UP)
        self._was_up[reading.device] = is_up
        return [
            _marked(statistics) if index in overflowed else statistics
            for index, (_, statistics) in enumerate(tensors)
        ]


def _limits_reached(largest: float, statistics: bytes) -> tuple[bool, bool]:
    high, low, *_ = _HEAD.unpack_from(statistics)
    return high >= largest, low <= -largest


def _marked(statistics: bytes) -> bytes:
    """Mark an overflow. The daemon recognises a count of infinities beside finite extremes."""
    *reals, nans, infinities = _HEAD.unpack_from(statistics)
    return _HEAD.pack(*reals, nans, infinities or int(not nans)) + statistics[_HEAD.size :]
