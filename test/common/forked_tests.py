"""A process has one debugger, so each test that makes one runs in a fork of its own."""

import os
import pickle
import signal
import sys
import traceback

import pytest

TIMEOUT_SECONDS = 600


def run_in_fork(pyfuncitem, seed):
    arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
    report = pyfuncitem.funcargs["rig"].folder / "outcome.pickle"
    child = os.fork()
    if child == 0:
        try:
            report.write_bytes(pickle.dumps(_run(pyfuncitem.obj, arguments, seed)))
        finally:
            os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    outcome, text = pickle.loads(report.read_bytes()) if report.exists() else ("failed", "")
    if outcome == "skipped":
        pytest.skip(text)
    if outcome == "failed" or status:
        pytest.fail(text or f"the test's process ended with status {status}", pytrace=False)
    return True


def _run(test, arguments, seed):
    signal.alarm(TIMEOUT_SECONDS)
    seed(0)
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
