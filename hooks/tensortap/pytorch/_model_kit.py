"""Implements ModelKit for PyTorch."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable, Iterator
from types import FrameType

import torch
import torch.fx
from torch.optim.optimizer import Optimizer

from tensortap._core.model_kit import ModelKit
from tensortap.pytorch._native_callbacks import COMPILER_PATHS

# These classes of torch, DeepSpeed and Megatron Core keep the user's model under these names.
_WRAPPERS = {
    "OptimizedModule": "_orig_mod",
    "ActivationWrapper": "_checkpoint_wrapped_module",
    "FullyShardedDataParallel": "_fsdp_wrapped_module",
    "DistributedDataParallel": "module",
    "DataParallel": "module",
    "DeepSpeedEngine": "module",
    "Float16Module": "module",
}


class TorchModelKit(ModelKit):
    module_type = torch.nn.Module

    def is_side_call(self) -> bool:
        if torch._C._current_graph_task_id() != -1 or torch.utils.data.get_worker_info():
            return True
        frame: FrameType | None = sys._getframe()
        while frame is not None and not _is_compilers(frame.f_code.co_filename):
            frame = frame.f_back
        return frame is not None

    def tracks_gradients(self) -> bool:
        return torch.is_grad_enabled()

    def children(self, module: torch.nn.Module) -> Iterable[object]:
        children = vars(module).get("_modules", {})
        return [child for _, child in list(children.items()) if child is not None]

    def borrows_children(self, module: object) -> bool:
        return isinstance(module, torch.fx.GraphModule)

    def parameters(self, module: torch.nn.Module) -> Iterable[object]:
        return module.parameters()

    def optimized_by(self, optimizer: Optimizer) -> Iterator[object]:
        for group in optimizer.param_groups:
            yield from group["params"]

    def unwrapped(self, module: torch.nn.Module) -> object:
        name = wrapped_name(module)
        return module if name is None else self.unwrapped(getattr(module, name))

    def class_name(self, module: object) -> str:
        # fully_shard() gives a module a new class, whose second base is the user's.
        bases = type(module).__bases__
        is_sharded = len(bases) > 1 and bases[0].__name__ == "FSDPModule"
        return (bases[1] if is_sharded else type(module)).__name__


def wrapped_name(module: torch.nn.Module) -> str | None:
    """If the module is a wrapper, return the name of the child that it wraps."""
    for kind in type(module).__mro__:
        if (name := _WRAPPERS.get(kind.__name__)) is not None and name in module._modules:
            return name
    return None


@functools.lru_cache(maxsize=1024)
def _is_compilers(file: str) -> bool:
    return any(path in file for path in COMPILER_PATHS)
