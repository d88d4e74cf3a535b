"""Assembles the records of cells' calls from the tensors that a graph's probes deliver.

Threading: any thread may call.
"""

from __future__ import annotations

import collections
import dataclasses
import threading
from typing import TYPE_CHECKING, Any

import numpy as np

from tensortap._core.element_types import ElementType
from tensortap._core.graph_call import GraphCall, HostTensor
from tensortap.mindspore.graph._forms import Form, TensorForm
from tensortap.mindspore.graph._probes import NO_TICKET

if TYPE_CHECKING:
    from tensortap._native import Recorder

_MAX_TICKET = 2**31 - 1
# A waiting call holds its gradients in memory. Calls wait only if the graph's text didn't show
# which gradients will never come.
_MAX_WAITING_BACKWARD_CALLS = 256

_Arrays = dict[TensorForm, Any]


@dataclasses.dataclass(eq=False)
class GraphCell:
    """Represents a cell of the model in one graph."""

    name: str
    frame: tuple[bytes, int, str, str] | None
    container: GraphCell | None
    is_called: bool = False
    is_called_eagerly: bool = False  # The graph is this cell's body, so a hook records its calls.


@dataclasses.dataclass(eq=False)
class CallForm:
    """Describes those calls of a cell that were compiled with the same types and shapes."""

    cell: GraphCell
    arguments: Form
    keywords: Form
    result: Form
    # The compiler drops the probes of results and gradients that nothing needs.
    awaited_results: set[TensorForm]
    awaited_gradients: set[TensorForm]


@dataclasses.dataclass(eq=False)
class _Call:
    form: CallForm
    index: int
    parent: tuple[str | None, int]
    arrays: _Arrays
    gradients: _Arrays = dataclasses.field(default_factory=dict)
    has_run_backward: bool = False


