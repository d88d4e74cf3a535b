"""Implements the native callbacks for PyTorch, which includes finding torch's internals."""

from __future__ import annotations

import functools
import inspect
import operator
import os
from collections.abc import Callable
from types import CodeType

import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode

from tensortap._core.apis import ApiTable
from tensortap._core.classes import with_subclasses
from tensortap._core.frames import Effect, Rule
from tensortap._core.graph_nodes import tensors_in
from tensortap._core.native_callbacks import Hook, TorchNativeCallbacks
from tensortap._core.shared_callbacks import SharedCallbacks
from tensortap.pytorch import _cuda, _devices, _gradients, _memory, _memory_rules, _tensors, _values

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
    # These run a custom operator's kernel, which C++ code may have called.
    Rule("/torch/_library/", ("backend_impl", "autograd_impl"), Effect.HIDES_OPERATORS),
    Rule("/torch/_tensor_str.py", effect=Effect.HIDES_OPERATORS),
    Rule("/_aot_autograd/runtime_wrappers.py", ("backward",), Effect.IS_COMPILED_BACKWARD),
    Rule("/_functorch/aot_autograd.py", ("backward",), Effect.IS_COMPILED_BACKWARD),
    Rule("/torch/utils/checkpoint.py", ("recompute_fn",), Effect.RECOMPUTES),
    Rule("/torch/optim/optimizer.py", ("wrapper",), region="optimizer"),
    Rule("/torch/nn/utils/clip_grad.py", _CLIPPING, region="clip_grad"),
    Rule("/megatron/core/optimizer/", _CLIPPING, region="clip_grad"),
)


class TorchCallbacks(SharedCallbacks, TorchNativeCallbacks):
    def __init__(self, apis: ApiTable) -> None:
        # For `detach` and for queries, torch calls a handler directly, unknown to is_dispatching.
        handlers = Rule("", effect=Effect.HIDES_OPERATORS, accepts=_handles_dispatch)
        rules = [*_FRAME_RULES, handlers, *_backward_rules()]
        super().__init__(apis, rules, _devices.TorchDevices())
        self.cuda = _cuda.find_cuda()
        self.copy_tensor = _devices.copy_of
        self.to_host = _devices.to_host
        self.classify = _values.classify
        self.spell = _values.spell
        self.spell_keyword = _values.spell_keyword
        self.inspect = _tensors.inspect
        self.name_receiver = lambda _frame, _receiver: None
        # While `__torch_dispatch__` runs, torch excludes every key that ranks above Python's.
        self.is_dispatching = functools.partial(
            torch._C._dispatch_tls_is_dispatch_key_excluded,
            torch._C._dispatch_key_parse("Conjugate"),
        )
        self.tensor_type = torch.Tensor
        self.tensor_base = TENSOR_BASE
        self.storage_type = torch.UntypedStorage
        self.element_types = _tensors.ELEMENT_TYPES
        self.exchange_api = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
        self.identify_tensor = _tensors.identify if _tensors.CAN_IDENTIFY else None
        self.tensor_offsets = _memory.find_offsets()
        self.unwrap_tensor = _memory.unwrap
        self.memory_rule_for = _memory_rules.rule_for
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

    def works_of(self, result: object) -> tuple[object, ...]:
        candidates = result if isinstance(result, list) else [result]
        return tuple(each for each in candidates if isinstance(each, dist.Work))

    def _last_nodes_of(self, result: object) -> list[object]:
        return [tensor.grad_fn for tensor in tensors_in(result, torch.Tensor)]

    def hook_around_body(
        self, module: torch.nn.Module, before: Hook, after: Hook
    ) -> Callable[[], None]:
        first = module.register_forward_pre_hook(before, with_kwargs=True)
        last = module.register_forward_hook(after, prepend=True)

        def unhook() -> None:
            first.remove()
            last.remove()

        return unhook


def _handles_dispatch(code: CodeType) -> bool:
    """Return whether this is the code of a mode's or a tensor subclass's `__torch_dispatch__`."""
    if code.co_name == "__torch_dispatch__":
        return True
    # A handler may have been defined under another name. It takes a receiver, the operator, the
    # types and the arguments.
    kinds = with_subclasses(TorchDispatchMode, torch.Tensor) if code.co_argcount >= 4 else []
    handlers = filter(None, (vars(kind).get("__torch_dispatch__") for kind in kinds))
    return any(getattr(inspect.unwrap(each), "__code__", None) is code for each in handlers)


def _backward_rules() -> list[Rule]:
    # These rules match by code object, because Function.apply has the same name and file as the
    # entry to a backward function.
    return [
        Rule("", effect=Effect.RECOMPUTES, accepts=functools.partial(operator.is_, each.__code__))
        for name, each in vars(torch.autograd.function.BackwardCFunction).items()
        if name in {"apply", "apply_boxed"}
    ]
