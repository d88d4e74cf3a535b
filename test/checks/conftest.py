import pytest
import torch
import torch._dynamo  # Optimizers import this, and each fork would otherwise wait for it.

from support.forks import run_in_fork
from support.pytorch.rig import PytorchRig


@pytest.fixture(autouse=True)
def rig(tmp_path):
    return PytorchRig(tmp_path)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    return run_in_fork(pyfuncitem, torch.manual_seed)
