import importlib

import pytest
import torch

from support.forks import run_in_fork
from support.parts import part
from support.pytorch.rig import ON_NPU, USE_DEVICE, PytorchRig

exec(USE_DEVICE)
# Optimizers import this, and each fork would otherwise wait for it.
importlib.import_module("torch._dynamo")


def pytest_runtest_setup(item):
    if ON_NPU and (marker := item.get_closest_marker("host_only")):
        pytest.skip(marker.args[0])


@pytest.fixture(autouse=True)
def rig(tmp_path):
    return PytorchRig(tmp_path)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    return run_in_fork(pyfuncitem, torch.manual_seed)


@pytest.fixture(scope="session")
def library():
    """Returns the path of the simulated CUDA driver."""
    return part("libcuda.so.1")
