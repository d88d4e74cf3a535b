import mindspore
import pytest

from support.ascend import install
from support.forks import run_in_fork
from support.mindspore.rig import MindsporeRig


@pytest.fixture(autouse=True)
def rig(tmp_path):
    return MindsporeRig(tmp_path)


@pytest.fixture(scope="session")
def cann():
    return install.cann()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    return run_in_fork(pyfuncitem, mindspore.set_seed)
