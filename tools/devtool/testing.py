"""`tools/dev test`: the C++ tests, then pytest's, and one count of both."""

from __future__ import annotations

import dataclasses
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Callable, Mapping, Sequence
from xml.etree import ElementTree

from devtool import runtimes
from devtool.build import Build
from devtool.checkout import ROOT
from devtool.console import Command, DevError, say

_APART = "test/mindspore/pynative"  # These import MindSpore into pytest itself.
_NOTHING_SELECTED = 5
_CPP_TEST_SECONDS = 1200
_TSAN_SUPPRESSIONS = ROOT / "test/tsan_suppressions.txt"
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
    stages: list[Callable[[], Tally]] = [run_cpp_tests, lambda: _run_pytest(pytest_arguments)]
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


def count_junit(report: str) -> Tally:
    tally = Tally()
    for case in ElementTree.fromstring(report).iter("testcase"):
        outcomes = {child.tag for child in case}
        if outcomes & {"failure", "error"}:
            tally += Tally(failed=1)
        else:
            tally += Tally(skipped=1) if "skipped" in outcomes else Tally(passed=1)
    return tally


def run_cpp_tests(folders: Sequence[str] = (), sanitizer: str = "") -> Tally:
    """Those under `folders`, or all of them, for which every other program must build too."""
    build = Build(sanitizer=sanitizer)
    tests = build.targets("cc_test")
    for folder in folders:
        if not any(_is_under(test.package, [folder]) for test in tests):
            known = ", ".join(sorted({test.package for test in tests}))
            raise DevError(f"there is no C++ test under {folder}. They are in: {known}.")
    labels = [test.label for test in tests if not folders or _is_under(test.package, folders)]
    programs = [] if folders or sanitizer else [each.label for each in build.targets("cc_binary")]
    variables = {**build.variables, "TSAN_OPTIONS": f"suppressions='{_TSAN_SUPPRESSIONS}'"}
    tally = Tally()
    with build.exclusive():
        all_built = build.try_to_build([*labels, *programs], keep_going=True)
        for label in labels:
            if all_built or build.try_to_build([label]):
                result = run_catch2([build.file(label)], variables, _CPP_TEST_SECONDS)
                say(f"{label}: {result}")
                tally += result
            else:
                tally += Tally(failed=1)
    tally = tally.given(succeeded=all_built)
    say(f"C++ test cases: {tally}")
    return tally


def run_catch2(command: Command, variables: Mapping[str, str], seconds: float) -> Tally:
    """Prints the log if a case failed or was skipped, since it says why."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        try:
            status = subprocess.run(
                command,
                cwd=folder,
                env={**variables, "TEST_TMPDIR": folder},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=seconds,
                check=False,
            ).returncode
        except subprocess.TimeoutExpired:
            say(f"{command[0]} was stopped after {seconds} s")
            status = 1
        output.seek(0)
        log = output.read().decode(errors="replace")
    tally = count_catch2(log).given(succeeded=status == 0)
    if tally.failed or tally.skipped:
        print(log, flush=True)
    return tally


def _is_under(package: str, folders: Sequence[str]) -> bool:
    return any(Path(folder) in (Path(package), *Path(package).parents) for folder in folders)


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
