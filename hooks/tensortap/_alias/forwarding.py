"""Makes a module of the alias offer the public names of a module of tensortap."""

from __future__ import annotations

import os
import sys
from types import ModuleType
from typing import Any

from tensortap._alias import describe_absence
from tensortap._control.debugger import detach_step_drivers

_DEBUGGERS = ("PrecisionDebugger", "AclGraphDumper")


def forward(alias_name: str, target: ModuleType) -> None:
    """Have the module `alias_name` take from `target` each name that it does not define itself."""

    def find(name: str) -> Any:
        if name not in target.__all__:
            raise AttributeError(describe_absence(f"{alias_name}.{name}"))
        # The script is going to make its own debugger, perhaps after many steps. A user who gave
        # `tensortap run` no settings wants that dump, and not a second one of every earlier step.
        if name in _DEBUGGERS and os.environ.get("TENSORTAP_CONFIG_IS_DEFAULT") == "1":
            detach_step_drivers()
        return getattr(target, name)

    names = vars(sys.modules[alias_name])
    names.update(
        __all__=list(target.__all__),
        __getattr__=find,
        __dir__=lambda: sorted({*names, *target.__all__}),
    )
