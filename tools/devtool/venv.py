"""Virtual environments, among them thin ones that add a few packages to a large, shared one."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path

from devtool import conda
from devtool.console import Command, output_of, run_with_progress


def site_packages(prefix: Path) -> Path:
    return next(prefix.glob("lib/python3.[0-9][0-9]/site-packages"))


def create(base: Path, prefix: Path, *options: str) -> None:
    """A plain virtual environment of the interpreter in `base`."""
    output_of([base / "bin/python", "-m", "venv", *options, prefix], conda.installer_variables())


def create_layer(base: Path, prefix: Path, *others: Path) -> None:
    """A virtual environment that also sees the packages and scripts of `base`, pip included.

    `others` are layers over the same base, whose packages come before its own.
    """
    create(base, prefix, "--without-pip")
    lines = [f"{site_packages(other)}\n" for other in others]
    lines.append(f"import site; site.addsitedir({str(site_packages(base))!r})\n")
    (site_packages(prefix) / "base.pth").write_text("".join(lines))
    # Otherwise torchrun and pytest would start an interpreter that doesn't see this layer.
    for script in (each for source in (*others, base) for each in (source / "bin").iterdir()):
        launcher = prefix / "bin" / script.name
        if _is_python_script(script) and not os.path.lexists(launcher):
            command = shlex.join([str(prefix / "bin/python"), str(script)])
            launcher.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            launcher.chmod(0o755)


def pip_install(prefix: Path, what: str, arguments: Command) -> None:
    command: Command = [prefix / "bin/python", "-m", "pip", "install", *arguments]
    run_with_progress(f"installing {what}", command, conda.installer_variables())


def _is_python_script(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        # The second form is what installers write when the interpreter's path is long.
        return bool(re.match(rb"#!(/bin/sh\n'''exec')?[^\n]*python", file.read(512)))
