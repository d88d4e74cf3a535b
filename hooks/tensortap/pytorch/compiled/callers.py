"""Finds the user's frame that runs one of Inductor's programs, and the graph that Dynamo traced."""

from __future__ import annotations

import dataclasses
import inspect
import os
from collections.abc import Iterator
from types import FrameType

import torch
import torch.fx

TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_DYNAMO = os.path.join(TORCH_FOLDER, "_dynamo", "eval_frame.py")
# Frames in these files pass a call on, and compute nothing for the model.
_PLUMBING = tuple(
    TORCH_FOLDER + each for each in ("_dynamo/", "nn/modules/module.py", "nn/parallel/")
)
_GRAPH_PREFIX = "__compiled_fn"


@dataclasses.dataclass
class Caller:
    # Dynamo has rewritten this frame to call the graph. It is None if Dynamo made no such frame.
    frame: FrameType | None = None
    between: list[FrameType] = dataclasses.field(default_factory=list)
    is_whole_region: bool = False

    def variables(self) -> dict[str, object]:
        return {} if self.frame is None else _variables_of(self.frame)

    def traced_graph(self) -> torch.fx.GraphModule | None:
        """Return Dynamo's graph, which it traces in every process, however warm the cache is."""
        # AOTAutograd gives the function that it returns some bound methods of the graph.
        for function in self._functions():
            owner = getattr(vars(function).get("named_parameters"), "__self__", None)
            if isinstance(owner, torch.fx.GraphModule):
                return owner
        return None

    def _functions(self) -> Iterator[object]:
        if self.frame is None:
            return
        names = (name for name in self.frame.f_code.co_names if name.startswith(_GRAPH_PREFIX))
        yield from filter(inspect.isfunction, map(self.frame.f_globals.get, names))
        # DDP cuts the graph into pieces, and holds each compiled piece as a module's `submod`.
        for frame in self.between:
            owner = _variables_of(frame).get("self")
            if isinstance(owner, torch.nn.Module):
                yield from filter(inspect.isfunction, [vars(owner).get("submod")])


def find(innermost: FrameType) -> Caller:
    between: list[FrameType] = []
    for frame in _outwards(innermost):
        names = frame.f_code.co_names
        if any(name.startswith(_GRAPH_PREFIX) for name in names):
            resumes = any(name.startswith("__resume_at") for name in names)
            return Caller(frame, between, not resumes and _is_called_by_wrapper(frame))
        between.append(frame)
    return Caller()


def _is_called_by_wrapper(compiled: FrameType) -> bool:
    for frame in _outwards(compiled.f_back):
        file = frame.f_code.co_filename
        if file == _DYNAMO or not file.startswith(_PLUMBING):
            return file == _DYNAMO
    return False


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _variables_of(frame: FrameType) -> dict[str, object]:
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return {}
    view = frame.f_locals
    variables = dict(view)
    # Before Python 3.13 the frame keeps this copy, which would keep its tensors alive for longer.
    if type(view) is dict:
        view.clear()
    return variables
