import ascend_install
import mindspore
import pytest
from forked_tests import run_in_fork
from ms_rig import Rig


@pytest.fixture(autouse=True)
def rig(tmp_path):
    return Rig(tmp_path)


@pytest.fixture(scope="session")
def cann():
    return ascend_install.cann()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    return run_in_fork(pyfuncitem, mindspore.set_seed)
