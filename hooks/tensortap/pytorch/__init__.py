"""tensortap for PyTorch: a drop-in for `msprobe.pytorch`."""

from tensortap.pytorch._debugger import PrecisionDebugger, module_dump, module_dump_end
from tensortap.pytorch._seeding import seed_all

__all__ = ["PrecisionDebugger", "module_dump", "module_dump_end", "seed_all"]
