"""Finds out whether weights change outside the optimizers' steps that state.json records.

PyTorch counts a tensor's writes, which costs nothing to read but misses a write through `.data`.
MindSpore doesn't count an assignment at all. So a weight that no optimizer is known to update is
also measured twice, and the daemon compares the checksums, since reading them here would wait for
the device. daemon/dump/state_recorder.h defines the two entries that this takes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from tensortap._core.kits import Tensor
from tensortap._core.update_kit import UpdateKit
from tensortap._state.model_index import ModelIndex

if TYPE_CHECKING:
    from tensortap._native import Recorder


class _Mark(NamedTuple):
    # FSDP and its kin put another tensor under the name, or resize it, while the model runs.
    form: tuple[object, ...]
    writes: int | None
    is_measured: bool


class WeightWatch:
    def __init__(self, kit: UpdateKit) -> None:
        self._kit = kit
        self._marks: dict[str, _Mark] = {}
        self._updated: set[str] = set()  # A recorded optimizer has stepped these in this step.
        self._needs_no_checksum: set[str] = set()

    def mark(self, recorder: Recorder, index: ModelIndex, *, measures: bool) -> None:
        """Note how the trainable weights are now, and forget any earlier marks."""
        self._marks = {}
        for name, parameter in self._watched_in(index):
            is_measured = measures and name not in self._needs_no_checksum
            writes = self._kit.count_writes(parameter)
            self._marks[name] = _Mark(_form_of(parameter), writes, is_measured)
            if is_measured:
                self._send_weight(recorder, name, parameter)

    def note_updated(self, names: Iterable[str]) -> None:
        self._updated.update(names)

    def compare(self, recorder: Recorder, find_index: Callable[[], ModelIndex]) -> bool:
        """Return whether a count shows a change. If none does, the daemon may yet find one."""
        left = {name: mark for name, mark in self._marks.items() if name not in self._updated}
        same = {
            name: parameter
            for name, parameter in (self._watched_in(find_index()) if left else ())
            if name in left and left[name].form == _form_of(parameter)
        }
        self._needs_no_checksum |= self._updated | (left.keys() - same.keys())
        if any(self._kit.count_writes(each) != left[name].writes for name, each in same.items()):
            return True
        for name, parameter in same.items():
            if left[name].is_measured:
                self._send_weight(recorder, name, parameter)
        return False

    def end_step(self) -> None:
        self._marks.clear()
        self._updated.clear()

    def _watched_in(self, index: ModelIndex) -> Iterator[tuple[str, Tensor]]:
        for key, parameter in index.parameters.items():
            if index.names[key] not in self._updated and self._kit.is_trainable(parameter):
                yield index.names[key], parameter

    def _send_weight(self, recorder: Recorder, name: str, parameter: Tensor) -> None:
        weight = recorder.describe_weight(self._kit.weight_of(parameter))
        recorder.send_state(f"Watch.{name}", {"weight": weight})


def note_unseen_update(recorder: Recorder) -> None:
    recorder.send_state("UnseenUpdate", {})


def _form_of(parameter: Tensor) -> tuple[object, ...]:
    return id(parameter), parameter.shape, parameter.dtype
