"""Defines AclGraphDumper, which records an inference engine whose passes are device graphs."""

from __future__ import annotations

import contextlib
import json
import os
import weakref
from typing import Any, cast

import torch

from tensortap import _native
from tensortap._control.debugger import Path, controlling
from tensortap._errors import UsageError
from tensortap.pytorch import _streams
from tensortap.pytorch._adapter import TorchAdapter
from tensortap.pytorch._debugger import PrecisionDebugger


class AclGraphDumper:
    """Records each pass of a model, whether it runs eagerly or as a CUDA or NPU graph's replay.

    It must have no method `stop`, since vllm-ascend tells it from a PrecisionDebugger by that.
    """

    def __init__(self, config_path: Path | None = None) -> None:
        """Read msprobe's config.json, whose `level` is L0 here unless it says otherwise."""
        PrecisionDebugger(config_path, level=None if _has_level(config_path) else "L0")
        self._modules: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()
        self._has_pass_begun = False

    def start(self, model: Any) -> None:
        """Call this once, before the model's graphs are captured. Recording begins at each pass."""
        if not hasattr(model, "named_modules"):
            raise UsageError(f"The model has the type {type(model).__name__}. Pass a Module.")
        # vLLM's wrapper for whole graphs is no module, but passes this call on to one.
        modules = [module for _, module in model.named_modules()]
        self._modules = weakref.WeakSet(modules)
        with controlling(TorchAdapter.framework) as controller:
            controller.set_model(modules[0])
            adapter = cast("TorchAdapter", controller.adapter)
            adapter.tapes_npu_graphs = True
            controller.reinstall()
            graphs: list[Any] = [methods for _, methods in _streams.graph_methods()]
            if adapter.callbacks.cuda is not None:
                graphs.append(adapter.callbacks.cuda.graph_methods())
            for begin_capture, _, replay in graphs:
                controller.call_before(begin_capture, self._before_capture)
                controller.call_before(replay, self._begin_pass)
        _native.watch_outermost_calls(
            torch.nn.Module._wrapped_call_impl,
            self._before_module,
            lambda _module, _returned: None,
            torch._C._dynamo.eval_frame.set_eval_frame,
        )

    def step(self, dump: bool = True) -> None:
        """End the pass. With `dump=False`, it is thrown away and doesn't count as a step."""
        with controlling(TorchAdapter.framework) as controller:
            self._has_pass_begun = False
            controller.step(dump)

    def _before_module(self, module: Any) -> bool:
        is_ours = module in self._modules
        if is_ours:
            self._begin_pass()
        return is_ours

    def _begin_pass(self) -> None:
        with controlling(TorchAdapter.framework) as controller:
            if not self._has_pass_begun:
                self._has_pass_begun = True
                if controller.follow_config():
                    controller.start(token_range=None)

    def _before_capture(self) -> None:
        with controlling(TorchAdapter.framework) as controller:
            self._begin_pass()
            controller.prepare_for_capture()


def _has_level(config_path: Path | None) -> bool:
    if config_path is None:
        return False
    with (
        contextlib.suppress(OSError, TypeError, ValueError),
        open(os.path.expanduser(config_path), "rb") as file,
    ):
        return any(key.lower() == "level" for key in dict(json.load(file)))
    return True  # The debugger reads more than strict JSON, and says what is wrong with the rest.
