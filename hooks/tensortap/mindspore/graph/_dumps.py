"""Chooses and controls how kernels and the cells of compiled graphs are dumped."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from tensortap._core.adapter import SideDump
from tensortap._core.kernels import LIBRARY_PATH
from tensortap._native import Level, Setting, Task, TextSetting
from tensortap.mindspore.graph import _compiles, _kernel_dump, _mode
from tensortap.mindspore.graph._cell_dump import CellDump, NamedCells

if TYPE_CHECKING:
    from tensortap._native import Recorder


def level_of(recorder: Recorder) -> Level:
    return Level(recorder.setting(Setting.LEVEL))


def why_unsupported(recorder: Recorder) -> str | None:
    return _mode.why_unsupported(
        level_of(recorder),
        Task(recorder.setting(Setting.TASK)),
        has_scope=bool(recorder.text_setting(TextSetting.SCOPE)),
        names_api=_names_api(recorder),
    )


def why_too_late(recorder: Recorder) -> str | None:
    """Return why level L2 can no longer be set up in this process."""
    if level_of(recorder) != Level.KERNELS or _names_api(recorder):
        return None
    if not _goes_through_cann(recorder):
        return _kernel_dump.why_dumper_is_unusable()
    is_hooked = os.environ.get("HOOK_TOOL_PATH") == str(LIBRARY_PATH)
    return _kernel_dump.TOO_LATE if _mode.has_compiled_graphs() and not is_hooked else None


def attach(
    recorder: Recorder, cann: SideDump, find_cells: Callable[[object], NamedCells]
) -> SideDump:
    if level_of(recorder) != Level.KERNELS:
        return _Cells(recorder, find_cells)
    if not _goes_through_cann(recorder):
        return _KernelByKernel(recorder, cann)
    if not _names_api(recorder):
        os.environ.update(MS_HOOK_ENABLE="on", HOOK_TOOL_PATH=str(LIBRARY_PATH))
    return cann


def _names_api(recorder: Recorder) -> bool:
    return bool(recorder.text_setting(TextSetting.KERNEL_API))


def _goes_through_cann(recorder: Recorder) -> bool:
    return _names_api(recorder) or (_mode.is_graph_mode() and _mode.uses_graph_engine())


class _Cells:
    """Dumps cells at level L0. It exists at every level but L2, as a job may be switched to L0."""

    def __init__(self, recorder: Recorder, find_cells: Callable[[object], NamedCells]) -> None:
        self._recorder = recorder
        self._process = os.getpid()
        self._dump = CellDump(recorder, find_cells)
        _compiles.intercept(self._compile)

    def set_on(self, is_on: bool) -> None:
        self._dump.set_on(is_on and self._is_wanted())

    def set_step(self, _step: int) -> None:
        self.set_on(False)
        self._dump.end_step()

    def close(self) -> None:
        self.set_on(False)
        _compiles.intercept(None)

    def _is_wanted(self) -> bool:
        return (
            os.getpid() == self._process
            and level_of(self._recorder) == Level.MODULES
            and why_unsupported(self._recorder) is None
        )

    def _compile(self, request: _compiles.Compile) -> None:
        if self._is_wanted():
            self._dump.compile(request)
        else:
            request.run()


class _KernelByKernel:
    """Uses MindSpore's dumper.

    CANN's dump is never started, and has the session only so that it doesn't open one of its own.
    """

    def __init__(self, recorder: Recorder, cann: SideDump) -> None:
        self._cann = cann
        self._dump = _kernel_dump.KernelByKernelDump(recorder)

    def set_on(self, is_on: bool) -> None:
        self._dump.set_on(is_on)

    def set_step(self, _step: int) -> None:
        self.set_on(False)
        self._dump.end_step()

    def close(self) -> None:
        self.set_on(False)
        self._cann.close()
