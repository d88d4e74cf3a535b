"""Runs the real link, daemon and CLI on a socket of their own, with the test as the trainer."""

import contextlib
import ctypes
import fcntl
import json
import mmap
import os
import shutil
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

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
PATIENCE = 60

# Linux's numbers, which conda-forge's Python is built without.
MFD_CLOEXEC = 1
MFD_CLOEXEC_AND_SEALING, F_ADD_SEALS, SEAL_SIZE_FOR_GOOD = 3, 1033, 7

# proto/abi/link_protocol.h
ATTACHED, REFUSED, UNAVAILABLE = range(3)

# proto/abi/ring_layout.h
ABI_VERSION = 2
DATA_OFFSET = 3 << 20
CAPACITY = 1 << 16
WRITE_CURSOR_AT, CURRENT_STEP_AT, CONSUMER_STATE_AT = 64, 80, 208
CONSUMER_ABSENT, CONSUMER_ATTACHED, CONSUMER_GONE = range(3)
WHOLE_RECORD = 3

# proto/abi/records.h
NAME, IDENTITY, START, ENTER, EXIT = 1, 4, 5, 7, 8


def program(name):
    found = shutil.which(name)
    assert found, f"{name} is not on PATH. Run the tests with `tools/dev test`."
    return found


def eventually(look, seconds=PATIENCE):
    """The first true result of `look`."""
    began = time.monotonic()
    while not (result := look()):
        waited = time.monotonic() - began
        assert waited < seconds, "it never happened"
        time.sleep(min(0.005 + waited / 10, 0.5))
    return result


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def freeze(pid):
    """A signal stops one thread, which stops the others whenever it next runs."""
    os.kill(pid, signal.SIGSTOP)

    def is_frozen():
        with contextlib.suppress(OSError):  # A thread has just ended.
            stats = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/stat")]
            return all(stat.rpartition(") ")[2][0] in "TZ" for stat in stats)

    eventually(is_frozen)


def open_files(pid):
    """What each descriptor of a process leads to."""
    files = {}
    for entry in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            files[int(entry.name)] = os.readlink(entry)
    return files


