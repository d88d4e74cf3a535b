"""The frameworks' tests again, at both ends of the supported range and on an NPU's stand-in."""

import os

import pytest

from devtool import runtimes
from support.suites import assert_pytest_passes

pytestmark = pytest.mark.release

# These two take the longest, and depend on no framework's version.
WITHOUT_LONG_TESTS = ["-k", "not over_4_gib and not pretrained"]
# DeepSpeed and Megatron Core are installed only for the default Python and torch.
WITHOUT_TRAINERS = "--ignore=test/pytorch/test_updates_trainers.py"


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
    variables = runtimes.variables(python.parents[1]) | {"TRITON_INTERPRET": "1"}
    assert_pytest_passes(
        [*WITHOUT_LONG_TESTS, WITHOUT_TRAINERS, tests], tmp_path, python, variables
    )


def test_tests_pass_on_an_npu(tmp_path):
    """The files that are left out test the CUDA kernel, gloo, or the device path on the CPU."""
    names = ["api", "autopilot", "filters", "process", "records", "same_run", "tasks"]
    files = [f"test/pytorch/test_{name}.py" for name in names]
    variables = os.environ | {"TEST_ON_NPU": "1"}
    assert_pytest_passes([*WITHOUT_LONG_TESTS, *files], tmp_path, variables=variables)
