"""Runs another test suite as one test, which fails unless that suite really ran."""

import re
import subprocess
import sys
from xml.etree import ElementTree

from support.paths import ROOT


def assert_pytest_passes(arguments, scratch, python=sys.executable, variables=None):
    """Runs pytest in the checkout. No test may fail, and more must pass than are skipped."""
    report = scratch / "report.xml"
    command = [python, "-m", "pytest", "-q", f"--basetemp={scratch}/t", f"--junitxml={report}"]
    result = subprocess.run(
        [*command, *arguments], cwd=ROOT, env=variables, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    suite = ElementTree.parse(report).find("testsuite")
    total, skipped = int(suite.get("tests")), int(suite.get("skipped"))
    assert total - skipped > skipped, f"It skipped {skipped} of {total} tests.\n{result.stdout}"


def assert_script_passes(*command):
    """Runs a Python script whose last line must count at least one pass and no failure."""
    result = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"^[1-9]\d* passed, 0 failed\n\Z", result.stdout, re.MULTILINE), result.stdout
