"""Learns a threshold for each API and dtype, from samples that are checked against the CPU."""

from __future__ import annotations

import collections
import dataclasses
import math

_FIRST_THRESHOLD = 2.05


@dataclasses.dataclass
class _LearnedThreshold:
    threshold: float = _FIRST_THRESHOLD
    is_frozen: bool = False
    agreeing: list[float] = dataclasses.field(default_factory=list)
    disagreeing: list[float] = dataclasses.field(default_factory=list)

    def conclude(self) -> None:
        if self.disagreeing:
            if min(self.disagreeing) > max(self.agreeing, default=1):
                self.threshold = math.nextafter(min(self.disagreeing), 0)
                self.is_frozen = True
        elif self.agreeing:
            factor = 2 if max(self.agreeing) > self.threshold else 0.5
            self.threshold = 1 + (self.threshold - 1) * factor
        self.agreeing, self.disagreeing = [], []


class Preheat:
    def __init__(self, steps: int, max_samples: int) -> None:
        self._steps_left = steps
        self._max_samples = max_samples
        self._thresholds: dict[tuple[str, str], _LearnedThreshold] = collections.defaultdict(
            _LearnedThreshold
        )
        self._calls: collections.Counter[str] = collections.Counter()
        self._calls_in_first_step: collections.Counter[str] = collections.Counter()

    def wants_sample(self, api: str) -> bool:
        """Return whether to sample this call.

        The first step's counts of calls are used to spread the samples evenly over a step.
        """
        if self._steps_left == 0:
            return False
        seen = self._calls[api]
        self._calls[api] += 1
        stride = math.ceil(self._calls_in_first_step[api] / self._max_samples)
        return stride > 0 and seen % stride == 0 and seen // stride < self._max_samples

    def add(self, api: str, dtype: str, ratio: float, agrees_with_cpu: bool) -> None:
        learned = self._thresholds[api, dtype]
        if not learned.is_frozen:
            (learned.agreeing if agrees_with_cpu else learned.disagreeing).append(ratio)

    def threshold(self, api: str, dtype: str, usual: float) -> float:
        return max(self._thresholds[api, dtype].threshold, usual)

    def end_step(self) -> None:
        if not self._calls:
            return
        self._steps_left -= 1
        self._calls_in_first_step = self._calls_in_first_step or self._calls
        self._calls = collections.Counter()
        for learned in self._thresholds.values():
            learned.conclude()
