"""Writes the two tables of run_ut, which grow call by call so that a run can be resumed."""

from __future__ import annotations

import collections
import time
from pathlib import Path

from tensortap._errors import UsageError
from tensortap._tools import files
from tensortap._tools.accuracy import metrics
from tensortap._tools.accuracy.grading import Status, worst
from tensortap._tools.accuracy.replay import Detail, Verdict

RESULT_HEADINGS = ("API name", "Forward Test Success", "Backward Test Success", "Message")
_DETAIL_HEADINGS = {
    "pytorch": ("DEVICE Dtype", "Shape", *metrics.HEADINGS),
    "mindspore": ("Tested Dtype", "Shape", "Cosine", "MaxAbsErr", "MaxRelativeErr"),
}
_RESULT, _DETAILS = "accuracy_checking_result_", "accuracy_checking_details_"
_MAX_SHOWN = 10


def unused_time(folder: Path) -> str:
    """Return the current time for a file's name, or a later time if that one is taken."""
    now = time.time()
    while any(
        folder.glob("*" + (text := time.strftime("%Y%m%d%H%M%S", time.localtime(now))) + "*")
    ):
        now += 1
    return text


def call_of(detail_name: str) -> str:
    return detail_name.rsplit(".", 3)[0]


class Tally:
    def __init__(self) -> None:
        self.counts: collections.Counter[Status] = collections.Counter()
        self.reasons_for_skips: collections.Counter[str] = collections.Counter()
        self._failures: list[tuple[Status, str, str]] = []

    def add(self, verdict: Verdict) -> None:
        status = worst([verdict.forward, verdict.backward])
        self.counts[status] += 1
        if status == Status.SKIP:
            self.reasons_for_skips[verdict.message] += 1
        if status in (Status.ERROR, Status.WARNING):
            self._failures.append((status, verdict.name, verdict.message))

    def show(self) -> None:
        failures = sorted(self._failures, key=lambda failure: failure[0] != Status.ERROR)
        for status, name, message in failures[:_MAX_SHOWN]:
            print(files.printable(f"{status.value:8}{name}: {message}"))
        if len(failures) > _MAX_SHOWN:
            print(f"... and {len(failures) - _MAX_SHOWN} more.")
        passed, warned, failed, skipped = (
            self.counts[each] for each in (Status.PASS, Status.WARNING, Status.ERROR, Status.SKIP)
        )
        print(f"{passed} passed, {warned} with a warning, {failed} failed, {skipped} skipped.")


class Tables:
    def __init__(self, result: Path, framework: str) -> None:
        """Open the tables. If the result file exists, its calls count as done."""
        self.result = result
        self.stamp = result.stem.removeprefix(_RESULT)
        self.details = result.with_name(f"{_DETAILS}{self.stamp}.csv")
        self.tally = Tally()
        self._framework = framework
        headings = ("API Name", "Bench Dtype", *_DETAIL_HEADINGS[framework], "Status", "Message")
        results = self._whole_rows(result, RESULT_HEADINGS)
        self.done = {row[0] for row in results}
        details = [
            row for row in self._whole_rows(self.details, headings) if call_of(row[0]) in self.done
        ]
        known = {status.value.strip().lower(): status for status in Status}
        for name, *words, message in results:
            if strange := [word for word in words if word.strip().lower() not in known]:
                raise UsageError(
                    f"{result} has the result {strange[0]!r} for {name}, which run_ut never "
                    "writes. Delete that row, and the call will be checked again."
                )
            forward, backward = (known[word.strip().lower()] for word in words)
            self.tally.add(Verdict(name, forward, backward, message))
        for path, rows in (
            (self.details, [headings, *details]),
            (result, [RESULT_HEADINGS, *results]),
        ):
            files.write_table(spare := path.with_name(f".{path.name}"), rows)
            spare.replace(path)

    @classmethod
    def new(cls, folder: Path, stamp: str, framework: str) -> Tables:
        return cls(folder / f"{_RESULT}{stamp}.csv", framework)

    @classmethod
    def resumed(cls, result: Path, framework: str) -> Tables:
        if not result.name.startswith(_RESULT) or not result.is_file():
            raise UsageError(f"-csv_path is {result}. Give an earlier run's {_RESULT}<time>.csv.")
        return cls(result, framework)

    def add(self, verdict: Verdict) -> None:
        """Append a call's rows. The result row comes last, since it marks the call as done."""
        self.tally.add(verdict)
        result = verdict.name, verdict.forward.value, verdict.backward.value, verdict.message
        for path, rows in (
            (self.details, [*map(self._cells, verdict.details)]),
            (self.result, [result]),
        ):
            with path.open("a", encoding="utf-8", errors="replace") as file:
                file.write(files.csv_lines(rows))

    def _cells(self, detail: Detail) -> tuple[object, ...]:
        status, message, found = detail.grade
        brief = found.cosine, found.max_absolute, found.max_relative
        numbers = brief if self._framework == "mindspore" else found
        cells = (" " if number is None else f"{number:.14f}" for number in numbers)
        return *detail[:3], str(detail.shape), *cells, status.value, message

    def _whole_rows(self, path: Path, headings: tuple[object, ...]) -> list[list[str]]:
        rows = files.read_table(path) if path.exists() else []
        if rows and tuple(rows[0])[: len(headings)] != headings:
            raise UsageError(
                f"{path} does not have the columns that run_ut writes for {self._framework}. Use "
                "the file as run_ut wrote it."
            )
        return [list(row.values())[: len(headings)] for row in rows]
