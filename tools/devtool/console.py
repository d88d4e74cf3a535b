"""Messages and child processes. All go to stderr, since stdout belongs to the user's command."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Mapping, NoReturn, Sequence, Union

Command = Sequence[Union[str, Path]]
STDERR = 2
_PROGRESS_SECONDS = 10


class DevError(Exception):
    """A failure that the user can act on; shown without a traceback."""


def say(message: str) -> None:
    print(f"tools/dev: {message}", file=sys.stderr, flush=True)


def output_of(command: Command, env: Mapping[str, str] | None = None) -> str:
    """Runs a quick command and returns its stdout."""
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if result.returncode:
        raise DevError(f"{command[0]} exited with status {result.returncode}:\n{result.stderr}")
    return result.stdout


def run_with_progress(label: str, command: Command, env: Mapping[str, str]) -> None:
    """Runs a slow, wordy command, showing a line of it now and then and its end if it fails."""
    say(f"{label} ...")
    start = time.monotonic()
    with tempfile.NamedTemporaryFile() as log:
        # The child inherits our locks, so that they last if we are killed and it is not.
        child = subprocess.Popen(
            command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, close_fds=False
        )
        try:
            while not _exits_within(child, _PROGRESS_SECONDS):
                latest = _last_lines(Path(log.name), 1)[:80]
                say(f"  {time.monotonic() - start:.0f} s  {latest}")
        finally:
            child.terminate()
            child.wait()
        if child.returncode:
            raise DevError(f"{label} failed:\n{_last_lines(Path(log.name), 40)}")
    say(f"  done in {time.monotonic() - start:.0f} s")


def become(command: Command, env: Mapping[str, str]) -> NoReturn:
    """Replaces this process, so that signals and the exit status are the command's own."""
    # Python ignores these two, and a program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        os.execvpe(command[0], tuple(command), env)
    except OSError as error:
        say(f"cannot run {command[0]}: {error.strerror}")
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)


def _exits_within(child: subprocess.Popen[bytes], seconds: float) -> bool:
    try:
        child.wait(seconds)
    except subprocess.TimeoutExpired:
        return False
    return True


def _last_lines(log: Path, count: int) -> str:
    lines = [line for line in log.read_text(errors="replace").splitlines() if line.strip()]
    return "\n".join(lines[-count:]).strip()
