"""The classes that need no particular framework: a drop-in for `msprobe.core`."""

from tensortap._control.single_save import SingleSave
from tensortap._tools.single_compare import SingleComparator

__all__ = ["SingleComparator", "SingleSave"]
