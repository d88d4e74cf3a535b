"""Implements FrameworkAdapter for MindSpore."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import mindspore as ms
from mindspore import communication, nn
from mindspore.communication import comm_func

from tensortap._core.adapter import FrameworkAdapter, NamedModule, Root, SideDump
from tensortap._core.apis import ApiTable
from tensortap._core.kernels import NoKernelDump
from tensortap._native import Level, Recorder
from tensortap.mindspore import _backward, _cells, _extra_operators, _operators, _wrappers
from tensortap.mindspore._environment_kit import MindSporeEnvironmentKit
from tensortap.mindspore._internals import executor, jit, native, tracing
from tensortap.mindspore._model_kit import MindSporeModelKit
from tensortap.mindspore._native_callbacks import MindSporeCallbacks
from tensortap.mindspore._pass_kit import MindSporePassKit
from tensortap.mindspore._receivers import Receivers
from tensortap.mindspore._tensor_kit import MindSporeTensorKit
from tensortap.mindspore._training_kit import MindSporeTrainingKit
from tensortap.mindspore._update_kit import MindSporeUpdateKit
from tensortap.mindspore.graph import _dumps, _mode

_JIT = (
    "Inside code that jit compiles, only the calls of cells are recorded. That needs level L0, "
    "and a call of start(model) before the code is compiled."
)
_TRACED = "Calls inside code that jit traces are not recorded."


class MindSporeAdapter(FrameworkAdapter):
    framework = "mindspore"
    module_prefix = "Cell"
    module_type = nn.Cell

    def __init__(self) -> None:
        self.apis = ApiTable()
        _operators.add_mindspore_apis(self.apis)
        self._receivers = Receivers(self.apis)
        self._passes = _backward.BackwardPasses()
        self._recorder: Recorder | None = None
        self.environment_kit, self.model_kit = MindSporeEnvironmentKit(), MindSporeModelKit()
        self.pass_kit = MindSporePassKit(self._passes)
        self._note_each_trace()
        self.callbacks = MindSporeCallbacks(self.apis, self._receivers, self._passes)
        self.tensor_kit = MindSporeTensorKit()
        self.training_kit = MindSporeTrainingKit(self._passes)
        self.update_kit = MindSporeUpdateKit()

    def install(self, recorder: Recorder) -> None:
        self.apis.install(recorder)
        self.callbacks.device_meter.note_missing = recorder.note_missing
        self._receivers.install(recorder)
        _extra_operators.install(recorder, self.apis)
        recorder.watch_module_calls(nn.Cell.__call__)
        recorder.watch_opaque(jit._JitExecutor.compile, _JIT)
        recorder.watch_compiler(native.jit_mode_pi_enable, True)
        recorder.watch_compiler(native.jit_mode_pi_disable, False)
        recorder.watch_completion(comm_func.CommHandle.wait)
        recorder.watch_completion(vars(native.CommHandle)["wait"].__func__)

    def _note_each_trace(self) -> None:
        """Note each trace in the manifest.

        watch_opaque can't do this, because it ignores calls from a frame that hides calls.
        """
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

        if _dumps.why_too_late(recorder) is not None:  # This happens in a forked child.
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


def _model_of_graph(compiled: object) -> list[Root]:
    """Return the model of a graph that is compiled before start(), as by `Model.build`."""
    is_model = isinstance(compiled, nn.Cell) and not isinstance(compiled, _wrappers.OPTIMIZER_TYPES)
    return [(_wrappers.model_in(compiled), "")] if is_model and _mode.is_graph_mode() else []
