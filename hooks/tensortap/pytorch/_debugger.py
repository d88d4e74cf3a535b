"""Defines the public debugger and monitor for PyTorch."""

from __future__ import annotations

import torch

from tensortap._checks.monitor.trainer_mon import Monitor
from tensortap._control.debugger import Debugger, controlling
from tensortap.pytorch._adapter import TorchAdapter


class PrecisionDebugger(Debugger):
    """Records the module and operator calls of a PyTorch run.

    A process has only one, so making another returns the first. Every method may be called on the
    class or on the object, from any thread.
    """

    _adapter_type = TorchAdapter


class TrainerMon(Monitor):
    """Keeps statistics of activations, gradients, parameters and Adam's moments over a long run."""

    _adapter_type = TorchAdapter


def module_dump(module: torch.nn.Module, dump_name: str) -> None:
    """Until module_dump_end(), record `module` as one unit named `dump_name`, and no APIs."""
    with controlling(TorchAdapter.framework) as controller:
        controller.begin_module_dump(module, dump_name)


def module_dump_end() -> None:
    """Go back to recording APIs."""
    with controlling(TorchAdapter.framework) as controller:
        controller.end_module_dump()
