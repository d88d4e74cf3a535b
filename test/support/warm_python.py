"""Starts PyTorch scripts without waiting for torch's import. programs/warm_python.py says how."""

import atexit
import functools
import os
import shutil
import socket
import subprocess
import sys
import tempfile

from support.paths import PROGRAMS


@functools.cache
def warm_python():
    """Returns the words that replace `python` in a command. The first call starts the server."""
    program = str(PROGRAMS / "warm_python.py")
    folder = tempfile.mkdtemp(prefix="tensortap-")
    path = os.path.join(folder, "python.sock")
    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        server = subprocess.Popen(
            [sys.executable, program, "serve", str(listener.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
        )
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    atexit.register(server.kill)
    return sys.executable, "-S", program, "run", path
