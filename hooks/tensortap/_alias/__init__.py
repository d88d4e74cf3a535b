"""Lets `import msprobe` give tensortap, for frameworks that have that import in their source.

The preload shim and the package tensortap-msprobe-alias each put a small finder first in
sys.meta_path, which asks find_spec about names that begin with msprobe. No file of an installed
msprobe is touched.
"""

from __future__ import annotations

import importlib.util
import inspect
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path

MODULES = Path(__file__).with_name("modules")
SWITCH = "TENSORTAP_MSPROBE_ALIAS"


def is_turned_off() -> bool:
    return os.environ.get(SWITCH, "").strip().lower() in {"0", "false", "no", "off"}


def find_spec(name: str) -> ModuleSpec | None:
    """Return the spec of msprobe or of a submodule, or None to leave it to the other finders."""
    if name == "msprobe":
        # msprobe's own command needs the real package, and a launch script may well run it.
        if is_turned_off() or os.path.basename(next(iter(sys.argv), "")) == "msprobe":
            return None
        return importlib.util.spec_from_file_location(name, MODULES / "__init__.py")
    if getattr(sys.modules.get("msprobe"), "__path__", None) != [str(MODULES)]:
        return None
    file = MODULES / f"{name.removeprefix('msprobe.')}.py"
    if file.is_file():
        # As a package, the module has Python ask here for each name that it lacks.
        spec = importlib.util.spec_from_file_location(name, file)
        if spec is not None:
            spec.submodule_search_locations = []
        return spec
    if _is_only_looked_for():
        return None
    # The error has no `name`, or else `from ... import` would replace its message.
    raise ModuleNotFoundError(describe_absence(name))


def describe_absence(name: str) -> str:
    return (
        f"msprobe is an alias of tensortap in this process, and tensortap does not provide {name}. "
        f"docs/guides/msprobe.md says what it provides. To use msprobe itself, set {SWITCH}=0."
    )


def _is_only_looked_for() -> bool:
    """Return whether importlib.util.find_spec is asking, whose callers expect no exception."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "_find_and_load":
        if frame.f_code is importlib.util.find_spec.__code__:
            return True
        frame = frame.f_back
    return False
