"""Implements the native callbacks for MindSpore."""

from __future__ import annotations

import os

import mindspore as ms

from tensortap._core import memory_rules
from tensortap._core.apis import ApiTable
from tensortap._core.frames import Effect, Rule
from tensortap._core.graph_nodes import tensors_in
from tensortap._core.native_callbacks import MindSporeNativeCallbacks
from tensortap._core.shared_callbacks import SharedCallbacks
from tensortap.mindspore import _backward, _cells, _device, _values
from tensortap.mindspore._internals import executor, jit, native
from tensortap.mindspore._receivers import Receivers

_FOLDER = os.path.dirname(ms.__file__) + os.sep
COMPILER_RULES = (
    Rule(jit.__file__, ("compile", "compile_frontend"), Effect.HIDES_CALLS),
    Rule("/jit_trace.py", ("jit_trace_wrap",), Effect.HIDES_CALLS),
    Rule(os.path.join(_FOLDER, "nn/cell.py"), ("compile", "compile_and_run"), Effect.HIDES_CALLS),
)
RECOMPUTE_RULE = Rule(
    os.path.join(_FOLDER, "common/recompute.py"), ("bprop", "recompute_function"), Effect.RECOMPUTES
)
_FRAME_RULES = (Rule(_FOLDER, effect=Effect.IS_FRAMEWORKS), *COMPILER_RULES, RECOMPUTE_RULE)


class MindSporeCallbacks(SharedCallbacks, MindSporeNativeCallbacks):
    def __init__(
        self, apis: ApiTable, receivers: Receivers, passes: _backward.BackwardPasses
    ) -> None:
        super().__init__(apis, _FRAME_RULES, _device.MindSporeDevices())
        self.cuda = None
        self.copy_tensor = _device.copy_of
        self.to_host = _device.to_host
        self.classify = _values.classify
        self.spell = _values.spell
        self.spell_keyword = _values.spell_keyword
        self.inspect = _values.inspect
        self.name_receiver = receivers.name
        self.is_dispatching = None
        self.memory_rule_for = memory_rules.rule_for
        self.hook_around_body = _cells.hook_around_body
        self.tensor_type = native.TensorPy
        self.element_types = _values.ELEMENT_TYPES
        self.pre_hooks_attribute, self.hooks_attribute = "_forward_pre_hook", "_forward_hook"
        self.parameters_of = _cells.parameters_of
        self.tracks_gradients = executor.requires_grad
        self.node_key = _backward.node_key
        self.custom_node_type = object  # Any node may run the user's code.
        self.next_sequence_number = _backward.SequenceProbe()
        self.current_backward_pass = passes.current
        self.at_end_of_backward_pass = passes.at_end
        self.watch_leaf = passes.watch_leaf
        self.add_gradients = _backward.add_gradients
        self.gradient_of_view = None  # MindSpore's views don't expose their base.

    def works_of(self, result: object) -> tuple[object, ...]:
        candidates = result if isinstance(result, (list, tuple)) else [result]
        return tuple(each for each in candidates if isinstance(each, native.CommHandle))

    def _last_nodes_of(self, result: object) -> list[object]:
        return [tensor._grad_node for tensor in tensors_in(result, native.TensorPy)]
