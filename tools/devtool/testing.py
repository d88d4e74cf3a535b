"""`tools/dev test`: Bazel's tests, then pytest's, and one count of both."""

from __future__ import annotations

import dataclasses
import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Callable, Iterable, Sequence
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

from devtool import runtimes
from devtool.bazel import Bazel
from devtool.checkout import ROOT
from devtool.console import DevError, say

_APART = "test/mindspore/pynative"  # These import MindSpore into pytest itself.
_NOTHING_SELECTED = 5
_IN_PARALLEL = ("--numprocesses=logical", "--maxprocesses=4", "--dist=loadgroup")


@dataclasses.dataclass(frozen=True)
class Tally:
    passed: int = 0
    failed: int = 0
    skipped: int = 0

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.passed + other.passed, self.failed + other.failed, self.skipped + other.skipped
        )

    def __str__(self) -> str:
        skipped = f", {self.skipped} skipped" if self.skipped else ""
        return f"{self.passed} passed, {self.failed} failed{skipped}"

    def given(self, *, succeeded: bool) -> Tally:
        """A runner that failed without saying which test did still counts as one failure."""
        return self if succeeded or self.failed else self + Tally(failed=1)


def run_all(pytest_arguments: Sequence[str]) -> Tally:
    tally = Tally()
    stages: list[Callable[[], Tally]] = [_run_bazel_tests, lambda: _run_pytest(pytest_arguments)]
    if not any((ROOT / argument.partition("::")[0]).exists() for argument in pytest_arguments):
        stages.append(lambda: _run_pytest([*pytest_arguments, _APART]))
    for stage in stages:
        try:
            tally += stage()
        except DevError as error:
            say(str(error))
            tally += Tally(failed=1)
    return tally


def count_catch2(log: str) -> Tally:
    """Counts cases from Catch2's closing lines; its XML report would count sections."""
    all_passed = re.findall(r"^All tests passed \(.* in (\d+) test cases?\)", log, re.MULTILINE)
    if all_passed:
        return Tally(passed=int(all_passed[-1]))
    summary = "".join(re.findall(r"^test cases:.*", log, re.MULTILINE)[-1:])
    counts = {word: int(n) for n, word in re.findall(r"(\d+) (failed as expected|\w+)", summary)}
    passed = counts.get("passed", 0) + counts.get("failed as expected", 0)
    return Tally(passed, counts.get("failed", 0), counts.get("skipped", 0))


def count_bazel_events(events: Iterable[dict[str, Any]]) -> Tally:
    """Counts the cases of each test that ran, and one failure for each target that didn't build."""
    tally = Tally()
    for event in events:
        if "testResult" in event:
            tally += _count_test_result(event["testResult"])
        elif "completed" in event and not event["completed"].get("success"):
            tally += Tally(failed=1)
    return tally


def count_junit(report: str) -> Tally:
    tally = Tally()
    for case in ElementTree.fromstring(report).iter("testcase"):
        outcomes = {child.tag for child in case}
        if outcomes & {"failure", "error"}:
            tally += Tally(failed=1)
        else:
            tally += Tally(skipped=1) if "skipped" in outcomes else Tally(passed=1)
    return tally


def _count_test_result(result: dict[str, Any]) -> Tally:
    uris = [
        file["uri"] for file in result.get("testActionOutput", []) if file["name"] == "test.log"
    ]
    log = Path(unquote(urlparse(uris[0]).path)).read_text(errors="replace") if uris else ""
    tally = count_catch2(log)
    if tally.skipped:
        print(log, flush=True)  # It says why.
    return tally.given(succeeded=result["status"] == "PASSED")


def _run_bazel_tests() -> Tally:
    bazel = Bazel()
    with tempfile.NamedTemporaryFile("r") as events, bazel.exclusive():
        options = ["--keep_going", "--nocache_test_results"]
        status = bazel.run("test", *options, f"--build_event_json_file={events.name}", "//...")
        lines = Path(events.name).read_text().splitlines()
        tally = count_bazel_events(map(json.loads, lines)).given(succeeded=status == 0)
    say(f"C++ test cases: {tally}")
    return tally


def _run_pytest(arguments: Sequence[str]) -> Tally:
    prefix = runtimes.runtime("default")
    variables = runtimes.variables(prefix)
    variables.pop("PYTHONPATH", None)
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        options = [f"--junitxml={report}", *_IN_PARALLEL, *arguments]
        command = [str(prefix / "bin/python"), "-m", "pytest", *options]
        status = subprocess.run(command, cwd=ROOT, env=variables, check=False).returncode
        tally = count_junit(report.read_text(encoding="utf-8")) if report.exists() else Tally()
    # With -k, one of the two runs may well have no test.
    return tally.given(succeeded=status == 0 or (status == _NOTHING_SELECTED and "-k" in arguments))
