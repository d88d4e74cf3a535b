"""There is one debugger in a process, so each test here runs in a fork of its own."""

import os
import pickle
import signal
import sys
import traceback

import pytest
import torch
from dump_rig import Rig

TIMEOUT_SECONDS = 600


@pytest.fixture(autouse=True)
def rig(tmp_path):
    return Rig(tmp_path)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
    report = pyfuncitem.funcargs["rig"].folder / "outcome.pickle"
    child = os.fork()
    if child == 0:
        try:
            report.write_bytes(pickle.dumps(_run(pyfuncitem.obj, arguments)))
        finally:
            os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    outcome, text = pickle.loads(report.read_bytes()) if report.exists() else ("failed", "")
    if outcome == "skipped":
        pytest.skip(text)
    if outcome == "failed" or status:
        pytest.fail(text or f"the test's process ended with status {status}", pytrace=False)
    return True


def _run(test, arguments):
    signal.alarm(TIMEOUT_SECONDS)
    torch.manual_seed(0)
    try:
        test(**arguments)
    except pytest.skip.Exception as skip:
        return "skipped", skip.msg
    except BaseException:
        return "failed", traceback.format_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return "passed", ""
