"""Runs quick_trainer.py against real daemons, and makes things go wrong for them."""

import contextlib
import json
import shlex
import socket
import struct
import sys
import tempfile
import time

from support.dump_files import contents
from support.kernel_sender import KernelSender
from support.parts import part
from support.paths import PACKAGE, PROGRAMS
from support.processes import freeze, kill, link_of, program
from support.service_rig import ServiceRig
from support.waiting import PATIENCE, eventually

QUICK_TRAINER = PROGRAMS / "quick_trainer.py"
EVERY_CALL = "open write rename mkdir link unlink sync"
TENSORS = {"task": "tensor"}


class FaultRig(ServiceRig):
    def __init__(self, folder, environment):
        super().__init__(folder, environment)
        self.dump = folder / "dump"
        self.mark = folder / "struck"

    def step(self, number, rank=""):
        return self.dump / f"step{number}/rank{rank}"

    def trainer(self, config=None, variables=None, **options):
        options["config"] = {"dump_path": str(self.dump), "level": "mix", **(config or {})}
        command = [sys.executable, "-S", QUICK_TRAINER, PACKAGE, json.dumps(options)]
        return self.start(*command, variables=variables, stdin=-1)

    def kernel_sender(self, variables=None):
        return KernelSender(self, variables, task="tensor", dump_path=str(self.dump))

    def reach(self, trainer, place):
        assert trainer.stdout.readline() == f"{place}\n", trainer.stderr.read()

    def go_on(self, trainer, to=None):
        print(file=trainer.stdin, flush=True)
        if to is not None:
            self.reach(trainer, to)

    def finish(self, trainer):
        """Lets a trainer run to its end, and returns the warnings that it and its link printed."""
        errors = trainer.communicate(timeout=PATIENCE)[1]
        assert trainer.returncode == 0, errors
        return errors.splitlines()

    def train(self, *arguments, **options):
        return self.finish(self.trainer(*arguments, **options))

    def undisturbed(self, *arguments, **options):
        """Trains with no fault, clears the dump away, and returns what the dump held."""
        self.train(*arguments, **options)
        files = contents(self.dump)
        assert files
        self.clear()
        return files

    def clear(self):
        """Waits for the private daemon to exit, and then clears away the last run's files."""
        eventually(lambda: self.daemon_pid() is None)
        for folder in (self.dump, self.mark):
            self.discard(folder)

    def discard(self, folder):
        """Moves a folder away, since some disks take milliseconds to delete each synced file."""
        with contextlib.suppress(OSError):
            folder.rename(tempfile.mkdtemp(dir=self.folder.parent))

    def daemon_pid(self):
        with socket.socket(socket.AF_UNIX) as client:
            try:
                client.connect(str(self.socket))
            except OSError:
                return None
            peer = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        return struct.unpack("3i", peer)[0]

    def await_drained(self):
        """Waits until the daemon has read all that it can. A record may still await a device."""

        def progress():
            return [(p["calls"], p["ring_fill"]) for p in self.status()["processes"]]

        def has_settled():
            # A process that is still attaching shows an empty ring.
            if any(p["state"] == "attaching" for p in self.status()["processes"]):
                return False
            before = progress()
            if not any(fill for _, fill in before):
                return True
            time.sleep(0.6)  # This is longer than an idle daemon sleeps.
            return progress() == before

        eventually(has_settled)

    def fault(self, calls, action, thread="ingest", **when):
        """Returns the variables for reliability/faults.c. `when` is `at` or `while_exists`."""
        return {
            "LD_PRELOAD": str(part("libfaults.so")),
            "FAULT_CALLS": calls,
            "FAULT_ACTION": str(action),
            "FAULT_THREAD": thread,
            "FAULT_AT": str(when.get("at", 0)),
            "FAULT_WHILE": str(when.get("while_exists", "")),
            "FAULT_MARK": str(self.mark),
        }

    def private_daemons(self, *faults, then="exec"):
        """Returns variables that give a trainer's first private daemons one of `faults` each."""
        starts = self.folder / "starts"
        starts.write_text("")
        lines = ["#!/bin/bash", f"echo >> {shlex.quote(str(starts))}"]
        lines.append(f"mapfile starts < {shlex.quote(str(starts))}")
        daemon = f'{shlex.quote(program("tensortapd"))} "$@"'
        for number, fault in enumerate(faults, 1):
            settings = " ".join(f"{name}={shlex.quote(value)}" for name, value in fault.items())
            lines.append(f"[ ${{#starts[@]}} = {number} ] && {settings} exec {daemon}")
        script = self.folder / "daemon.sh"
        script.write_text("\n".join([*lines, f"{then} {daemon}", ""]))
        script.chmod(0o700)
        return {"TENSORTAP_DAEMON": str(script)}

    def verify(self, folder=None):
        """Runs `tensortap verify`, and maps each folder's relative path to its state."""
        result = self.run("tensortap", "verify", folder or self.dump, "--json")
        assert result.returncode != 2, result.stderr
        return {entry["path"]: entry["state"] for entry in json.loads(result.stdout)["folders"]}

    def recover(self):
        result = self.run("tensortap", "recover", self.dump)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    def kill_everything(self, trainer):
        """Kills link, trainer and daemon, in an order that lets none tidy up after another."""
        daemon = self.daemon_pid()
        freeze(daemon)
        for pid in (link_of(trainer), trainer.pid, daemon):
            kill(pid)
