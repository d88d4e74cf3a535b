import pytest
from forked_tests import run_in_fork
from ms_rig import Rig

import mindspore


@pytest.fixture(autouse=True)
def rig(tmp_path):
    return Rig(tmp_path)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    return run_in_fork(pyfuncitem, mindspore.set_seed)
