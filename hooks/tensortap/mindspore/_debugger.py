from __future__ import annotations

from collections.abc import Sequence

from tensortap._checks.monitor.trainer_mon import Monitor
from tensortap._core.debugger import Debugger, Path
from tensortap.mindspore._support import MindSporeSupport


class PrecisionDebugger(Debugger):
    """Records the cell and operator calls of a MindSpore run.

    There is one in a process: making another returns it. Every method may be called on the class or
    on the object, from any thread.
    """

    _support_type = MindSporeSupport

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

    _support_type = MindSporeSupport
