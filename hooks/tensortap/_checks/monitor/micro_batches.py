"""Notices that `grad_acc_steps` is not the number of micro-batches in a step."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from tensortap._errors import warn

# A step that a loss scaler skips adds its passes to the next, but not this many times in a row.
_STEPS_TO_BE_SURE = 3


def micro_step_after(passes: int, declared: int | None) -> int:
    """Return the micro-batch of a tensor that has been seen this many times in the step."""
    return passes if declared is None else passes % declared


class MicroBatchCheck:
    def __init__(self, declared: int | None) -> None:
        self._declared = declared
        self._steps_off = 0
        self._has_warned = False

    def end_step(self, passes: Sequence[int]) -> None:
        """Check a step, given each tensor's count of passes.

        Shared tensors have higher counts, so the most common count is used.
        """
        if self._declared is None or self._has_warned or not passes:
            return
        ((seen, _),) = collections.Counter(passes).most_common(1)
        self._steps_off = 0 if seen == self._declared else self._steps_off + 1
        if seen % self._declared or self._steps_off == _STEPS_TO_BE_SURE:
            self._has_warned = True
            warn(
                f"a step had {seen} micro-batches, but the monitor's grad_acc_steps is "
                f"{self._declared}, so some rows are missing. Pass the number of micro-batches to "
                "set_monitor as grad_acc_steps."
            )
