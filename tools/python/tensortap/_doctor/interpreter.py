"""Checks Python itself, and that it can load tensortap's extension."""

from __future__ import annotations

import importlib
import platform
import sys
from pathlib import Path

from .probe import Probe


def check(probe: Probe) -> None:
    name = platform.python_implementation()
    found = f"{name} {platform.python_version()} at {sys.executable}"
    if name != "CPython" or not (3, 10) <= sys.version_info[:2] <= (3, 14):
        remedy = (
            "Use CPython 3.10 to 3.14. If you train with another Python, name it with --python."
        )
        probe.report("python", "failed", found, remedy)
        return
    if "t" in sys.abiflags:
        remedy = "Use an ordinary build of CPython. tensortap needs the GIL."
        probe.report("python", "failed", f"{found} is free-threaded", remedy)
        return
    probe.report("python", "ok", found)

    install = f"Install tensortap with `{sys.executable} -m pip install`."
    with probe.step("extension", "Importing tensortap", install):
        native = importlib.import_module("tensortap._native")
    file = Path(native.__file__ or "")
    if probe.fallback in file.parents:
        detail = (
            "tensortap is not installed in this Python, so `tensortap run` works but `import "
            "tensortap` won't"
        )
        probe.report("extension", "warning", detail, install)
    elif not file.parent.samefile(probe.package):
        detail = f"This Python has another tensortap, {native.VERSION} in {file.parent}"
        probe.report(
            "extension",
            "warning",
            detail,
            "With this Python, use the `tensortap` command of that installation.",
        )
    else:
        probe.report("extension", "ok", f"{file.name} loads")
