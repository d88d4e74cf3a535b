"""Records level L2 when MindSpore runs kernel by kernel, by forwarding the files of its dumper."""

from __future__ import annotations

import contextlib
import json
import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from mindspore import _c_expression

from tensortap.mindspore.graph import _mode, _staging
from tensortap.mindspore.graph._dumper_settings import ITERATION_WHILE_ON, DumperSettings

if TYPE_CHECKING:
    from tensortap._native import Recorder

TOO_LATE = (
    "Level L2 must be set up before MindSpore compiles its first graph, but a graph has already "
    "been compiled. Make the PrecisionDebugger earlier."
)
_VARIABLE = "MINDSPORE_DUMP_CONFIG"
_SETTINGS_FILE = "kernel_kbyk_dump.json"
_FORWARDING_SECONDS = 0.05
# The dumper ends the job if it can't write.
_FEWEST_FREE_BYTES = 256 << 20


class _Dumper:
    """Controls MindSpore's only dumper, which can be set up once in a process."""

    made: ClassVar[_Dumper | None] = None

    def __init__(self, settings: DumperSettings) -> None:
        self.settings = settings
        self.staging = _staging.Staging()
        self.settings_file = self.staging.folder / _SETTINGS_FILE
        self.settings_file.write_text(
            json.dumps(settings.to_json(self.staging.plain_path), indent=4)
        )
        self.process = os.getpid()
        os.environ[_VARIABLE] = str(self.settings_file)
        _c_expression._dump_set_dynamic()
        self.set_on(False)

    @staticmethod
    def set_on(is_on: bool) -> None:
        _c_expression._set_init_iter(ITERATION_WHILE_ON if is_on else 1)
        (_c_expression._dump_start if is_on else _c_expression._dump_stop)()


def why_dumper_is_unusable() -> str | None:
    if _Dumper.made is not None:
        if _Dumper.made.process == os.getpid():
            return None
        return "Level L2 can't dump the kernels of a forked child. Start it with spawn instead."
    given = os.environ.get(_VARIABLE)
    if given and not Path(given).parent.name.startswith(_staging.FOLDER_PREFIX):
        return (
            f"Level L2 needs MindSpore's dumper, which {_VARIABLE} has already configured. Unset "
            "that variable."
        )
    if _mode.has_compiled_graphs():
        return TOO_LATE
    return None


class KernelByKernelDump:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        _Dumper.made = self._dumper = _Dumper.made or _Dumper(self._wanted_settings())
        self._forwarder: threading.Thread | None = None
        self._stopping = threading.Event()
        self._has_had_files = False
        self._has_sent_settings = False

    def set_on(self, is_on: bool) -> None:
        if is_on == (self._forwarder is not None):
            return
        _mode.wait_for_graphs()
        if self._forwarder is None:
            self._start()
        else:
            self._stop(self._forwarder)

    def end_step(self) -> None:
        self._has_had_files = False

    def _wanted_settings(self) -> DumperSettings:
        return DumperSettings.of(self._recorder, _mode.device())

    def _start(self) -> None:
        if not self._dumper.settings.covers(self._wanted_settings()):
            self._recorder.note_missing(
                "Some of the requested kernels are missing, because MindSpore's dumper keeps the "
                "list, data_mode and statistics that the job began with. To change those in a "
                "running job, start the job without them."
            )
        self._stopping.clear()
        self._dumper.set_on(self._has_room())
        self._forwarder = threading.Thread(
            target=self._keep_forwarding, name="tensortap", daemon=True
        )
        self._forwarder.start()

    def _stop(self, forwarder: threading.Thread) -> None:
        self._stopping.set()
        forwarder.join()
        self._forwarder = None
        self._dumper.set_on(False)
        send = self._recorder.send_kernel_chunk
        try:
            self._has_had_files |= self._dumper.staging.pass_on(send, is_dumper_idle=True)
            if not self._has_had_files:
                self._recorder.note_missing(_why_no_files())
                return
            self._dumper.staging.pass_graphs_on(send)
            if not self._has_sent_settings:
                self._has_sent_settings = True
                _staging.send_file(send, _SETTINGS_FILE, self._dumper.settings_file)
        except OSError as error:
            self._recorder.note_missing(f"Kernels are missing, as their files are gone: {error}.")

    def _keep_forwarding(self) -> None:
        """Forward files as they appear, to keep the status current and the folder small.

        A file that fails is tried again when recording stops.
        """
        has_room = True
        while not self._stopping.wait(_FORWARDING_SECONDS):
            if has_room and not (has_room := self._has_room()):
                self._dumper.set_on(False)
            with contextlib.suppress(OSError):
                self._has_had_files |= self._dumper.staging.pass_on(
                    self._recorder.send_kernel_chunk, is_dumper_idle=False
                )

    def _has_room(self) -> bool:
        staging = self._dumper.staging
        with contextlib.suppress(OSError):
            if staging.free_bytes() >= _FEWEST_FREE_BYTES:
                return True
        self._recorder.note_missing(
            f"Kernels are missing, as {staging.folder}, where MindSpore writes them first, is gone "
            f"or has under {_FEWEST_FREE_BYTES >> 20} MiB free. Set TMPDIR to a larger disk."
        )
        return False


def _why_no_files() -> str:
    if not _mode.is_graph_mode() and _mode.device() == "CPU":
        return (
            "MindSpore dumped no kernel. On the CPU it dumps only the kernels of compiled graphs, "
            "so use graph mode, jit or level L1. If a graph did run, none of its kernels matched "
            '"list".'
        )
    return (
        "MindSpore dumped no kernel while recording was on. Either no kernel ran, or none matched "
        '"list".'
    )
