"""Lets the test itself be the trainer: it writes a ring by hand, and starts the real link."""

import ctypes
import fcntl
import mmap
import os
import socket
import struct
import subprocess
from pathlib import Path

from support.processes import program
from support.waiting import PATIENCE

# conda-forge's Python is built without these constants of Linux.
MFD_CLOEXEC = 1
MFD_CLOEXEC_AND_SEALING, F_ADD_SEALS, SEAL_SIZE_FOR_GOOD = 3, 1033, 7

# These mirror proto/abi/link_protocol.h.
ATTACHED, REFUSED, UNAVAILABLE = range(3)

# These mirror proto/abi/ring_layout.h.
ABI_VERSION = 5
DATA_OFFSET = 7 << 19
CAPACITY = 1 << 16
WRITE_CURSOR_AT, CURRENT_STEP_AT, CONSUMER_STATE_AT = 64, 80, 208
CONSUMER_ABSENT, CONSUMER_ATTACHED, CONSUMER_GONE = range(3)
WHOLE_RECORD = 3

# These mirror proto/abi/records.h.
NAME, IDENTITY, START, ENTER, EXIT = 1, 4, 5, 7, 8


class FakeTrainer:
    """Makes a ring and starts its link. `reply` waits for the link's answer."""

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
        # The daemon must see one store, and pack_into would first clear the field.
        with memoryview(self.memory).cast("Q") as words:
            words[WRITE_CURSOR_AT // 8] = self.cursor

    def enter_step(self, step):
        with memoryview(self.memory).cast("Q") as words:
            words[CURRENT_STEP_AT // 8] = step

    def record_one_call(self, name=b"Torch.add", step=0, rank=-1):
        """Writes the records of one call, and leaves its step open."""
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
