"""tensortap for MindSpore: a drop-in for `msprobe.mindspore`."""

from tensortap.mindspore._callbacks import MsprobeInitStep, MsprobeStep
from tensortap.mindspore._debugger import PrecisionDebugger, TrainerMon
from tensortap.mindspore._seeding import seed_all
from tensortap.mindspore.graph._saving import save, save_grad, step

__all__ = [
    "MsprobeInitStep",
    "MsprobeStep",
    "PrecisionDebugger",
    "TrainerMon",
    "save",
    "save_grad",
    "seed_all",
    "step",
]
