"""Runs the checks of `tensortap doctor` that need Python. Each group has its own process.

This package is imported as `_doctor` by any Python 3.8 or later, which may not have tensortap. So
its imports are relative, and tensortap and the frameworks are imported only by the checks.
"""

from __future__ import annotations

import contextlib
import os
import resource
import sys
from pathlib import Path

from . import alias, cann, frameworks, interpreter, recording
from .probe import Probe, StepFailedError

_GROUPS = {
    "python": interpreter.check,
    "msprobe": alias.check,
    "cann": cann.check,
    "torch": frameworks.check_torch,
    "torch_npu": frameworks.check_torch_npu,
    "npu_kernels": recording.check_kernels,
    "mindspore": frameworks.check_mindspore,
}


def main(package: str, group: str, folder: str, devices: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    probe = Probe(Path(package), Path(folder), uses_devices=devices == "devices")
    # Like `tensortap run`, fall back on the doctor's own package. A link exposes it without the
    # packages beside it.
    probe.fallback.mkdir()
    (probe.fallback / "tensortap").symlink_to(package)
    sys.path.append(str(probe.fallback))
    os.chdir(folder)  # CANN leaves files in the working directory.
    with contextlib.suppress(StepFailedError):
        _GROUPS[group](probe)
    probe.end()
