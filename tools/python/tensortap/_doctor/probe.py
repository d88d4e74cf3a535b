"""Passes the findings of a group of checks to tools/cli/doctor/probe.cc."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

_MAX_DETAIL_CHARACTERS = 1000


class StepFailedError(Exception):
    """Ends a group whose failure has been reported."""


class CheckError(Exception):
    """Reports a failure whose message needs no further context."""


class Probe:
    def __init__(self, package: Path, folder: Path, *, uses_devices: bool) -> None:
        self.package = package
        self.folder = folder
        self.fallback = folder / "fallback"
        self.uses_devices = uses_devices

    def report(self, check: str, status: str, detail: str, remedy: str = "") -> None:
        self._write(_finding(check, status, detail, remedy))

    @contextlib.contextmanager
    def step(self, check: str, doing: str, remedy: str) -> Iterator[None]:
        """Fail `check` and end the group if the body raises, or if the process dies in it."""
        self._write("? " + _finding(check, "failed", doing, remedy))
        try:
            yield
        except StepFailedError:
            raise
        except Exception as error:
            detail = f"{doing} raised {type(error).__name__}: {error}"
            self.report(
                check, "failed", str(error) if isinstance(error, CheckError) else detail, remedy
            )
            raise StepFailedError from error

    def end(self) -> None:
        self._write("end")

    def _write(self, line: str) -> None:
        with (self.folder / "findings").open("a") as file:
            file.write(line + "\n")


def _finding(check: str, status: str, detail: str, remedy: str) -> str:
    # A path need not be valid UTF-8, but JSON must be.
    detail, remedy = (text.encode(errors="backslashreplace").decode() for text in (detail, remedy))
    detail = " ".join(detail.splitlines())[:_MAX_DETAIL_CHARACTERS]
    return json.dumps({"check": check, "status": status, "detail": detail, "remedy": remedy})
