"""How tensortap tells its user that something is wrong."""

import sys


class ConfigError(ValueError):
    """The config or the dump path is unusable. The message gives the key, value and remedy."""


class UsageError(ValueError):
    """A function was called with a bad argument, or before the debugger was made."""


def warn(message: str) -> None:
    """Print a warning. It isn't a Python warning, which a filter could turn into an exception."""
    if sys.stderr is not None:
        sys.stderr.write(f"tensortap: {message}\n")
