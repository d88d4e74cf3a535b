"""PyTorch's answers to tensortap._core.support, and the internals that hooks/pytorch reads."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from tensortap._core.device_meter import DeviceMeter
from tensortap._core.frames import Effect, Rule
from tensortap._core.graph_nodes import tensors_in
from tensortap._core.support import Inspection, NamedModule, Support
from tensortap._core.values import Kind
from tensortap.pytorch import (
    _cuda,
    _devices,
    _gradients,
    _npu,
    _operators,
    _streams,
    _tensors,
    _values,
)
from tensortap.pytorch._tensor_kit import TorchTensorKit
from tensortap.pytorch._training_kit import TorchTrainingKit

if TYPE_CHECKING:
    from tensortap._native import Recorder

TENSOR_BASE = torch.Tensor.__base__
COMPILER_PATHS = (
    "/torch/_dynamo/convert_frame.py",
    "/torch/_functorch/_aot_autograd/",
    "/torch/_functorch/aot_autograd.py",
    "/torch/_inductor/",
    "/torch/export/_trace.py",
    "/torch/fx/_symbolic_trace.py",
    "/torch/fx/experimental/proxy_tensor.py",
    "/torch/jit/_trace.py",
    # DTensor works out a result's shape by running the operator on fake tensors.
    "/torch/_subclasses/fake_tensor.py",
    "/tensor/_sharding_prop.py",
)
_CLIPPING = ("clip_grad_norm_", "clip_grad_norm", "clip_grad_value_")
_FRAME_RULES = (
    Rule(os.path.dirname(torch.__file__) + os.sep, effect=Effect.IS_FRAMEWORKS),
    *(Rule(path, effect=Effect.HIDES_CALLS) for path in COMPILER_PATHS),
    Rule("/torch/utils/checkpoint.py", ("recompute_fn",), Effect.RECOMPUTES),
    Rule("/torch/optim/optimizer.py", ("wrapper",), region="optimizer"),
    Rule("/torch/nn/utils/clip_grad.py", _CLIPPING, region="clip_grad"),
    Rule("/megatron/core/optimizer/", _CLIPPING, region="clip_grad"),
)
_BULK_OPERATORS = (
    "Most of torch's foreach, fused and loss-scaling operators are not recorded. "
    "To see inside an optimizer or clipping, pass it foreach=False and no fused=True."
)
_FAST_PATH = (
    "A TransformerEncoderLayer ran as one fused operator, without calling its submodules. "
    "To record those, call torch.backends.mha.set_fastpath_enabled(False)."
)
_GRAPH_REPLAY = (
    "The calls inside a replayed device graph are not recorded. To see them, run that step without "
    "the graph."
)
_TORCHSCRIPT = "Calls inside TorchScript are not recorded."


class TorchSupport(Support):
    framework = "pytorch"
    module_prefix = "Module"
    module_type = torch.nn.Module

    def __init__(self) -> None:
        super().__init__()
        # Function.apply has the same name, in the same file, as the entry to a backward function.
        backward_entries = [
            function.__code__
            for name, function in vars(torch.autograd.function.BackwardCFunction).items()
            if name in {"apply", "apply_boxed"}
        ]
        self.frame_rules = (
            *_FRAME_RULES,
            *(
                Rule(code.co_filename, effect=Effect.RECOMPUTES, code=code)
                for code in backward_entries
            ),
        )
        _operators.add_torch_apis(self.apis)
        self._ascend = _operators.AscendApis(self.apis)
        self._ascend.add_newly_imported()
        self.device_meter = DeviceMeter(_devices.TorchDevices())
        self.cuda = _cuda.find_cuda()
        self.tensor_kit, self.training_kit = TorchTensorKit(), TorchTrainingKit()

        # For hooks/pytorch and hooks/autograd.
        self.tensor_type = torch.Tensor
        self.tensor_base = TENSOR_BASE
        self.storage_type = torch.UntypedStorage
        self.element_types = _tensors.ELEMENT_TYPES
        self.exchange_api = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
        self.identify_tensor = _tensors.identify if _tensors.CAN_IDENTIFY else None
        self.isolation_guard = torch._C.DisableTorchFunction
        self.pre_hooks_attribute, self.hooks_attribute = "_forward_pre_hooks", "_forward_hooks"
        self.node_key = None
        self.make_node_hook_handle = torch.autograd.Function._register_hook
        self.custom_node_type = torch._C._FunctionBase
        self.next_sequence_number = torch._C._autograd._get_sequence_nr
        self.current_backward_pass = torch._C._current_graph_task_id
        self.at_end_of_backward_pass = torch.autograd.Variable._execution_engine.queue_callback
        self.add_gradients = _gradients.add
        self.gradient_of_view = _gradients.of_view

    def install(self, recorder: Recorder) -> None:
        self.apis.install(recorder)
        self.device_meter.note_missing = recorder.note_missing
        for replacement in self._ascend.replacements:
            replacement.install(recorder)
        for function in _operators.unrecorded_bulk_operators():
            recorder.watch_unrecorded_api(function, _BULK_OPERATORS)
        recorder.watch_item_assignment(torch.Tensor, "Tensor.__setitem__")
        recorder.watch_module_calls(torch.nn.Module._call_impl)
        recorder.watch_compiler(torch._C._dynamo.eval_frame.set_eval_frame, None)
        for name in ("ScriptFunction", "ScriptMethod"):  # torch is removing TorchScript.
            if (script := getattr(torch._C, name, None)) is not None:
                recorder.watch_opaque(vars(script)["__call__"].__func__, _TORCHSCRIPT)
        recorder.watch_opaque(torch._transformer_encoder_layer_fwd, _FAST_PATH)
        if self.cuda is not None:
            recorder.watch_cuda_graphs(*self.cuda.graph_methods())
        for kind, begin_capture, replay in _streams.graph_methods():
            if self.cuda is None or kind is not torch._C._CUDAGraph:
                recorder.read_back_before(begin_capture)
                recorder.watch_replay(replay, _GRAPH_REPLAY)
        if dist.is_available():
            for method in ("wait", "is_completed"):
                recorder.watch_completion(vars(dist.Work)[method].__func__)

    def find_new_apis(self) -> bool:
        return self._ascend.add_newly_imported()

    def rank(self) -> tuple[int, int] | None:
        if dist.is_available() and dist.is_initialized():
            return dist.get_rank(), dist.get_world_size()
        return None

    def named_modules(self, model: torch.nn.Module) -> Iterator[NamedModule]:
        scripted = None  # The path of the TorchScript module that we are in.
        script_type = getattr(torch.jit, "ScriptModule", ())
        for path, module in model.named_modules():
            if scripted is not None and path.startswith(scripted):
                continue
            if isinstance(module, script_type):
                scripted = path and f"{path}."
                yield NamedModule(module, path, opaque_because="it is TorchScript")
            # A wrapper of FSDP 1 has no call of its own to show; the module inside it does.
            elif not path or type(module).__name__ != "FullyShardedDataParallel":
                yield NamedModule(module, path)

    def batch_iterator_type(self) -> type:
        return torch.utils.data.dataloader._BaseDataLoaderIter

    def watch_gradient(
        self, tensor: torch.Tensor, hook: Callable[[Any], None]
    ) -> Callable[[], None] | None:
        if not tensor.requires_grad:
            return None
        # It marks the hook with an attribute, which a bound method can't take.
        marked = torch.utils.hooks.unserializable_hook(functools.partial(hook))  # type: ignore[no-untyped-call]
        handle = tensor.register_hook(marked)  # type: ignore[no-untyped-call]
        return handle.remove  # type: ignore[no-any-return]

    def wait_for_device(self) -> None:
        _npu.wait()

    def classify(self, kind: type) -> Kind:
        return _values.classify(kind)

    def spell(self, value: object) -> object:
        return _values.spell(value)

    def spell_keyword(self, key: str, value: object) -> object:
        return _values.spell_keyword(key, value)

    def inspect(self, tensor: object) -> Inspection:
        return _tensors.inspect(tensor)

    def copy_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        return _devices.copy_of(tensor)

    def to_host(self, tensor: torch.Tensor) -> torch.Tensor:
        return _devices.to_host(tensor)

    def works_of(self, result: object) -> tuple[object, ...]:
        candidates = result if isinstance(result, list) else [result]
        return tuple(each for each in candidates if isinstance(each, dist.Work))

    def mark_graph(self) -> int:
        return self.next_sequence_number()

    def last_nodes_of(self, result: object) -> list[object]:
        return [tensor.grad_fn for tensor in tensors_in(result, torch.Tensor)]

    def hook_around_body(
        self, module: torch.nn.Module, before: Callable[..., None], after: Callable[..., None]
    ) -> Callable[[], None]:
        first = module.register_forward_pre_hook(before, with_kwargs=True)
        last = module.register_forward_hook(after, prepend=True)

        def unhook() -> None:
            first.remove()
            last.remove()

        return unhook
