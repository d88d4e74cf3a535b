"""Drives programs/send_kernels.py, which sends kernel files as a trainer at level L2 does."""

import json
import subprocess
import sys

from support.paths import PROGRAMS
from support.waiting import PATIENCE


class KernelSender:
    def __init__(self, rig, variables=None, **config):
        program = [sys.executable, PROGRAMS / "send_kernels.py"]
        config = json.dumps({"level": "L2", **config})
        self.process = rig.start(*program, config, variables=variables, stdin=subprocess.PIPE)

    def __call__(self, method, *arguments):
        """Calls a method of the program's Host, and returns the result."""
        print(json.dumps([method, *arguments]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def finish(self):
        """Lets the program end, and returns what it wrote to standard error."""
        return self.process.communicate(timeout=PATIENCE)[1]
