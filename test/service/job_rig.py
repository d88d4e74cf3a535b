"""Runs train.py, and reads what was dumped of it."""

import json
import socket
import sys
from pathlib import Path

from service_rig import eventually

TRAIN = str(Path(__file__).with_name("train.py"))
ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}
SLOW = 300


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def preload_path(rig):
    return rig.run("tensortap", "preload-path").stdout.rstrip("\n")


def start_idle(rig, *arguments, variables=None):
    """A script that trains until the file `stop` appears, under bare LD_PRELOAD."""
    variables = {"LD_PRELOAD": preload_path(rig), **(variables or {})}
    return rig.start(sys.executable, TRAIN, "100000000", *arguments, variables=variables)


def await_ranks(rig, count, *flags, past_step=0):
    def ranks():
        processes = rig.status(*flags)["processes"]
        ready = [process for process in processes if process["step"] > past_step]
        return len(ready) == count and ready

    return eventually(ranks, SLOW)


def finish(rig, *processes):
    """Has the scripts end, and returns what they wrote to standard error."""
    (rig.folder / "stop").touch()
    errors = [process.communicate(timeout=SLOW)[1] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes), errors
    return "".join(errors)


def read(folder, name="dump"):
    return json.loads((folder / f"{name}.json").read_text())


def steps_by_rank(dump):
    """For each rank's folder name, its steps in order. Each must be whole."""
    steps = {}
    for folder in dump.glob("step*/rank*"):
        manifest = read(folder, "manifest")
        assert manifest["complete"], (folder, manifest["missing"])
        steps.setdefault(folder.name, []).append(manifest["step"])
    return {rank: sorted(numbers) for rank, numbers in steps.items()}


def files_of(dump):
    """Every file's bytes by its place, with the dump's own path left out of them."""
    return {
        str(path.relative_to(dump)): path.read_bytes().replace(bytes(dump), b"")
        for path in dump.glob("step*/**/*")
        if path.is_file()
    }
