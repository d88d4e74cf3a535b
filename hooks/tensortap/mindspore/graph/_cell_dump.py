"""Records level L0 inside graphs, by compiling each with taps that leave its results unchanged.

A graph keeps its taps in steps that aren't recorded. A second graph without them would have random
operators of its own, so switching between the two would change the run.
"""

from __future__ import annotations

import collections
import inspect
import linecache
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from mindspore import nn

from tensortap.mindspore._internals import executor
from tensortap.mindspore.graph import _compiles, _mode
from tensortap.mindspore.graph._cell_calls import CellCalls, GraphCell
from tensortap.mindspore.graph._sums import GraphText, SafeCoverage
from tensortap.mindspore.graph._taps import Tap, Taps

if TYPE_CHECKING:
    from tensortap._native import Recorder

NamedCells = Sequence[tuple[Any, str]]

_MAX_COMPILES = 3
_MAX_ERROR_CHARACTERS = 300
_SKIPPED_TYPES = (nn.Optimizer, nn.DistributedGradReducer)
_NO_CALLS = (
    "No cell of a compiled graph was recorded. Either none of the model's cells ran, or the graph "
    "was compiled before level L0 was on and start() had been given the model. Call start(model) "
    "before each model's first call."
)


class CellDump:
    def __init__(self, recorder: Recorder, find_cells: Callable[[object], NamedCells]) -> None:
        """`find_cells` is called with the cell or function that is about to be compiled."""
        self._recorder = recorder
        self._find_cells = find_cells
        self._calls = CellCalls(recorder)
        self._is_on = False
        self._has_tapped_graph = False
        # These sets name the cells whose taps would change a sum of gradients.
        self._unwatched: set[str] = set()
        self._left_out: set[str] = set()
        self._unseen: dict[str, None] = {}
        self._missing: dict[str, None] = {}

    def set_on(self, is_on: bool) -> None:
        if is_on == self._is_on:
            return
        self._is_on = is_on
        if self._has_tapped_graph:
            _mode.wait_for_graphs()
        self._calls.set_on(is_on)
        if is_on:
            return
        for sentence in self._unseen:
            self._recorder.note_unseen(sentence)
        for sentence in self._missing:
            self._recorder.note_missing(sentence)
        if _mode.is_graph_mode() and not (self._calls.has_had_calls or self._missing):
            self._recorder.note_missing(_NO_CALLS)

    def end_step(self) -> None:
        self._calls.end_step()

    def compile(self, request: _compiles.Compile) -> None:
        """Compile with taps if possible.

        The user gets an error only if the graph can't be compiled without taps either.
        """
        try:
            if self._compile_with_taps(request):
                return
            problem = None
        except Exception as error:
            problem = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        request.run()
        if problem is not None:
            self._missing[
                "The cells in a compiled graph are not recorded, as it could not be compiled with "
                f"probes ({problem[:_MAX_ERROR_CHARACTERS]}). Use PyNative mode, or level L2."
            ] = None

    def _compile_with_taps(self, request: _compiles.Compile) -> bool:
        if "export" in request.phase.partition(".")[0]:
            return False
        named = self._find_cells(request.subject)
        if named and (reason := _mode.why_cells_cannot_be_probed(request.jit_config)):
            self._missing[reason] = None
            return False
        for _ in range(_MAX_COMPILES):
            cells = self._choose(named, request.subject)
            if not cells:
                return False
            taps = Taps(self._calls, frozenset(self._unwatched))
            with taps.on(cells):
                request.run()
            if not taps.placed or self._accept(taps, request.text()):
                self._has_tapped_graph |= bool(taps.placed)
                self._note_gaps(taps)
                return True
        raise RuntimeError("its probes would change the order in which gradients are summed")

    def _choose(self, named: NamedCells, subject: object) -> dict[GraphCell, Any]:
        # The compiler makes one graph of the cells that share a key, so no probe could tell them
        # apart.
        keys = collections.Counter(_reuse_key(cell) for cell, _ in named)
        by_path: dict[str, GraphCell] = {}
        skipped: set[int] = set()
        chosen: dict[GraphCell, Any] = {}
        for cell, name in named:
            if id(cell) in skipped:
                continue
            is_reused = (key := _reuse_key(cell)) is not None and keys[key] > 1
            if is_reused:
                self._unseen[f"{name} is not recorded in a graph: it is under lazy_inline."] = None
            if is_reused or isinstance(cell, _SKIPPED_TYPES):
                skipped.update(id(each) for _, each in cell.cells_and_names())
                continue
            skipped.add(id(cell))
            path = outer = name.rpartition(".")[0]
            while outer and outer not in by_path:
                outer = outer.rpartition(".")[0]
            by_path[path] = each = GraphCell(name, _frame_of(cell), by_path.get(outer))
            each.is_called_eagerly = cell is subject and not _mode.is_graph_mode()
            if not each.is_called_eagerly and name not in self._left_out:
                chosen[each] = cell
        return chosen

    def _accept(self, taps: Taps, text: str) -> bool:
        """Return whether the taps leave the graph's sums unchanged.

        If not, the next compilation will have fewer taps.
        """
        by_site = {
            site: tap
            for tap in taps.placed
            for site in (tap.value_site, tap.gradient_site)
            if site is not None
        }
        graph = GraphText(text, {site: _coverage_of(tap) for site, tap in by_site.items()})
        # In PyNative mode a graph is differentiated only once it has run.
        is_forward_only = bool(executor.requires_grad())
        regrouping = graph.regrouping_sites(is_yet_to_be_differentiated=is_forward_only)
        for tap in (by_site[site] for site in regrouping):
            (self._unwatched if tap.is_argument else self._left_out).add(tap.form.cell.name)
        if regrouping:
            return False
        kept = graph.sites()
        if not kept and "/_probes.py" in text:
            raise RuntimeError("the text of this MindSpore's graphs can't be read")
        for tap in taps.placed:
            if tap.value_site not in kept:
                tap.form.awaited_results.discard(tap.tensor)
            if tap.gradient_site not in kept and not is_forward_only:
                tap.form.awaited_gradients.discard(tap.tensor)
        return True

    def _note_gaps(self, taps: Taps) -> None:
        why = "probes there could change the order in which gradients are summed"
        for name in sorted(self._unwatched - self._left_out):
            self._unseen[f"The backward output of {name} is null in a graph: {why}."] = None
        for name in sorted(self._left_out):
            self._unseen[f"{name} is not recorded in a graph: {why}."] = None
        if taps.unreadable:
            self._missing[
                f"Tensors of a dynamic shape are not recorded in a graph, as in "
                f"{min(taps.unreadable)}. Give the graph fixed shapes, or use level L2."
            ] = None


def _coverage_of(tap: Tap) -> SafeCoverage:
    """Return where the tap is harmless.

    If a cell has one input and one output, no user outside it can come between two users inside it
    in a sum.
    """
    form = tap.form
    inputs = sum(each.has_gradient for each in form.arguments.tensors + form.keywords.tensors)
    if not tap.is_argument or inputs > 1:
        return SafeCoverage()
    results = sum(each.has_gradient for each in form.result.tensors)
    # Other kernels may keep a sum of many terms in a wider type than they return.
    adds_in_turn = tap.tensor.dtype in {"Float32", "Float64"} and _mode.device() == "CPU"
    return SafeCoverage(over_one_share=True, over_first_shares=results == 1 and adds_in_turn)


def _reuse_key(cell: Any) -> str | None:
    key = getattr(cell, "_cell_init_args", None)
    return key if isinstance(key, str) and key.startswith("lazy_inline_") else None


def _frame_of(cell: Any) -> tuple[bytes, int, str, str] | None:
    code = getattr(inspect.unwrap(cell.construct), "__code__", None)
    if code is None:
        return None
    line = linecache.getline(code.co_filename, code.co_firstlineno).strip()
    return os.fsencode(code.co_filename), code.co_firstlineno, code.co_name, line
