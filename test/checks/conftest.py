import pytest
import torch
import torch._dynamo  # Optimizers import it, which each fork would otherwise wait for.
from checks_rig import Rig
from forked_tests import run_in_fork


@pytest.fixture(autouse=True)
def rig(tmp_path):
    return Rig(tmp_path)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    return run_in_fork(pyfuncitem, torch.manual_seed)
