"""Implements FrameworkAdapter for PyTorch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist

from tensortap._core.adapter import FrameworkAdapter, NamedModule, Root, SideDump
from tensortap._core.apis import ApiTable
from tensortap._native import Level, Recorder, Setting
from tensortap.pytorch import _extra_operators, _npu, _operators, _streams
from tensortap.pytorch._environment_kit import TorchEnvironmentKit
from tensortap.pytorch._model_kit import TorchModelKit
from tensortap.pytorch._native_callbacks import TorchCallbacks
from tensortap.pytorch._npu_capture import NpuCapture
from tensortap.pytorch._pass_kit import TorchPassKit
from tensortap.pytorch._tensor_kit import TorchTensorKit
from tensortap.pytorch._token_kit import TorchTokenKit
from tensortap.pytorch._training_kit import TorchTrainingKit
from tensortap.pytorch._triton import TritonLaunches
from tensortap.pytorch._update_kit import TorchUpdateKit
from tensortap.pytorch.compiled.regions import CompiledCode

_FAST_PATH = (
    "A TransformerEncoderLayer ran as one fused operator, without calling its submodules. "
    "To record those, call torch.backends.mha.set_fastpath_enabled(False)."
)
_GRAPH_REPLAY = (
    "The calls inside a replayed device graph are not recorded. To see them, run that step without "
    "the graph."
)
_LATE_TRITON = (
    "Triton was first imported during this step, so any kernel that it launched in this step is "
    "not recorded. Import triton before recording starts."
)
_SCRIPTED = "it is TorchScript, so any call of it ran as one fused operator"
_TORCHSCRIPT = "Calls inside TorchScript are not recorded."


class TorchAdapter(FrameworkAdapter):
    framework = "pytorch"
    module_prefix = "Module"
    module_type = torch.nn.Module
    can_slice_tensors = True

    def __init__(self) -> None:
        self.apis = ApiTable()
        _operators.add_torch_apis(self.apis)
        self._ascend = _operators.AscendApis(self.apis)
        self._ascend.add_newly_imported()
        self.environment_kit, self.model_kit = TorchEnvironmentKit(), TorchModelKit()
        self.pass_kit = TorchPassKit(self.model_kit)
        self._triton = TritonLaunches()
        self._api_namespaces: frozenset[str] = frozenset()
        self.callbacks = TorchCallbacks(self.apis)
        self._compiled_code: CompiledCode | None = None
        # That adds dozens of kernels to a graph for each tensor, so it is done only on request.
        self.tapes_npu_graphs = False
        self.tensor_kit, self.training_kit = TorchTensorKit(), TorchTrainingKit()
        self.token_kit = TorchTokenKit()
        self.update_kit = TorchUpdateKit()

    def install(self, recorder: Recorder) -> None:
        self.apis.install(recorder)
        self.callbacks.device_meter.note_missing = recorder.note_missing
        for replacement in self._ascend.replacements:
            replacement.install(recorder)
        _extra_operators.install(recorder, self.apis, self._api_namespaces)
        self._triton.install(recorder)
        recorder.watch_item_assignment(torch.Tensor, "Tensor.__setitem__")
        recorder.watch_storage_resize(torch._C.StorageBase.resize_)  # type: ignore[attr-defined]
        recorder.watch_module_calls(torch.nn.Module._call_impl)
        recorder.watch_compiler(torch._C._dynamo.eval_frame.set_eval_frame, None)
        for name in ("ScriptFunction", "ScriptMethod"):  # torch is removing TorchScript.
            if (script := getattr(torch._C, name, None)) is not None:
                recorder.watch_compiled_objects(vars(script)["__call__"].__func__, _TORCHSCRIPT)
        recorder.watch_opaque(torch._transformer_encoder_layer_fwd, _FAST_PATH)
        if self.callbacks.cuda is not None:
            begin_capture, end_capture, replay = self.callbacks.cuda.graph_methods()
            recorder.watch_graphs(begin_capture, end_capture, replay, None)
        for kind, methods in _streams.graph_methods():
            if kind == "_NPUGraph" and self.tapes_npu_graphs:
                make_capture = functools.partial(NpuCapture, self.callbacks.device_meter)
                recorder.watch_graphs(*methods, make_capture)
            elif self.callbacks.cuda is None or kind != "_CUDAGraph":
                recorder.read_back_before(methods.begin_capture)
                recorder.watch_replay(methods.replay, _GRAPH_REPLAY)
        if dist.is_available():
            for method in ("wait", "is_completed"):
                recorder.watch_completion(vars(dist.Work)[method].__func__)

    def side_dump(
        self, recorder: Recorder, kernels: SideDump, find_models: Callable[[], Sequence[Root]]
    ) -> SideDump:
        self._compiled_code = CompiledCode(recorder, find_models)
        recorder.follow_compiled_code(self._compiled_code)
        return kernels

    def set_step(self, recorder: Recorder, step: int) -> None:
        if self._triton.add_newly_imported():
            self._triton.install(recorder)
            if recorder.setting(Setting.LEVEL) in {Level.APIS, Level.MIX}:
                recorder.note_missing(_LATE_TRITON)
        super().set_step(recorder, step)
        if self._compiled_code is not None:
            self._compiled_code.begin_step()

    def find_new_apis(self) -> bool:
        # Both calls must run, so this uses `|` and not `or`.
        return self._ascend.add_newly_imported() | self._triton.add_newly_imported()

    def name_operators_as_apis(self, namespaces: Sequence[str]) -> bool:
        before, self._api_namespaces = self._api_namespaces, frozenset(namespaces)
        return before != self._api_namespaces

    def rank(self) -> tuple[int, int] | None:
        if dist.is_available() and dist.is_initialized():
            return dist.get_rank(), dist.get_world_size()
        return None

    def named_modules(self, model: torch.nn.Module) -> Iterator[NamedModule]:
        scripted = None  # This is the path of the enclosing TorchScript module.
        script_type = getattr(torch.jit, "ScriptModule", ())
        for path, module in model.named_modules():
            if scripted is not None and path.startswith(scripted):
                continue
            if isinstance(module, script_type):
                scripted = path and f"{path}."
                yield NamedModule(module, path, opaque_because=_SCRIPTED)
            # An FSDP 1 wrapper is skipped, since the module inside it is recorded.
            elif not path or type(module).__name__ != "FullyShardedDataParallel":
                yield NamedModule(module, path)

    def batch_iterator_type(self) -> type:
        return torch.utils.data.dataloader._BaseDataLoaderIter

    def watch_gradient(
        self, tensor: torch.Tensor, hook: Callable[[Any], None]
    ) -> Callable[[], None] | None:
        if not tensor.requires_grad:
            return None
        # unserializable_hook sets an attribute on the hook, which a bound method doesn't allow.
        marked = torch.utils.hooks.unserializable_hook(functools.partial(hook))  # type: ignore[no-untyped-call]
        handle = tensor.register_hook(marked)  # type: ignore[no-untyped-call]
        return handle.remove  # type: ignore[no-any-return]

    def wait_for_device(self) -> None:
        _npu.wait()
