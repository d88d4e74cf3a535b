"""The PyTorch tests again, at both ends of the supported range."""

import subprocess

import pytest

from devtool import checkout, runtimes


@pytest.mark.parametrize("fixture", ["oldest_python", "newest_python"])
def test_pytorch_tests_pass(request, tmp_path, fixture):
    python = request.getfixturevalue(fixture)
    command = [python, "-m", "pytest", "-q", f"--basetemp={tmp_path}", "test/pytorch"]
    variables = runtimes.variables(python.parents[1])
    result = subprocess.run(
        command, cwd=checkout.ROOT, env=variables, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
