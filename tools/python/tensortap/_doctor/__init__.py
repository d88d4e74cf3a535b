"""The checks of `tensortap doctor` that need Python. Each group runs in a process of its own.

It is imported as `_doctor`, by any Python 3.8 or later, which may not have tensortap. So its
imports are relative, and those of tensortap and of frameworks are left until they are tried.
"""

from __future__ import annotations

import contextlib
import os
import resource
import sys
from pathlib import Path

from . import cann, frameworks, interpreter, recording
from .probe import Probe, StepFailedError

_GROUPS = {
    "python": interpreter.check,
    "cann": cann.check,
    "torch": frameworks.check_torch,
    "torch_npu": frameworks.check_torch_npu,
    "npu_kernels": recording.check_kernels,
    "mindspore": frameworks.check_mindspore,
}


def main(package: str, group: str, folder: str, devices: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    probe = Probe(Path(package), Path(folder), uses_devices=devices == "devices")
    # Like `tensortap run`, fall back on the doctor's own package, without what lies beside it.
    probe.fallback.mkdir()
    (probe.fallback / "tensortap").symlink_to(package)
    sys.path.append(str(probe.fallback))
    os.chdir(folder)  # CANN leaves files where it runs.
    with contextlib.suppress(StepFailedError):
        _GROUPS[group](probe)
    probe.end()
