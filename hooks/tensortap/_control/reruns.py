"""Tells a notebook cell that is run again from a script that makes its debugger more than once.

Both call the constructor again. A cell that is run again wants a new run, which begins at step 0. A
script, as under msprobe, wants the debugger that it already has, whose steps go on counting.
"""

from __future__ import annotations

import gc
import inspect
import weakref
from types import CodeType

from tensortap._control.controller import Controller
from tensortap._core.connection import ConfigSource

_PAST_SELECTED_STEPS = (
    "this process is past the last step that it records, so nothing more is recorded, and the "
    "dump still shows the earlier steps. If you have run a notebook's cell again, run the cell "
    "that makes the PrecisionDebugger again too, or restart the process."
)


class Reruns:
    _cell_of_construction: CodeType | None
    _has_warned: bool

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._begin()

    def note_construction(self, source: ConfigSource, model: object) -> None:
        """Handle another call of the debugger's constructor."""
        controller = self._controller
        if source == ConfigSource.of(None):  # A call without arguments only fetches the debugger.
            return
        if _differ(_current_cell(), self._cell_of_construction) and not controller.has_peers:
            self._restart(source, model)
        elif source != controller.source:
            # Each of verl's roles makes the debugger with its own path, and then sets that path.
            if source.path == controller.source.path and controller.wanted_config.chosen_path:
                return
            controller.warn_once(
                "this process already has a PrecisionDebugger, so the new arguments are "
                "ignored. Restart the process to change them."
            )
        else:
            self._was_made_again = True
            if model is not None:
                self.before_start(model)

    def before_start(self, model: object) -> None:
        controller = self._controller
        was_made_again, self._was_made_again = self._was_made_again, False
        if not controller.has_recorded_all_it_will:
            self._cell_of_start = _current_cell()
            self._remember(model)
        elif was_made_again and not controller.has_peers and self._replaces_model(model):
            self._restart(controller.source, model)
        elif not self._has_warned and (
            was_made_again or _differ(_current_cell(), self._cell_of_start)
        ):
            self._has_warned = True
            controller.warn_once(_PAST_SELECTED_STEPS)

    def _begin(self) -> None:
        self._cell_of_construction = self._cell_of_start = _current_cell()
        self._model: weakref.ref[object] | None = None
        self._was_made_again = self._has_warned = False
        self._remember(self._controller.first_model)

    def _restart(self, source: ConfigSource, model: object) -> None:
        self._controller.restart(source, model)
        self._begin()

    def _remember(self, model: object) -> None:
        if isinstance(model := _first_of(model), self._controller.adapter.module_type):
            self._model = weakref.ref(model)

    def _replaces_model(self, model: object) -> bool:
        """Return whether `model` is new and the recorded model has been freed.

        If the recorded model is still alive, the script may only be alternating between the two.
        """
        if model is None or self._model is None or self._model() is _first_of(model):
            return False
        if not self._has_warned:  # A loop pays for this collection only once.
            gc.collect()
        return self._model() is None


def _first_of(model: object) -> object:
    return model[0] if isinstance(model, (list, tuple)) and model else model


def _differ(cell: CodeType | None, other: CodeType | None) -> bool:
    return cell is not None and other is not None and cell is not other


def _current_cell() -> CodeType | None:
    """Return the running top-level code object.

    A script has only one, while each run of a notebook cell has its own.
    """
    frame = inspect.currentframe()
    while frame is not None:
        code = frame.f_code
        is_top_level = code.co_name.startswith("<") and not code.co_flags & inspect.CO_OPTIMIZED
        if is_top_level and frame.f_globals.get("__name__", "__main__") == "__main__":
            return code
        frame = frame.f_back
    return None
