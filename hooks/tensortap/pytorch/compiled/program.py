"""Runs the program that Inductor generated for one graph, with each of its launches recorded.

Nothing here takes part in compiling, and the compile cache is neither read nor written.
"""

from __future__ import annotations

import dataclasses
import inspect
import linecache
import re
import threading
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from tensortap._core.values import Labelled
from tensortap._native import Recorder
from tensortap.pytorch.compiled import probes
from tensortap.pytorch.compiled.callers import Caller
from tensortap.pytorch.compiled.launches import LaunchFinder
from tensortap.pytorch.compiled.module_paths import FoundModule, ModulePaths
from tensortap.pytorch.compiled.origins import Origins
from tensortap.pytorch.compiled.traced_graph import Origin, TracedGraph

_SELF = "L['self']"


class UnsupportedProgramError(Exception):
    """The message tells the user why a program's kernels can't be recorded."""


class Program:
    def __init__(self, recorder: Recorder, graph: Any) -> None:
        """`graph` is Inductor's CompiledFxGraph, which the program must not keep alive."""
        entry = _entry_of(graph)
        file = entry.__code__.co_filename
        source = getattr(graph, "source_code", None) or "".join(linecache.getlines(file))
        if "def call(" not in source:
            raise UnsupportedProgramError("The code that Inductor generated is no longer on disk.")
        self.recorder = recorder
        variables = entry.__code__.co_varnames + entry.__code__.co_cellvars
        self.is_backward = any(re.fullmatch(r"tangents_\d+", name) for name in variables)
        self.ends_at_graph_break = False
        self._found = found = LaunchFinder(source, entry.__globals__)
        self.values = found.buffers.values
        self.names = [f"Inductor.{each.name}" for each in found.launches]
        self._graph_text = getattr(graph, "inductor_post_grad_graph_str", None)
        self._line_map = list(getattr(graph, "cache_linemap", None) or ())
        # The first run fills these, because only a run leads to the graph that Dynamo traced.
        self.origins = Origins()
        self.stacks: list[int] | None = None
        self.modules: list[list[str]] = [[] for _ in found.launches]

        self._probed: dict[FunctionType, CodeType] = {
            entry if name == "call" else entry.__globals__[name]: code
            for name, code in probes.add_probes(found, file).items()
        }
        entry.__globals__[probes.GLOBAL] = _PROBES

    def begin_forward(self, origin: object, caller: Caller, paths: ModulePaths) -> Run:
        if self.stacks is None:
            module = caller.traced_graph()
            reason = getattr(module, "compile_subgraph_reason", None)
            # DDP cuts a graph into pieces, but leaves no calls between them.
            is_cut = "DDP" in getattr(reason, "reason", "")
            self.ends_at_graph_break = getattr(reason, "graph_break", False) and not is_cut
            self._find_origins(None if module is None else TracedGraph(module), None)
        calls = self.origins.calls
        expressions = [_SELF, *(calls.traced.modules if calls else ())]
        scopes = {"L": caller.variables(), "G": caller.frame.f_globals if caller.frame else {}}
        return self._begin(origin, paths.follow(expressions, scopes))

    def begin_backward(self, forward: Run) -> Run:
        if self.stacks is None:
            origins = forward.program.origins
            self._find_origins(origins.calls.traced if origins.calls else None, origins)
        return self._begin(forward.origin, forward.modules)

    def _begin(self, origin: object, modules: dict[str, FoundModule]) -> Run:
        run = Run(self, origin, modules)
        _PROBES.begin(run, self._probed)
        return run

    def end(self) -> None:
        _PROBES.end(self._probed)

    def _find_origins(self, traced: TracedGraph | None, forward: Origins | None) -> None:
        self.stacks = []  # If what follows raises, later runs are recorded without origins.
        # Old versions of torch keep no ATen graph, and a backend may hide Dynamo's graph.
        if self._graph_text and traced is not None:
            self.origins.infer(self._found, self._graph_text, traced, forward)
        else:
            self.origins.take_from_lines(self._found, self._line_map)
        frames = map(self.origins.frames_of, self._found.launches)
        self.stacks = [self.recorder.define_stack(each) for each in frames]
        self.modules = [self.origins.modules_of(each) for each in self._found.launches]


