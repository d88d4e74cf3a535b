"""Finds, inspects and signals the processes that a test has started."""

import contextlib
import os
import shutil
import signal
import socket
from pathlib import Path

from support.waiting import eventually

LAUNCHER_PREFIXES = (
    "TENSORTAP_",
    "TORCHELASTIC_",
    "SLURM_",
    "PMI",
    "OMPI_",
    "GROUP_",
    "MASTER_",
    "RANK",
    "WORLD_SIZE",
)


def environment_without_launchers():
    """Returns this process's variables, less those that would give a child a rank or a job."""
    return {k: v for k, v in os.environ.items() if not k.startswith(LAUNCHER_PREFIXES)}


def program(name):
    found = shutil.which(name)
    assert found, f"{name} is not on PATH. Run the tests with `tools/dev test`."
    return found


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def freeze(pid):
    """Suspends a process, and waits until all of its threads have stopped."""
    os.kill(pid, signal.SIGSTOP)

    def is_frozen():
        with contextlib.suppress(OSError):  # A thread has just ended.
            stats = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/stat")]
            return all(stat.rpartition(") ")[2][0] in "TZ" for stat in stats)

    eventually(is_frozen)


def kill(pid):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: not is_running(pid))


def link_of(trainer):
    """Finds the pid of a trainer's link, which is not its child, by the lifeline they share."""
    maps = Path(f"/proc/{trainer.pid}/maps").read_text().splitlines()
    (inode,) = {int(line.split()[4]) for line in maps if "tensortap-lifeline" in line}

    def is_link(process):
        with contextlib.suppress(OSError):
            held = process / "fd/5"
            return "tensortap-lifeline" in os.readlink(held) and held.stat().st_ino == inode
        return False

    (link,) = filter(is_link, Path("/proc").glob("[0-9]*"))
    return int(link.name)


def open_files(pid):
    """Maps each descriptor of a process to the file that it leads to."""
    files = {}
    for entry in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            files[int(entry.name)] = os.readlink(entry)
    return files


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
