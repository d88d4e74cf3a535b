"""The frameworks' tests again, at both ends of the supported range and on an NPU's stand-in."""

import os
import subprocess
import sys

import pytest

from devtool import checkout, runtimes


@pytest.mark.parametrize(
    ("fixture", "tests"),
    [
        ("oldest_python", "test/pytorch"),
        ("newest_python", "test/pytorch"),
        ("oldest_python", "test/mindspore/pynative"),
    ],
)
def test_tests_pass(request, tmp_path, fixture, tests):
    python = request.getfixturevalue(fixture)
    command = [python, "-m", "pytest", "-q", f"--basetemp={tmp_path}", tests]
    variables = runtimes.variables(python.parents[1])
    result = subprocess.run(
        command, cwd=checkout.ROOT, env=variables, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_tests_pass_on_an_npu(tmp_path):
    """The files that are left out test the CUDA kernel, gloo, or the device path on the CPU."""
    names = ["api", "autopilot", "filters", "process", "records", "same_run", "tasks"]
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path}"]
    command += [f"test/pytorch/test_{name}.py" for name in names]
    variables = {**os.environ, "TEST_ON_NPU": "1"}
    result = subprocess.run(
        command, cwd=checkout.ROOT, env=variables, capture_output=True, text=True, check=False
    )
    assert (result.returncode, " passed" in result.stdout) == (0, True), result.stdout
