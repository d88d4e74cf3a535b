"""Provides tools for the output of the training checks. They need no framework."""

from tensortap._tools.grad_compare import GradComparator
from tensortap._tools.monitor_output import csv2tensorboard_by_step

__all__ = ["GradComparator", "csv2tensorboard_by_step"]