@dataclasses.dataclass
class Run:
    program: Program
    origin: object  # This tells the recorder which region the launches belong to.
    modules: dict[str, FoundModule]  # The keys are Dynamo's expressions.
    entered: dict[int, object] = dataclasses.field(default_factory=dict)

    def labels(self, number: int, is_output: bool) -> dict[str, str]:
        value = self.program.values[number]
        labels = {"buffer": value.buffer}
        origins = self.program.origins
        if (origin := origins.of_value.get(value)) is not None:
            labels |= self._place(origin, "")
        if is_output and value in origins.risks:
            labels["risky_operator"], origin = origins.risks[value]
            labels |= self._place(origin, "risky_")
        return labels

    def module_names(self, launch: int) -> tuple[str, ...]:
        found = map(self.modules.get, (_SELF, *self.program.modules[launch]))
        return tuple(each.name for each in found if each is not None and each.path)

    def _place(self, origin: Origin, prefix: str) -> dict[str, str]:
        found = map(self.modules.get, reversed((_SELF, *origin.modules)))
        module = next((each.path for each in found if each is not None), None)
        place = {"module": module, "source": origin.source}
        return {prefix + key: text for key, text in place.items() if text is not None}

    def finish(self) -> None:
        self.program.end()
        while self.entered:  # These launches raised, or the program did before it waited for them.
            self.program.recorder.exit_launch(self.entered.popitem()[1], None)


class _ThreadsRuns(threading.local):
    def __init__(self) -> None:
        self.runs: list[Run] = []


class _Probes:
    """Gives generated functions their probed code while any thread records them."""

    def __init__(self) -> None:
        self._thread = _ThreadsRuns()
        self._lock = threading.Lock()
        self._swapped: dict[FunctionType, tuple[CodeType, int]] = {}

    def begin(self, run: Run, codes: dict[FunctionType, CodeType]) -> None:
        with self._lock:
            for function, code in codes.items():
                original, users = self._swapped.get(function, (function.__code__, 0))
                self._swapped[function] = original, users + 1
                function.__code__ = code
        self._thread.runs.append(run)

    def end(self, codes: dict[FunctionType, CodeType]) -> None:
        self._thread.runs.pop()
        with self._lock:
            for function in codes:
                original, users = self._swapped.pop(function)
                if users > 1:
                    self._swapped[function] = original, users - 1
                else:
                    function.__code__ = original

    # The probed code calls these. A thread that isn't recording may be running that code too.
    def enter(self, number: int, inputs: Callable[[], Any]) -> None:
        for run in self._thread.runs[-1:]:
            program = run.program
            stack = program.stacks[number] if program.stacks else 0
            modules = run.module_names(number)
            run.entered[number] = program.recorder.enter_launch(
                program.names[number], run.origin, stack, program.is_backward, modules, inputs
            )

    def exit(self, number: int, outputs: Callable[[], Any]) -> None:
        for run in self._thread.runs[-1:]:
            run.program.recorder.exit_launch(run.entered.pop(number, None), outputs)

    def label(self, value: object, number: int, is_output: bool) -> Labelled:
        return Labelled(value, self._thread.runs[-1].labels(number, is_output))


_PROBES = _Probes()


def _entry_of(graph: Any) -> FunctionType:
    """Return the generated function `call`, if it runs as plain Python at every call."""
    entry = graph.current_callable or graph.compiled_artifact
    # Inductor may wrap the function, to align its inputs.
    while getattr(entry, "__qualname__", "").startswith("align_inputs"):
        entry = inspect.getclosurevars(entry).nonlocals["model"]
    # Old versions of torch reach the function through one that loads it if need be.
    if getattr(getattr(entry, "func", None), "__name__", None) == "_run_from_cache":
        entry = graph.compiled_artifact
    function = getattr(entry, "__func__", entry)
    partitions = getattr(getattr(entry, "__self__", None), "partitions", ())
    if (
        inspect.isfunction(function)
        and function.__code__.co_name == "call"
        and all(getattr(each, "__globals__", None) is function.__globals__ for each in partitions)
    ):
        return function
    raise UnsupportedProgramError(
        "Inductor's kernels are not recorded under CUDA graphs, which mode='reduce-overhead' and "
        "'max-autotune' turn on, or under the option cpp_wrapper."
    )
