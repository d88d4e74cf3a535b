"""Defines the exceptions and warnings that tell the user that something is wrong."""

import contextlib
import os
import sys


class ConfigError(ValueError):
    """The config or the dump path is unusable. The message gives the key, value and remedy."""


class UsageError(ValueError):
    """A function was called with a bad argument, or before the debugger was made."""


def warn(message: str) -> None:
    """Print a warning. It isn't a Python warning, which a filter could turn into an exception."""
    # The script may have closed the stream, or its descriptor. A file that it opened afterwards may
    # then have got that number, but would not be inheritable as a standard stream is.
    with contextlib.suppress(OSError, ValueError):
        stream = sys.stderr
        if stream is not None and (stream is not sys.__stderr__ or os.get_inheritable(2)):
            stream.write(f"tensortap: {message}\n")


def fatal_error() -> BaseException | None:
    """Return the exception that is ending the process, if there is one. Call it at exit."""
    error = getattr(sys, "last_value", None) or sys.exc_info()[1]
    return None if isinstance(error, SystemExit) and not error.code else error
