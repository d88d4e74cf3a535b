import shutil

import pytest
import torch
from dump_rig import ON_NPU, USE_DEVICE, Rig
from forked_tests import run_in_fork

from devtool.build import Build

exec(USE_DEVICE)


def pytest_configure(config):
    config.addinivalue_line("markers", "host_only(reason): the stand-in for an NPU can't run it")


def pytest_runtest_setup(item):
    if ON_NPU and (marker := item.get_closest_marker("host_only")):
        pytest.skip(marker.args[0])


@pytest.fixture(autouse=True)
def rig(tmp_path):
    return Rig(tmp_path)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    return run_in_fork(pyfuncitem, torch.manual_seed)


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """The simulated CUDA driver."""
    build = Build()
    with build.exclusive():
        (built,) = build.build(["//test/client/stats:libcuda.so.1"])
        return shutil.copy(built, tmp_path_factory.mktemp("driver"))