class CellCalls:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._lock = threading.Lock()
        self._is_on = False
        self._last_ticket = NO_TICKET
        self.has_had_calls = False

        # Each argument is kept under its ticket until the call's first result comes.
        self._arguments: dict[int, tuple[TensorForm, Any]] = {}
        self._entered: collections.Counter[GraphCell] = collections.Counter()
        self._forward: dict[tuple[CallForm, tuple[int, ...]], _Call] = {}
        self._calls_by_ticket: dict[int, _Call] = {}
        self._backward: dict[_Call, None] = {}
        # A call ends after its children, but they need its number first.
        self._reserved_indices: dict[GraphCell, int] = {}
        self._last_indices: dict[GraphCell, int] = {}

    def set_on(self, is_on: bool) -> None:
        """Turn recording on or off, and send the calls that are still waiting for tensors.

        No graph may be running.
        """
        with self._lock:
            self._is_on = is_on
            while self._forward:
                self._send_forward(self._forward.pop(next(iter(self._forward))))
            while self._backward:
                self._send_backward(next(iter(self._backward)))
            self._arguments.clear()
            self._entered.clear()

    def end_step(self) -> None:
        with self._lock:
            self.has_had_calls = False
            self._calls_by_ticket.clear()
            self._reserved_indices.clear()
            self._last_indices.clear()

    # In each of the next three methods, the last two arguments are those of a probe's Receiver.

    def take_argument(
        self, cell: GraphCell, tensor: TensorForm, _links: tuple[int, ...], array: Any
    ) -> int:
        with self._lock:
            if not self._is_on:
                return NO_TICKET
            ticket = self._new_ticket()
            self._arguments[ticket] = (tensor, array)
            self._entered[cell] += 1
            return ticket

    def take_result(
        self, form: CallForm, tensor: TensorForm, links: tuple[int, ...], array: Any
    ) -> int:
        with self._lock:
            if not self._is_on:
                return NO_TICKET
            key = (form, links)
            if key in self._forward and tensor in self._forward[key].arrays:
                self._send_forward(self._forward.pop(key))
            call = self._forward.get(key) or self._forward.setdefault(key, self._begin(form, links))
            call.arrays[tensor] = array
            ticket = self._new_ticket()
            self._calls_by_ticket[ticket] = call
            if form.awaited_results <= call.arrays.keys():
                self._send_forward(self._forward.pop(key))
            return ticket

    def take_gradient(self, tensor: TensorForm, links: tuple[int, ...], array: Any) -> int:
        with self._lock:
            call = self._calls_by_ticket.get(links[0]) if self._is_on else None
            if call is None:
                return NO_TICKET
            if tensor in call.gradients:
                self._send_backward(call)
            call.gradients[tensor] = array
            self._backward[call] = None
            # Only an argument's gradient shows that the children's gradients have all arrived.
            awaited = call.form.awaited_gradients
            if awaited <= call.gradients.keys() and tensor in call.form.arguments.tensors:
                self._send_backward(call)
            elif len(self._backward) > _MAX_WAITING_BACKWARD_CALLS:
                self._send_backward(next(iter(self._backward)))
            return NO_TICKET

    def _new_ticket(self) -> int:
        self._last_ticket = self._last_ticket % _MAX_TICKET + 1
        return self._last_ticket

    def _begin(self, form: CallForm, links: tuple[int, ...]) -> _Call:
        cell = form.cell
        index = self._reserved_indices.pop(cell, None)
        self._last_indices[cell] = index = self._new_index(cell) if index is None else index
        call = _Call(form, index, self._parent_of(cell), arrays={})
        for ticket in links:
            if ticket in self._arguments:
                tensor, array = self._arguments.pop(ticket)
                call.arrays[tensor] = array
                self._entered[cell] -= 1
                self._calls_by_ticket[ticket] = call
        return call

    def _new_index(self, cell: GraphCell) -> int:
        return self._recorder.count_module_calls(cell.name, True) - 1

    def _parent_of(self, cell: GraphCell) -> tuple[str | None, int]:
        parent = cell.container
        while parent is not None and not (parent.is_called or parent.is_called_eagerly):
            parent = parent.container
        if parent is None:
            return None, 0
        if parent.is_called_eagerly:
            count = self._recorder.count_module_calls(parent.name, False)
            return (parent.name, count - 1) if count else (None, 0)
        if parent not in self._reserved_indices:
            if self._entered[parent] == 0 and parent in self._last_indices:
                return parent.name, self._last_indices[parent]
            self._reserved_indices[parent] = self._new_index(parent)
        return parent.name, self._reserved_indices[parent]

    def _send_forward(self, call: _Call) -> None:
        form, arrays, call.arrays = call.form, call.arrays, {}

        def describe(tensor: TensorForm) -> HostTensor | None:
            return _describe(tensor, arrays.get(tensor))

        result = form.result.fill(describe)
        self.has_had_calls = True
        self._recorder.send_graph_call(
            GraphCall(
                form.cell.name,
                call.index,
                *call.parent,
                inputs=form.arguments.fill(describe),
                keywords=form.keywords.fill(describe),
                outputs=result if isinstance(form.result.outline, tuple) else [result],
                frame=form.cell.frame,
            )
        )

    def _send_backward(self, call: _Call) -> None:
        form, gradients, call.gradients = call.form, call.gradients, {}
        del self._backward[call]
        for child in [
            each for each in self._backward if each.parent == (form.cell.name, call.index)
        ]:
            self._send_backward(child)
        results = [each for each in form.result.tensors if each.has_gradient]
        self._recorder.send_graph_call(
            GraphCall(
                form.cell.name,
                call.index,
                *call.parent,
                inputs=[_describe(each, gradients.get(each)) for each in results],
                keywords={},
                outputs=[_describe(each, gradients.get(each)) for each in form.arguments.tensors],
                is_backward=True,
                is_repeat=call.has_run_backward,
            )
        )
        call.has_run_backward = True


def _describe(tensor: TensorForm, array: Any) -> HostTensor | None:
    if 0 in tensor.shape and not tensor.is_dynamic:
        return HostTensor("mindspore.Tensor", tensor.dtype, 0, np.empty(tensor.shape))
    if array is None:
        return None
    if tensor.dtype == "BFloat16":
        array = array.view(np.uint16)  # The buffer protocol has no such type.
    element_type = ElementType.__members__.get(tensor.dtype.upper(), 0)
    return HostTensor("mindspore.Tensor", tensor.dtype, element_type, array.reshape(tensor.shape))
