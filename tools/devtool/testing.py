"""`tools/dev test`: runs the C++ tests and the Python tests of a tier, and counts both."""

from __future__ import annotations

import dataclasses
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Callable, Sequence
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

from devtool import bazel, parts, runtimes
from devtool.checkout import ROOT
from devtool.console import DevError, say

# These tests import MindSpore into pytest itself, so they need a pytest of their own.
_MINDSPORE_TESTS = "test/mindspore/pynative"
_NOTHING_SELECTED = 5
# The sweeps in test/reliability try only a sample of their cases unless these are set.
_LONG_SWEEPS = {"SWEEP_STRIDE": "1", "SOAK_KILLS": "200", "LONG_RUN_STEPS": "20000"}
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


def run(arguments: Sequence[str], *, slow: bool, release: bool) -> Tally:
    """`arguments` holds the paths to test, if any, and options for pytest."""
    chosen = [word for word in arguments if _test_path(word)]
    options = [word for word in arguments if word not in chosen]
    paths = [_test_path(word) for word in chosen] or ["test"]
    if slow:
        options = ["-m", "not quick and not release", *options]
    elif not release:
        options = ["-m", "not release" if chosen else "quick", *options]
    if release:
        os.environ.update({**_LONG_SWEEPS, **os.environ})
    tally = Tally()
    if not slow:
        tally += _or_failure(lambda: _run_cpp_tests(paths, None))
    if any(map(_has_python_tests, paths)):
        tally += _or_failure(lambda: _run_python_tests(paths, options))
    if release:
        tally += _or_failure(lambda: _run_cpp_tests(paths, "asan"))
        tally += _or_failure(lambda: _run_cpp_tests(paths, "tsan"))
    if tally == Tally():
        say("no test matches these arguments.")
        return Tally(failed=1)
    return tally


def run_cpp_tests_in(folders: Sequence[str], sanitizer: str | None) -> Tally:
    """`tools/dev test-cpp`."""
    paths = list(map(_test_path, folders))
    for folder, path in zip(folders, paths):
        if not path or not _cpp_test_packages(path):
            known = ", ".join(_cpp_test_packages("test"))
            raise DevError(f"there is no C++ test under {folder}. They are in: {known}.")
    return _run_cpp_tests(paths, sanitizer)


def run_bazel_tests(labels: Sequence[str], options: Sequence[str]) -> Tally:
    """Runs Catch2 programs under `bazel test`, and counts their cases."""
    with bazel.exclusive(), tempfile.NamedTemporaryFile("r", encoding="utf-8") as events:
        reporting = [f"--build_event_json_file={events.name}", "--keep_going", "--show_result=0"]
        status = bazel.run("test", *reporting, *options, *labels)
        tally = count_build_events(events.read())
    return tally.given(succeeded=status == 0)


def run_pytest(
    prefix: Path, parts_folder: Path, paths: Sequence[str], options: Sequence[str]
) -> Tally:
    variables = {**runtimes.variables(prefix), parts.VARIABLE: str(parts_folder)}
    variables.pop("PYTHONPATH", None)
    # Without cached bytecode, each of the tests' many interpreters would compile MindSpore again.
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    apart = [path for path in paths if path.startswith(_MINDSPORE_TESTS)]
    together = [path for path in paths if path not in apart]
    if any(Path(path) in Path(_MINDSPORE_TESTS).parents for path in paths):
        apart = [_MINDSPORE_TESTS]
    tally = Tally()
    for group in filter(None, [together, apart]):
        with tempfile.NamedTemporaryFile("r", encoding="utf-8", suffix=".xml") as report:
            command = [str(prefix / "bin/python"), "-m", "pytest", f"--junitxml={report.name}"]
            command += [*_IN_PARALLEL, *options, *group]
            status = subprocess.run(command, cwd=ROOT, env=variables, check=False).returncode
            text = report.read()
        counted = count_junit(text) if text else Tally()
        tally += counted.given(succeeded=status in (0, _NOTHING_SELECTED))
    return tally


def count_build_events(events: str) -> Tally:
    """Counts the cases of each test that Bazel ran. A test that ran no case has failed."""
    tally = Tally()
    for event in map(json.loads, events.splitlines()):
        result = event.get("testResult", {})
        for output in result.get("testActionOutput", []):
            if output["name"] == "test.log":
                log = Path(unquote(urlparse(output["uri"]).path))
                counted = count_catch2(log.read_text(encoding="utf-8", errors="replace"))
                tally += counted.given(
                    succeeded=result["status"] == "PASSED" and counted != Tally()
                )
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


def _or_failure(stage: Callable[[], Tally]) -> Tally:
    try:
        return stage()
    except DevError as error:
        say(str(error))
        return Tally(failed=1)


def _test_path(word: str) -> str:
    """Returns `word` relative to the checkout if it names something under test/, and else ""."""
    name, separator, test = word.partition("::")
    for path in (Path(name).resolve(), ROOT / name):
        if name and path.exists() and ROOT / "test" in (path, *path.parents):
            return f"{path.relative_to(ROOT)}{separator}{test}"
    return ""


def _folder_of(path: str) -> Path:
    target = ROOT / path.partition("::")[0]
    return target if target.is_dir() else target.parent


def _has_python_tests(path: str) -> bool:
    return ".py" in path or any((ROOT / path).glob("**/test_*.py"))


def _cpp_test_packages(path: str) -> list[str]:
    if ".py" in path:
        return []
    sources = (ROOT / path).glob("**/*.cc") if (ROOT / path).is_dir() else [ROOT / path]
    builds = {_build_file_of(source) for source in sources}
    files = [file for file in builds if "cc_test(" in file.read_text("utf-8")]
    return sorted(str(file.parent.relative_to(ROOT)) for file in files)


def _build_file_of(source: Path) -> Path:
    """The tests of several folders may share a program, which a folder above them builds."""
    return next(filter(Path.exists, (folder / "BUILD.bazel" for folder in source.parents)))


def _run_cpp_tests(paths: Sequence[str], sanitizer: str | None) -> Tally:
    labels = [f"//{package}:all" for path in paths for package in _cpp_test_packages(path)]
    if not labels:
        return Tally()
    options = ["--build_tests_only", *([f"--config={sanitizer}"] if sanitizer else [])]
    tally = run_bazel_tests(labels, options)
    say(f"C++ test cases: {tally}")
    return tally


def _run_python_tests(paths: Sequence[str], options: Sequence[str]) -> Tally:
    paths = list(filter(_has_python_tests, paths))
    folders = sorted({str(_folder_of(path).relative_to(ROOT)) for path in paths})
    return run_pytest(runtimes.runtime("default"), parts.folder(folders), paths, options)
