"""Numbers the micro-batches of one step. docs/reference/records.md gives the rules."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from typing import Any

# These two bound the cost of a step with very many calls, or with a very long loss function.
_MAX_CALLS = 1024
_MAX_NODES = 1000


class MicroBatches:
    def __init__(self) -> None:
        self.open: int | None = None  # The latest training call belongs to it, and awaits backward.
        self.first_unfinished = 0
        self._next: dict[str, int] = {}  # The keys are the models' names.
        self._evaluations: collections.Counter[str] = collections.Counter()
        # Each training call has the sequence numbers of its autograd nodes, and its micro-batch.
        self._calls: collections.deque[tuple[range, int]] = collections.deque(maxlen=_MAX_CALLS)

    @property
    def has_trained_a_model(self) -> bool:
        return bool(self._next)

    def begin_evaluation(self, model: str) -> int:
        self._evaluations[model] += 1
        return self._evaluations[model] - 1

    def begin_training(self, model: str, input_nodes: Iterable[Any]) -> int:
        number = self._source_of(input_nodes)
        if number is None or number < self.first_unfinished:
            number = max(self._next.get(model, 0), self.first_unfinished)
        self._next[model] = max(self._next.get(model, 0), number + 1)
        self.open = number
        return number

    def end_training(self, number: int, node_numbers: range) -> None:
        if node_numbers:
            self._calls.append((node_numbers, number))

    def of_loss(self, node: Any) -> int:
        found = self._source_of([node])
        if found is not None:
            return found
        return self.first_unfinished if self.open is None else self.open

    def finish(self, number: int) -> None:
        self.first_unfinished = max(self.first_unfinished, number + 1)
        self.open = None

    def _source_of(self, last_nodes: Iterable[Any]) -> int | None:
        """Return the highest micro-batch among the nearest calls whose results these nodes use."""
        pending = [node for node in last_nodes if node is not None]
        if not pending or not self._calls:
            return None
        calls = self._calls.copy()  # Another thread may add a call meanwhile.
        earliest = calls[0][0].start
        seen: set[int] = set()
        found = []
        while pending and len(seen) < _MAX_NODES:
            node = pending.pop()
            if (number := node._sequence_nr()) < earliest or number in seen:
                continue
            seen.add(number)
            source = next((each for made, each in reversed(calls) if number in made), None)
            if source is None:
                pending += [child for child, _ in node.next_functions if child is not None]
            else:
                found.append(source)
        return max(found, default=None)
