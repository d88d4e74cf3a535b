"""Implements ModelKit for MindSpore, and finds the model that a cell or a jit function runs."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

from mindspore import nn

from tensortap._core.model_kit import ModelKit
from tensortap.mindspore import _wrappers
from tensortap.mindspore._backward import PASS_METHODS
from tensortap.mindspore._internals import executor, jit
from tensortap.mindspore._native_callbacks import COMPILER_RULES, RECOMPUTE_RULE

# A script runs a model through one of these.
ENTRIES = (nn.Cell.__call__, jit._JitExecutor.__call__)
_MAX_FUNCTIONS_DEEP = 8


class MindSporeModelKit(ModelKit):
    module_type = nn.Cell

    def is_side_call(self) -> bool:
        frame: FrameType | None = sys._getframe()
        while frame is not None and not _is_side_call(frame.f_code):
            frame = frame.f_back
        return frame is not None

    def tracks_gradients(self) -> bool:
        return bool(executor.requires_grad())

    def children(self, module: Any) -> Iterable[object]:
        children = _wrappers.children_of(module).values()
        return [each for each in children if not isinstance(each, _wrappers.OPTIMIZER_TYPES)]

    def borrows_children(self, module: object) -> bool:
        is_recomputing = type(module).__module__.endswith(".recompute")
        return (
            is_recomputing or _wrappers.is_wrapper(module) or bool(_wrappers.optimizer_in(module))
        )

    def parameters(self, module: Any) -> Iterable[object]:
        return module.get_parameters()  # type: ignore[no-any-return]

    def optimized_by(self, optimizer: Any) -> Iterable[object]:
        return optimizer.parameters  # type: ignore[no-any-return]

    def unwrapped(self, module: Any) -> object:
        return _wrappers.model_in(module)


def parts_of(callee: Any) -> tuple[object | None, object | None]:
    """Return the optimizer and the model that a cell or a jit function holds.

    We may not see their own calls, because they may be compiled, and a loss scaler may skip the
    optimizer.
    """
    if isinstance(callee, nn.Cell):
        if _wrappers.optimizer_in(callee) is None:
            return None, _wrappers.model_in(callee)
        cells = list(_wrappers.children_of(callee).values())
    else:
        cells = list(_cells_within([callee.obj, callee.fn]))
    optimizers = [each for each in cells if isinstance(each, _wrappers.OPTIMIZER_TYPES)]
    others = (each for each in cells if each not in optimizers)
    models = (each for each in others if next(each.get_parameters(), None) is not None)
    return next(iter(optimizers), None), next(map(_wrappers.model_in, models), None)


def _cells_within(values: list[Any]) -> Iterator[Any]:
    """Yield the cells that these values refer to, nearest first.

    Functions are followed through their closures and globals, which is how `value_and_grad` leads
    to a model.
    """
    seen: set[int] = set()
    for _ in range(_MAX_FUNCTIONS_DEEP):
        values, earlier = [], values
        for value in earlier:
            if id(value) in seen:
                continue
            seen.add(id(value))
            if issubclass(type(value), nn.Cell):
                yield value
            elif type(value) is MethodType:
                values += [value.__func__, value.__self__]
                values += getattr(value.__self__, "__dict__", {}).values()
            elif type(value) is FunctionType:
                values += [each for cell in value.__closure__ or () for each in _contents(cell)]
                if not (value.__module__ or "").startswith("mindspore."):
                    values += map(value.__globals__.get, value.__code__.co_names)


def _contents(cell: Any) -> list[object]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


@functools.lru_cache(maxsize=4096)
def _is_side_call(code: CodeType) -> bool:
    is_backward = code.co_name in PASS_METHODS and code.co_filename == jit.__file__
    is_loader = "/mindspore/dataset/" in code.co_filename
    rules = (*COMPILER_RULES, RECOMPUTE_RULE)
    return is_backward or is_loader or any(rule.applies_to(code) for rule in rules)
