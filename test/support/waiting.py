"""Waits for what another process does."""

import time
from pathlib import Path

# A test waits this many seconds for something that should happen at once.
PATIENCE = 60


def eventually(look, seconds=PATIENCE):
    """Calls `look` until its result is true, and returns that result."""
    began = time.monotonic()
    while not (result := look()):
        waited = time.monotonic() - began
        assert waited < seconds, f"The condition was still false after {seconds} seconds."
        time.sleep(min(0.005 + waited / 10, 0.5))
    return result


def said(capfd, *phrases):
    """Waits for a line with all the phrases on standard error, where the link also writes."""

    # `capfd.readouterr` empties the file, and would lose a line that is written at that moment.
    def was_said():
        lines = Path("/proc/self/fd/2").read_text(errors="replace").splitlines()
        return any(all(phrase in line for phrase in phrases) for line in lines)

    try:
        eventually(was_said)
    except AssertionError:
        raise AssertionError(f"No line has {phrases} in: {capfd.readouterr().err}") from None
    capfd.readouterr()
