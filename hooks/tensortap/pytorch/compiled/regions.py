"""Names compiled regions, has their kernels recorded, and says what stayed unseen in them.

hooks/native/calls/compiled_regions.h calls this code, always with the compiler off.
"""

from __future__ import annotations

import dataclasses
import inspect
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import torch

from tensortap._core.adapter import Root
from tensortap._native import Level, Recorder, Setting
from tensortap.pytorch.compiled import callers
from tensortap.pytorch.compiled.callers import TORCH_FOLDER
from tensortap.pytorch.compiled.module_paths import ModulePaths
from tensortap.pytorch.compiled.program import Program, Run, UnsupportedProgramError

# proto/abi/lack_kinds.h knows from the words "ran as one fused operator" that the region's results
# are recorded.
_ONLY_BORDERS = (
    "A compiled region ran as one fused operator, of which only the inputs, outputs and gradients "
    "are recorded. {}"
)
_NOT_INDUCTOR = "Kernels are recorded only if the backend is Inductor."
_LEVEL_TOO_LOW = "To record Inductor's kernels, use level L1 or mix."
_GRAPH_BREAK = (
    "Each graph of a compiled region ran as one fused operator, whose kernels are recorded. The "
    "region has graph breaks, and the calls between its graphs are not recorded."
)
_DYNAMO = os.path.join("torch", "_dynamo", "eval_frame.py")
_RUNNER_MODULES = ("torch._inductor.output_code", "torch._inductor.codecache")


@dataclasses.dataclass
class Region:
    name: str
    why_no_kernels: str | None
    has_graph_break: bool = False
    has_refused_program: bool = False

    @property
    def unseen(self) -> str | None:
        if self.why_no_kernels is not None:
            return _ONLY_BORDERS.format(self.why_no_kernels)
        return _GRAPH_BREAK if self.has_graph_break else None


class CompiledCode:
    def __init__(self, recorder: Recorder, find_models: Callable[[], Sequence[Root]]) -> None:
        self.set_compiler = torch._C._dynamo.eval_frame.set_eval_frame
        self._recorder = recorder
        self._paths = ModulePaths(find_models)
        # The keys are the ids of Inductor's CompiledFxGraph objects. A text says why that graph's
        # kernels can't be recorded.
        self._programs: dict[int, Program | str] = {}
        # The keys are the sequence numbers of the autograd nodes that will run the backward passes.
        self._forward_runs: dict[int, Run] = {}

    def begin_step(self) -> None:
        self._forward_runs.clear()
        self._paths.forget()

    def find_wrapper(self, frame: FrameType) -> FrameType | None:
        """Return the frame of Dynamo's wrapper, if that is what is turning the compiler on."""
        if frame.f_code.co_name == "_maybe_set_eval_frame" and frame.f_back is not None:
            frame = frame.f_back
        code = frame.f_code
        if not code.co_filename.endswith(_DYNAMO) or not {"fn", "callback"} <= {*code.co_freevars}:
            return None
        # In old versions the same wrapper, without a callback, also serves torch.compiler.disable.
        return None if frame.f_locals["callback"] is None else frame

    def begin_region(self, callee: Any, first_argument: object) -> Region:
        name = f"Compiled.{self._name_of(callee, first_argument)}"
        if type(callee).__name__.startswith("Script"):
            return Region(name, "Calls inside TorchScript are not recorded.")
        is_low = self._recorder.setting(Setting.LEVEL) == Level.MODULES
        return Region(name, _LEVEL_TOO_LOW if is_low else _NOT_INDUCTOR)

    def find_program_runner(self) -> object:
        for name in _RUNNER_MODULES:
            if (kind := getattr(sys.modules.get(name), "CompiledFxGraph", None)) is not None:
                return vars(kind).get("__call__")
        return None

    def begin_program(
        self, graph: object, region: Region | None, origin: object
    ) -> Callable[[], None] | None:
        """Have the kernels of this run recorded, and return the function that ends the run."""
        program = self._program_of(graph)
        node = torch._C._current_autograd_node()
        forward = None if node is None else self._forward_runs.get(node._sequence_nr())
        if isinstance(program, str):
            if region is not None:
                region.why_no_kernels, region.has_refused_program = program, True
            elif forward is not None:
                self._recorder.note_unseen(_ONLY_BORDERS.format(program))
            return None
        if program.is_backward:
            # As in eager code, a backward pass is recorded only if its forward pass was.
            return None if forward is None else program.begin_backward(forward).finish

        caller = callers.find(sys._getframe(1))
        run = program.begin_forward(origin, caller, self._paths)
        # The node was made just before its forward pass. Without a node, the number is an older
        # node's.
        self._forward_runs.setdefault(torch._C._autograd._get_sequence_nr() - 1, run)
        if region is not None and not region.has_refused_program:
            region.why_no_kernels = None
            region.has_graph_break |= not caller.is_whole_region or program.ends_at_graph_break
        return run.finish

    def _program_of(self, graph: object) -> Program | str:
        key = id(graph)
        if key not in self._programs:
            weakref.finalize(graph, self._programs.pop, key, None)
            # This stays if reading the program raises, so that it is not read again at each call.
            self._programs[key] = "tensortap can't read the code that Inductor generated."
            try:
                self._programs[key] = Program(self._recorder, graph)
            except UnsupportedProgramError as error:
                self._programs[key] = str(error)
        return self._programs[key]

    def _name_of(self, callee: Any, first_argument: object) -> str:
        kind = type(callee).__name__
        if kind == "ScriptMethod":
            script = str(callee.owner._type().name())
            return script if callee.name == "forward" else f"{script}.{callee.name}"
        if kind == "ScriptFunction":
            return str(callee.name)
        # Dynamo puts a function around a module or a method that it would otherwise skip.
        if inspect.isfunction(callee) and callee.__code__.co_filename.startswith(TORCH_FOLDER):
            callee = vars(callee).get("__wrapped__", callee)
        if isinstance(callee, torch.nn.Module):
            return self._name_of_module(callee)
        name = str(getattr(callee, "__name__", kind))
        owner: object = getattr(callee, "__self__", first_argument)
        runs_module = name in {"forward", "__call__", "_call_impl", "_wrapped_call_impl"}
        if runs_module and isinstance(owner, torch.nn.Module):
            return self._name_of_module(owner)
        return str(getattr(callee, "__qualname__", name)).rpartition("<locals>.")[2]

    def _name_of_module(self, module: torch.nn.Module) -> str:
        path = self._paths.of(module)
        return f"{path}.{type(module).__name__}" if path else type(module).__name__
