"""tensortap for PyTorch: a drop-in for `msprobe.pytorch`."""

from tensortap.pytorch._debugger import PrecisionDebugger, TrainerMon, module_dump, module_dump_end
from tensortap.pytorch._graph_dumper import AclGraphDumper
from tensortap.pytorch._seeding import seed_all

__all__ = [
    "AclGraphDumper",
    "PrecisionDebugger",
    "TrainerMon",
    "module_dump",
    "module_dump_end",
    "seed_all",
]
