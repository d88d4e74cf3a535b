"""The frameworks' tests again, at both ends of the supported range."""

import subprocess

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