class Trainer:
    """A ring and its link. Nothing is waited for until `reply`."""

    def __init__(self, arguments, environment, folder, abi_version=ABI_VERSION, inherited=()):
        ring = ctypes.CDLL(None).memfd_create(b"ring", MFD_CLOEXEC_AND_SEALING)
        os.ftruncate(ring, DATA_OFFSET + CAPACITY)
        fcntl.fcntl(ring, F_ADD_SEALS, SEAL_SIZE_FOR_GOOD)
        self.memory = mmap.mmap(ring, 0)
        struct.pack_into("<8sIIQ", self.memory, 0, b"TTAPRING", abi_version, 0, CAPACITY)
        self.cursor = 0
        self.control, theirs = socket.socketpair()
        self.control.settimeout(PATIENCE)
        link = Path(program("tensortapd")).resolve().with_name("tensortap-link")
        self.lifeline = os.fdopen(ctypes.CDLL(None).memfd_create(b"lifeline", MFD_CLOEXEC), "wb")
        self.lifeline.truncate(mmap.PAGESIZE)
        fcntl.flock(self.lifeline, fcntl.LOCK_EX)
        links_end = os.open(f"/proc/self/fd/{self.lifeline.fileno()}", os.O_RDWR)
        # subprocess can't renumber descriptors, so a shell moves them into place.
        moves = f"5<>/proc/self/fd/{links_end} 3<&0 4<&1 </dev/null >/dev/null"
        launch = ["sh", "-c", f'exec "$@" {moves}', "sh", link]
        self.link = subprocess.Popen(
            [*launch, "--framework", "pytorch", *arguments],
            stdin=ring,
            stdout=theirs,
            stderr=subprocess.PIPE,
            pass_fds=[links_end, *inherited],
            env=environment,
            cwd=folder,
            start_new_session=True,
        )
        os.close(ring)
        os.close(links_end)
        theirs.close()

    def reply(self):
        with self.control.makefile("rb") as stream:
            outcome, size = struct.unpack("<II", stream.read(8))
            return outcome, stream.read(size).decode()

    @property
    def consumer_state(self):
        return struct.unpack_from("<I", self.memory, CONSUMER_STATE_AT)[0]

    def write(self, kind, body):
        fragment = struct.pack("<IHH", len(body), kind, WHOLE_RECORD) + body + bytes(-len(body) % 8)
        start = DATA_OFFSET + self.cursor
        self.memory[start : start + len(fragment)] = fragment
        self.cursor += len(fragment)
        # One store, where pack_into would first clear the field.
        with memoryview(self.memory).cast("Q") as words:
            words[WRITE_CURSOR_AT // 8] = self.cursor

    def enter_step(self, step):
        with memoryview(self.memory).cast("Q") as words:
            words[CURRENT_STEP_AT // 8] = step

    def record_one_call(self, name=b"Torch.add", step=0, rank=-1):
        """Leaves the step open."""
        self.enter_step(step)
        self.write(IDENTITY, struct.pack("<ii", rank, max(rank + 1, 1)))
        self.write(START, struct.pack("<qII", step, 1, 0))
        self.write(NAME, struct.pack("<II", 1, 0) + name)
        for kind in (ENTER, EXIT):
            self.write(kind, struct.pack("<5IBBH", 1, 0, 0, 0, 0, 0, 0, 0))

    def leave(self):
        """Waits for the link to end, and returns what it printed."""
        self.control.close()
        self.lifeline.close()
        return self.link.communicate(timeout=PATIENCE)[1].decode()


class Rig:
    def __init__(self, folder, environment):
        self.folder = folder
        self.socket = folder / "run" / "daemon.sock"
        self.environment = {**environment, "TENSORTAP_SOCKET": str(self.socket)}
        self._children = []
        self._trainers = []  # One that is collected closes its socket, and so leaves.

    def launch(self, config=None, overrides=None, variables=None, **options):
        arguments = ["--overrides", json.dumps(overrides or {})]
        if config is not None:
            name = f"config{len(self._children)}.json"
            (self.folder / name).write_text(json.dumps(config))
            arguments += ["--config", name]
        trainer = Trainer(arguments, self.environment | (variables or {}), self.folder, **options)
        self._children.append(trainer.link)
        self._trainers.append(trainer)
        return trainer

    def attach(self, *arguments, **options):
        trainer = self.launch(*arguments, **options)
        assert trainer.reply() == (ATTACHED, "")
        return trainer

    def start(self, *command, variables=None, **options):
        """A process that is killed with the rig, if it lasts that long."""
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        process = subprocess.Popen(
            command, env=self.environment | (variables or {}), cwd=self.folder, **options
        )
        self._children.append(process)
        return process

    def start_daemon(self, *flags, variables=None, within=()):
        """Its `listening` is the first entry of its log, with the `listen` and `http` addresses."""
        daemon = self.start(*within, program("tensortapd"), *flags, variables=variables)
        line = daemon.stderr.readline()
        assert "is listening" in line
        daemon.listening = json.loads(line)
        return daemon

    def run(self, name, *arguments, variables=None, timeout=PATIENCE):
        return subprocess.run(
            [program(name), *arguments],
            env=self.environment | (variables or {}),
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
        )

    def json_of(self, *arguments):
        """What a command of tensortap's prints with --json, when it succeeds."""
        result = self.run("tensortap", *arguments, "--json")
        assert result.returncode == 0, result.stderr + result.stdout
        return json.loads(result.stdout)

    def status(self, *flags):
        return self.json_of("status", *flags)

    def private_log(self):
        return Path(f"{self.socket}.log").read_text()

    def recorded_calls(self):
        return list(
            json.loads((self.folder / "dump_path/step0/rank/dump.json").read_text())["data"]
        )

    def close(self):
        """A private daemon exits by itself once its links are gone."""
        for child in self._children:
            child.kill()
            child.wait()
            for stream in filter(None, (child.stdin, child.stdout, child.stderr)):
                stream.close()
