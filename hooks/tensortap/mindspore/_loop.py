"""Implements tensortap._control.loop for MindSpore. The preload shim starts here."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

from mindspore import nn

from tensortap import _native
from tensortap._control.loop import Loop, LoopListener
from tensortap._control.step_driver import drive_steps
from tensortap.mindspore import _wrappers
from tensortap.mindspore._adapter import MindSporeAdapter
from tensortap.mindspore._internals import executor, jit
from tensortap.mindspore._native_callbacks import COMPILER_RULES, RECOMPUTE_RULE

_ENTRIES = (nn.Cell.__call__, jit._JitExecutor.__call__)
_MAX_FUNCTIONS_DEEP = 8


def watch_training_loop() -> None:
    drive_steps(MindSporeLoop())


class MindSporeLoop(Loop):
    module_type = nn.Cell

    def watch(self, listener: LoopListener) -> None:
        before = functools.partial(_before, listener)
        after = functools.partial(_after, listener)
        for entry in _ENTRIES:
            _native.watch_outermost_calls(entry, before, after, lambda _compiler: None)
        for kind in _wrappers.OPTIMIZER_TYPES:
            _announce_each(kind, listener)

    def unwatch(self) -> None:
        for entry in _ENTRIES:
            _native.unwatch_outermost_calls(entry)

    def make_adapter(self) -> MindSporeAdapter:
        return MindSporeAdapter()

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


def _before(listener: LoopListener, callee: Any) -> bool:
    if isinstance(callee, _wrappers.OPTIMIZER_TYPES):
        listener.before_optimizer(callee)
        return True
    optimizer, model = _parts_of(callee)
    if optimizer is not None:
        listener.before_whole_step(optimizer, model)
        return True
    return model is not None and listener.before_forward(model)


def _after(listener: LoopListener, callee: Any, returned: bool) -> None:
    if isinstance(callee, _wrappers.OPTIMIZER_TYPES):
        if returned:
            listener.after_optimizer(callee)
        return
    optimizer, model = _parts_of(callee)
    if optimizer is not None:
        listener.after_whole_step(returned)
    else:
        listener.after_forward(model, returned)


def _parts_of(callee: Any) -> tuple[object | None, object | None]:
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


def _announce_each(kind: Any, listener: LoopListener) -> None:
    initialise = kind.__init__

    @functools.wraps(initialise)
    def initialise_and_tell(self: object, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        listener.note_optimizer(self)

    kind.__init__ = initialise_and_tell


@functools.lru_cache(maxsize=4096)
def _is_side_call(code: CodeType) -> bool:
    is_backward = code.co_name == "grad" and code.co_filename == jit.__file__
    is_loader = "/mindspore/dataset/" in code.co_filename
    rules = (*COMPILER_RULES, RECOMPUTE_RULE)
    return is_backward or is_loader or any(rule.applies_to(code) for rule in rules)
