"""The conformance scenarios and hazards beside the checkout, each run as its author runs it."""

import subprocess
import sys


def assert_all_pass(*command):
    result = subprocess.run([sys.executable, *command], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.endswith(" passed, 0 failed\n")


def test_conformance(shared):
    assert_all_pass(shared / "conformance/run")


def test_conformance_on_the_device_path(shared, monkeypatch):
    monkeypatch.setenv("TENSORTAP_DEVICE_PATH", "always")
    assert_all_pass(shared / "conformance/run")


def test_hazards(shared, tmp_path):
    assert_all_pass(shared / "hazards/hazards.py", tmp_path)
