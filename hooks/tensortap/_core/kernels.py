"""Controls level L2's Ascend kernel dump in hooks/ascend, which borrows the recorder's session."""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from tensortap._core.adapter import FrameworkAdapter, SideDump
from tensortap._core.connection import PROGRAMS
from tensortap._core.job_errors import waiting_for_device
from tensortap._native import Level, Setting

if TYPE_CHECKING:
    from tensortap._native import Recorder

_LIBRARY = "libtensortap_ascend.so"
LIBRARY_PATH = PROGRAMS.parent / "lib" / _LIBRARY


class KernelDump:
    def __init__(self, core: ctypes.CDLL, adapter: FrameworkAdapter) -> None:
        self._core = core
        self._adapter = adapter
        self._is_on = False

    def set_on(self, is_on: bool) -> None:
        if is_on != self._is_on:
            self._is_on = is_on
            with self._after_device():
                (self._core.tt_ascend_start if is_on else self._core.tt_ascend_stop)()

    def set_in_api(self, is_in_api: bool) -> None:
        with self._after_device():
            self._core.tt_ascend_internal_set_in_api(ctypes.c_bool(is_in_api))

    def set_step(self, step: int) -> None:
        self.set_on(False)
        self._core.tt_ascend_set_step(ctypes.c_int64(step))

    def close(self) -> None:
        self.set_on(False)
        self._core.tt_ascend_close()

    @contextlib.contextmanager
    def _after_device(self) -> Iterator[None]:
        """Wait for the device, and run the `with` block.

        If the wait failed, raise its error afterwards.
        """
        try:
            with waiting_for_device():
                self._adapter.wait_for_device()
        finally:
            yield


class NoKernelDump:
    """Dumps no kernels. If given, `problem` is called in each recorded step to note why."""

    def __init__(self, problem: Callable[[], None] | None = None) -> None:
        self._problem = problem

    def set_on(self, is_on: bool) -> None:
        if is_on and self._problem is not None:
            self._problem()

    def set_step(self, step: int) -> None: ...
    def close(self) -> None: ...


def attach(recorder: Recorder, adapter: FrameworkAdapter) -> SideDump:
    """Take control of the Ascend library from the preload shim, which may have begun a dump."""
    dumps_kernels = recorder.setting(Setting.LEVEL) == Level.KERNELS
    adapter.callbacks.device_meter.may_launch_kernels = not dumps_kernels
    try:
        core = _loaded_core()
        if core is None and dumps_kernels:
            core = ctypes.CDLL(str(LIBRARY_PATH))
    except OSError as error:
        return _missing(recorder, f"{error}. Reinstall tensortap.")
    if core is None:
        return NoKernelDump()
    core.tt_ascend_internal_borrow.restype = ctypes.c_bool
    is_lent = core.tt_ascend_internal_borrow(ctypes.c_void_p(recorder.session_calls()))
    if not dumps_kernels:
        return NoKernelDump()
    if not is_lent:
        return _missing(
            recorder,
            (
                f"the loaded {_LIBRARY} belongs to another version of tensortap. Use one "
                "installation for the whole job."
            ),
        )
    dump = KernelDump(core, adapter)
    recorder.dump_api_kernels(adapter.callbacks, dump.set_in_api)
    return dump


def _missing(recorder: Recorder, why: str) -> NoKernelDump:
    return NoKernelDump(lambda: recorder.note_missing(f"No kernel is dumped: {why}"))


def _loaded_core() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(_LIBRARY, os.RTLD_NOLOAD)
    except OSError:
        return None
