"""A process has one debugger, so each test that makes one runs in a fork of its own."""

import gc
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
    gc.freeze()  # Otherwise the collector would copy every page of the parent's objects.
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


def in_fork(function, *arguments):
    """Returns the result of a call made in a fork. Call it before the framework starts threads."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            with open(writing, "wb") as pipe:
                pickle.dump(function(*arguments), pipe)
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        result = pipe.read()
    os.waitpid(child, 0)
    return pickle.loads(result)
