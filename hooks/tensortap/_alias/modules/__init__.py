"""This is tensortap under the name msprobe.

Each file in this folder is imported as the submodule of msprobe that has its name. It offers the
names of its counterpart in tensortap. A name that must behave differently under the name msprobe is
defined in that file.
"""

import os
from typing import NoReturn

from tensortap import __version__ as _version
from tensortap import _alias, _errors


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(_alias.describe_absence(f"msprobe.{name}"))


# The other ranks of a job would only repeat the notice.
if os.environ.get("RANK", "0") == "0":
    _errors.warn(
        f"`import msprobe` gives tensortap {_version} in this job. If the script makes a "
        "PrecisionDebugger, that debugger's settings decide what is recorded. To use msprobe "
        f"itself, give `tensortap run` the flag --no-msprobe-alias, or set {_alias.SWITCH}=0."
    )
