import json
import subprocess
import sys

import pytest

from devtool.testing import Tally, count_build_events, count_catch2, count_junit

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("All tests passed (1 assertion in 1 test case)\n", Tally(1)),
        (
            "Randomness seeded to: 7\nAll tests passed (910 assertions in 12 test cases)\n",
            Tally(12),
        ),
        (
            "test cases: 5 | 3 passed | 1 failed | 1 skipped\nassertions: 9 | 8 passed",
            Tally(3, 1, 1),
        ),
        ("test cases:  2 |  1 passed | 1 failed as expected\n", Tally(2)),
        ("test cases: 1 | 1 failed\nassertions: 4 | 4 failed\n", Tally(0, 1)),
        ("Killed\n", Tally()),
    ],
)
def test_catch2_cases_are_counted_and_not_assertions(log, expected):
    assert count_catch2(log) == expected


@pytest.mark.parametrize(
    ("log", "status", "expected"),
    [
        ("All tests passed (3 assertions in 2 test cases)", "PASSED", Tally(2)),
        ("All tests passed (3 assertions in 2 test cases)", "FAILED", Tally(2, 1)),
        ("All tests passed (3 assertions in 2 test cases)", "TIMEOUT", Tally(2, 1)),
        ("No tests ran", "PASSED", Tally(0, 1)),
    ],
)
def test_program_that_crashes_hangs_or_runs_no_case_counts_as_failed(
    tmp_path, log, status, expected
):
    file = tmp_path / "a test.log"
    file.write_text(log)
    outputs = [{"name": "test.log", "uri": file.as_uri()}, {"name": "test.xml", "uri": "file:///x"}]
    events = [{"progress": {}}, {"testResult": {"status": status, "testActionOutput": outputs}}]
    assert count_build_events("\n".join(map(json.dumps, events))) == expected


def test_pytest_errors_count_as_failed(tmp_path):
    (tmp_path / "test_sample.py").write_text(
        "import pytest\n"
        "def test_passes(): pass\n"
        "def test_fails(): assert False\n"
        "def test_errors(no_such_fixture): pass\n"
        "def test_skips(): pytest.skip('why')\n"
    )
    command = [sys.executable, "-m", "pytest", "--junitxml=report.xml"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    tally = count_junit((tmp_path / "report.xml").read_text())
    assert str(tally) == "1 passed, 2 failed, 1 skipped"


def test_runner_that_fails_without_a_failed_test_still_fails():
    assert str(Tally(passed=3).given(succeeded=False)) == "3 passed, 1 failed"
