"""Refuses an interpreter that the extension is not built for, before it is imported."""

import sys

# The hooks rely on the GIL to protect their tables.
if "t" in sys.abiflags:
    raise ImportError(
        f"tensortap does not support free-threaded Python, and {sys.executable} is such a build. "
        "Use an ordinary build of Python 3.10 to 3.14."
    )
