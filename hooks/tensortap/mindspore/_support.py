"""MindSpore's answers to tensortap._core.support, and the internals that hooks/mindspore reads."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any

import mindspore as ms
from mindspore import communication, nn
from mindspore.communication import comm_func

from tensortap._core.device_meter import DeviceMeter
from tensortap._core.frames import Effect, Rule
from tensortap._core.graph_nodes import tensors_in
from tensortap._core.kernels import NoKernelDump
from tensortap._core.support import Inspection, NamedModule, Root, SideDump, Support
from tensortap._core.values import Kind
from tensortap._native import Level
from tensortap.mindspore import _backward, _cells, _device, _operators, _values, _wrappers
from tensortap.mindspore._internals import executor, jit, native, tracing
from tensortap.mindspore._receivers import Receivers
from tensortap.mindspore._tensor_kit import MindSporeTensorKit
from tensortap.mindspore._training_kit import MindSporeTrainingKit
from tensortap.mindspore.graph import _dumps, _mode

if TYPE_CHECKING:
    from tensortap._native import Recorder

_FOLDER = os.path.dirname(ms.__file__) + os.sep
COMPILER_RULES = (
    Rule(jit.__file__, ("compile", "compile_frontend"), Effect.HIDES_CALLS),
    Rule("/jit_trace.py", ("jit_trace_wrap",), Effect.HIDES_CALLS),
    Rule(os.path.join(_FOLDER, "nn/cell.py"), ("compile", "compile_and_run"), Effect.HIDES_CALLS),
)
RECOMPUTE_RULE = Rule(
    os.path.join(_FOLDER, "common/recompute.py"), ("bprop", "recompute_function"), Effect.RECOMPUTES
)
_JIT = (
    "Of the calls inside code that jit compiles, only those of cells are recorded, and only at "
    "level L0, if start() had the model before that code was compiled."
)
_TRACED = "Calls inside code that jit traces are not recorded."


class MindSporeSupport(Support):
    framework = "mindspore"
    module_prefix = "Cell"
    module_type = nn.Cell
    models_hold_apis = True
    frame_rules = (Rule(_FOLDER, effect=Effect.IS_FRAMEWORKS), *COMPILER_RULES, RECOMPUTE_RULE)

    def __init__(self) -> None:
        super().__init__()
        _operators.add_mindspore_apis(self.apis)
        self._receivers = Receivers(self.apis)
        self._passes = _backward.BackwardPasses()
        self._recorder: Recorder | None = None
        self._note_each_trace()
        self.device_meter = DeviceMeter(_device.MindSporeDevices())
        self.tensor_kit = MindSporeTensorKit()
        self.training_kit = MindSporeTrainingKit(self._passes)

        # For hooks/mindspore and hooks/autograd.
        self.tensor_type = native.TensorPy
        self.element_types = _values.ELEMENT_TYPES
        self.pre_hooks_attribute, self.hooks_attribute = "_forward_pre_hook", "_forward_hook"
        self.parameters_of = _cells.parameters_of
        self.tracks_gradients = executor.requires_grad
        self.node_key = _backward.node_key
        self.custom_node_type = object  # Nothing tells the nodes that run the user's code.
        self.next_sequence_number = _backward.SequenceProbe()
        self.current_backward_pass = self._passes.current
        self.at_end_of_backward_pass = self._passes.at_end
        self.watch_leaf = self._passes.watch_leaf
        self.add_gradients = _backward.add_gradients
        self.gradient_of_view = None  # A view doesn't tell its base.

    def install(self, recorder: Recorder) -> None:
        self.apis.install(recorder)
        self.device_meter.note_missing = recorder.note_missing
        self._receivers.install(recorder)
        recorder.watch_module_calls(nn.Cell.__call__)
        recorder.watch_opaque(jit._JitExecutor.compile, _JIT)
        recorder.watch_compiler(native.jit_mode_pi_enable, True)
        recorder.watch_compiler(native.jit_mode_pi_disable, False)
        recorder.watch_completion(comm_func.CommHandle.wait)
        recorder.watch_completion(vars(native.CommHandle)["wait"].__func__)

    def _note_each_trace(self) -> None:
        """Not by watch_opaque, which ignores what is called from a frame that hides calls."""
        begin = tracing._jit_trace_begin

        @functools.wraps(begin)
        def note_and_begin(*args: Any, **kwargs: Any) -> object:
            if self._recorder is not None:
                self._recorder.note_unseen(_TRACED)
            return begin(*args, **kwargs)

        tracing._jit_trace_begin = note_and_begin

    def find_new_apis(self) -> bool:
        return False

    def find_apis_in(self, models: Sequence[object]) -> bool:
        cells = (each.module for model in models for each in _cells.named_cells(model))
        return self._receivers.add_primitives_of(cells)

    def why_unsupported(self, recorder: Recorder) -> str | None:
        is_set_up = recorder is self._recorder
        return _dumps.why_unsupported(recorder) or (
            None if is_set_up else _dumps.why_too_late(recorder)
        )

    def side_dump(
        self, recorder: Recorder, kernels: SideDump, find_models: Callable[[], Sequence[Root]]
    ) -> SideDump:
        def find_cells(compiled: object) -> list[tuple[object, str]]:
            return [
                (each.module, self.name_module(each.module, prefix + each.path))
                for model, prefix in find_models() or _model_of_graph(compiled)
                for each in _cells.named_cells(model)
                if each.path
            ]

        if _dumps.why_too_late(recorder) is not None:  # As in a forked child.
            return NoKernelDump()
        self._recorder = recorder
        return _dumps.attach(recorder, kernels, find_cells)

    def set_step(self, recorder: Recorder, step: int) -> None:
        with _backward.keeping_compiled_graphs():
            super().set_step(recorder, step)

    def calls_modules_eagerly(self) -> bool:
        return not _mode.is_graph_mode()

    def rank(self) -> tuple[int, int] | None:
        if communication.GlobalComm.INITED:
            return communication.get_rank(), communication.get_group_size()
        return None

    def named_modules(self, model: Any) -> Iterator[NamedModule]:
        is_probed = self._recorder and _dumps.level_of(self._recorder) == Level.MODULES
        return _cells.named_cells(model, marks_compiled=not is_probed)

    def batch_iterator_type(self) -> type:
        return ms.dataset.engine.iterators.Iterator  # type: ignore[no-any-return]

    def watch_gradient(self, tensor: Any, hook: Callable[[Any], None]) -> Callable[[], None] | None:
        return self._passes.watch(tensor, hook)

    def wait_for_device(self) -> None:
        executor.sync()

    def name_receiver(self, frame: FrameType | None, receiver: Any) -> str | None:
        return self._receivers.name(frame, receiver)

    def classify(self, kind: type) -> Kind:
        return _values.classify(kind)

    def spell(self, value: object) -> object:
        return _values.spell(value)

    def spell_keyword(self, key: str, value: object) -> object:
        return _values.spell_keyword(key, value)

    def inspect(self, tensor: Any) -> Inspection:
        return _values.inspect(tensor)

    def copy_tensor(self, tensor: Any) -> object:
        return _device.copy_of(tensor)

    def to_host(self, tensor: Any) -> object:
        return _device.to_host(tensor)

    def works_of(self, result: object) -> tuple[object, ...]:
        candidates = result if isinstance(result, (list, tuple)) else [result]
        return tuple(each for each in candidates if isinstance(each, native.CommHandle))

    def mark_graph(self) -> int:
        return self.next_sequence_number()

    def last_nodes_of(self, result: object) -> list[object]:
        return [tensor._grad_node for tensor in tensors_in(result, native.TensorPy)]

    def hook_around_body(
        self, module: Any, before: Callable[..., None], after: Callable[..., None]
    ) -> Callable[[], None]:
        return _cells.hook_around_body(module, before, after)


def _model_of_graph(compiled: object) -> list[Root]:
    """For a graph that is compiled before start() has had a model, as by `Model.build`."""
    is_model = isinstance(compiled, nn.Cell) and not isinstance(compiled, _wrappers.OPTIMIZER_TYPES)
    return [(_wrappers.model_in(compiled), "")] if is_model and _mode.is_graph_mode() else []
