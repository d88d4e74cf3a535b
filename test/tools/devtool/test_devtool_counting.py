import os
import subprocess
import sys

import pytest

from devtool.testing import Tally, count_catch2, count_junit, run_catch2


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
    ("ending", "seconds", "expected"),
    [
        ("true", 60, Tally(2)),
        ("kill -KILL $$", 60, Tally(2, 1)),
        ("exec sleep 600", 3, Tally(2, 1)),
    ],
)
def test_crash_or_hang_after_the_last_case_counts_as_failed(ending, seconds, expected):
    script = f"echo 'All tests passed (3 assertions in 2 test cases)'; {ending}"
    assert run_catch2(["sh", "-c", script], os.environ, seconds) == expected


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
