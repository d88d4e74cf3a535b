"""Says whether `import msprobe` gives tensortap or msprobe itself."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import sys
from pathlib import Path

from .probe import Probe


def check(probe: Probe) -> None:
    install = f"Install tensortap with `{sys.executable} -m pip install`."
    with probe.step("msprobe", "Looking for msprobe", install):
        alias = importlib.import_module("tensortap._alias")
        found = importlib.util.find_spec("msprobe")
        installed = importlib.machinery.PathFinder.find_spec("msprobe")
    # A mere folder of that name has no origin.
    folder = Path(installed.origin).parent if installed and installed.origin else None
    without_alias = f"gives the msprobe in {folder}" if folder else "fails"
    if alias.is_turned_off():
        detail = f"{without_alias}, even under `tensortap run`, because {alias.SWITCH} is off"
    elif found and found.origin and Path(found.origin).parent == alias.MODULES:
        has_package = "_tensortap_msprobe_alias" in sys.modules
        cause = "tensortap-msprobe-alias is installed" if has_package else "of LD_PRELOAD"
        detail = f"gives tensortap, because {cause}"
        if folder:
            detail += f". The msprobe in {folder} is not used"
    else:
        detail = f"gives tensortap under `tensortap run`. In other processes it {without_alias}"
    probe.report("msprobe", "ok", f"`import msprobe` {detail}")
