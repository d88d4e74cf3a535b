"""tensortap for MindSpore: a drop-in for `msprobe.mindspore`."""

from tensortap.mindspore._callbacks import MsprobeInitStep, MsprobeStep
from tensortap.mindspore._debugger import PrecisionDebugger
from tensortap.mindspore._seeding import seed_all

__all__ = ["MsprobeInitStep", "MsprobeStep", "PrecisionDebugger", "seed_all"]
