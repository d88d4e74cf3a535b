"""Starts and ends programs/train.py, a PyTorch job that knows nothing of tensortap."""

from support.paths import PROGRAMS
from support.waiting import eventually
from support.warm_python import warm_python

TRAIN = str(PROGRAMS / "train.py")
ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}
SLOW = 300


def preload_path(rig):
    return rig.run("tensortap", "preload-path").stdout.rstrip("\n")


def start_idle(rig, *arguments, variables=None):
    """Starts a job under LD_PRELOAD alone, which trains until the file `stop` appears."""
    variables = {"LD_PRELOAD": preload_path(rig), **(variables or {})}
    return rig.start(*warm_python(), TRAIN, "100000000", *arguments, variables=variables)


def await_ranks(rig, count, *flags, past_step=0):
    def ranks():
        processes = rig.status(*flags)["processes"]
        ready = [process for process in processes if process["step"] > past_step]
        return len(ready) == count and ready

    return eventually(ranks, SLOW)


def finish(rig, *processes):
    """Tells the jobs to end, and returns what they wrote to standard error."""
    (rig.folder / "stop").touch()
    errors = [process.communicate(timeout=SLOW)[1] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes), errors
    return "".join(errors)
