"""The preload shim runs this file while a framework is being imported, or msprobe is looked for.

Any Python 3.8 or later may run it, and that Python may not have tensortap on its path.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from typing import Any

_LOOP_WATCHERS = {"torch": "tensortap.pytorch._loop", "mindspore": "tensortap.mindspore._loop"}


def follow(framework: str) -> None:
    """Start watching the training loop at the moment when the import of `framework` ends."""
    spec: Any = sys.modules[framework].__spec__
    if not getattr(spec, "_initializing", False):
        _watch(framework)
        return
    ordinary: Any = type(spec)

    # importlib clears this flag as the import ends, and no other event marks that moment.
    def set_attribute(self: Any, name: str, value: object) -> None:
        ordinary.__setattr__(self, name, value)
        if name == "_initializing" and not value:
            self.__class__ = ordinary
            if framework in sys.modules:  # The module is absent if its import failed.
                _watch(framework)

    spec.__class__ = type(ordinary.__name__, (ordinary,), {"__setattr__": set_attribute})


def find_alias(name: str) -> object:
    """Return the spec of the module of tensortap that stands for `name`, or None."""
    try:
        if "tensortap" not in sys.modules:
            _import_this_package()
        alias = importlib.import_module("tensortap._alias")
    except Exception as error:
        if name == "msprobe":
            _warn("`import msprobe` can't give tensortap", error)
        return None
    return alias.find_spec(name)


def _watch(framework: str) -> None:
    try:
        if "tensortap" not in sys.modules:
            _import_this_package()
        importlib.import_module(_LOOP_WATCHERS[framework]).watch_training_loop()
    except Exception as error:
        _warn("nothing will be recorded", error)


def _warn(consequence: str, error: Exception) -> None:
    print(
        f"tensortap: {consequence} in process {os.getpid()}: {error!r}. Install tensortap with "
        f"{sys.executable}, and use that installation's `tensortap` command. It needs Python 3.10 "
        "to 3.14, and at least torch 2.1 or MindSpore 2.7.1.",
        file=sys.stderr,
    )


def _import_this_package() -> None:
    """Import tensortap without changing sys.path.

    The package's folder may also hold another environment's torch.
    """
    file = os.path.join(os.path.dirname(__file__), "__init__.py")
    spec: Any = importlib.util.spec_from_file_location("tensortap", file)
    sys.modules["tensortap"] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules["tensortap"])
    except BaseException:
        for name in [name for name in sys.modules if name.partition(".")[0] == "tensortap"]:
            del sys.modules[name]
        raise
