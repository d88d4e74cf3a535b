"""Waits for what another process does."""

import time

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
    heard = []

    def was_said():
        heard.append(capfd.readouterr().err)
        return any(all(p in line for p in phrases) for line in "".join(heard).splitlines())

    try:
        eventually(was_said, 10)
    except AssertionError:
        raise AssertionError(f"No line has {phrases} in: {''.join(heard)}") from None
