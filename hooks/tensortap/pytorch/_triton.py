"""Has the launches of Triton kernels recorded, once the program has imported Triton."""

from __future__ import annotations

import sys
import types
from typing import TYPE_CHECKING, Any

import torch

from tensortap._core.graph_nodes import tensors_in
from tensortap._core.operators import Action, Args, Kwargs, Operator

if TYPE_CHECKING:
    from tensortap._native import Recorder

# `kernel[grid](...)` calls the method `run` of one of these classes. An autotuner's trial launches
# happen inside its own `run`, so they aren't recorded.
_KERNEL_CLASSES = (
    ("triton.runtime.jit", "JITFunction"),
    ("triton.runtime.interpreter", "InterpretedFunction"),
    ("triton.runtime.autotuner", "Autotuner"),
    ("triton.runtime.autotuner", "Heuristics"),
)


class TritonLaunches:
    def __init__(self) -> None:
        self._methods: set[object] = set()
        self.add_newly_imported()

    def add_newly_imported(self) -> bool:
        """Return whether install() must be called again."""
        known = len(self._methods)
        for module, name in _KERNEL_CLASSES:
            method = getattr(getattr(sys.modules.get(module), name, None), "run", None)
            if isinstance(method, types.FunctionType):
                self._methods.add(method)
        return len(self._methods) != known

    def install(self, recorder: Recorder) -> None:
        for method in self._methods:
            recorder.watch_operator(method, _identify, True)


def _identify(kernel: Any) -> Operator:
    while hasattr(kernel, "fn"):
        kernel = kernel.fn
    return Operator(f"Triton.{getattr(kernel, '__name__', 'kernel')}", _action_of, _output_of)


def _action_of(_args: Args, kwargs: Kwargs) -> Action | None:
    """Leave out a warm-up, which only compiles the kernel."""
    return None if kwargs.get("warmup") else Action.COMPUTES


def _output_of(args: Args, kwargs: Kwargs, _result: object) -> tuple[object, ...]:
    """Return every tensor that the kernel was given, since nothing says which ones it writes."""
    # Triton's descriptors and reinterpreted tensors keep the tensor in `base`.
    values = [
        each.base if type(each).__module__.startswith("triton.") and hasattr(each, "base") else each
        for each in (*args, *kwargs.values())
    ]
    return tuple(tensors_in(values, torch.Tensor))
