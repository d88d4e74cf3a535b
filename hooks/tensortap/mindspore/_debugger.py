"""Defines the public debugger and monitor for MindSpore."""

from __future__ import annotations

from collections.abc import Sequence

from tensortap._checks.monitor.trainer_mon import Monitor
from tensortap._control.debugger import Debugger, Path
from tensortap.mindspore._adapter import MindSporeAdapter


class PrecisionDebugger(Debugger):
    """Records the cell and operator calls of a MindSpore run.

    A process has only one, so making another returns the first. Every method may be called on the
    class or on the object, from any thread.
    """

    _adapter_type = MindSporeAdapter

    def __init__(
        self,
        config_path: Path | None = None,
        task: str | None = None,
        dump_path: Path | None = None,
        level: str | None = None,
        step: Sequence[int | str] | int | str | None = None,
    ) -> None:
        """Read msprobe's config.json. The other arguments replace the keys of the same name.

        Raises ConfigError if the config is bad, can't work in this execution mode, or names a dump
        path that can't be written.
        """
        super().__init__(config_path, task, dump_path, level, step=step)

    @classmethod
    def monitor(cls, opt: object) -> None:
        """Under the task grad_probe, sample the gradients that this optimizer is given."""
        super().monitor(opt)


class TrainerMon(Monitor):
    """Keeps statistics of activations, gradients, parameters and Adam's moments over a long run."""

    _adapter_type = MindSporeAdapter
