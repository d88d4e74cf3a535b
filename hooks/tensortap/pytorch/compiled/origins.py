"""Says where in the user's program each value and each launch of a generated program comes from."""

from __future__ import annotations

import bisect
from collections.abc import Sequence

from tensortap.pytorch.compiled.aten_graph import AtenGraph, Node
from tensortap.pytorch.compiled.buffer_nodes import find_nodes
from tensortap.pytorch.compiled.buffers import Value
from tensortap.pytorch.compiled.launches import Launch, LaunchFinder
from tensortap.pytorch.compiled.node_calls import NodeCalls
from tensortap.pytorch.compiled.traced_graph import (
    RISKY,
    Frame,
    Origin,
    TracedGraph,
    frames_in,
    union,
)


class Origins:
    def __init__(self) -> None:
        self.calls: NodeCalls | None = None
        self.of_value: dict[Value, Origin] = {}
        # A value is computed through this risky operator, whose own result is in no buffer.
        self.risks: dict[Value, tuple[str, Origin]] = {}
        # These traced calls may lie on the way from other buffers to a value.
        self._work: dict[Value, int] = {}

    def infer(
        self, found: LaunchFinder, graph_text: str, traced: TracedGraph, forward: Origins | None
    ) -> None:
        graph = AtenGraph(graph_text)
        nodes = find_nodes(found, graph)
        stored: set[Node] = set()
        self.calls = calls = NodeCalls(graph, traced, forward.calls if forward else None)
        for value in filter(nodes.__contains__, found.buffers.values):
            node = nodes[value]
            stored.add(node)
            if (origin := traced.common_origin(calls.of(node))) is not None:
                self.of_value[value] = origin
            steps = _steps_to(node, stored)
            self._work[value] = union(map(calls.of, steps))
            for step in steps:
                origin = traced.common_origin(calls.of(step) & traced.risky)
                if origin is not None and RISKY.fullmatch(step.operator):
                    # The buffer's own operator needs no second label.
                    if step is not node:
                        self.risks[value] = step.operator, origin
                    break

    def take_from_lines(self, found: LaunchFinder, line_map: Sequence[tuple[int, str]]) -> None:
        """Give each output the stack that Inductor noted for its launch's line of the program."""
        for launch in found.launches:
            if place := bisect.bisect(line_map, launch.statement.lineno, key=lambda each: each[0]):
                origin = Origin((), frames_in(line_map[place - 1][1]))
                self.of_value |= {each.value: origin for each in launch.outputs}

    def modules_of(self, launch: Launch) -> list[str]:
        """Return the expressions for the modules whose work the launch may do, stored or not."""
        work = union(self._work.get(each.value, 0) for each in launch.outputs)
        modules = self.calls.traced.modules if self.calls else {}
        return [expression for expression, calls in modules.items() if calls & work]

    def frames_of(self, launch: Launch) -> tuple[Frame, ...]:
        """Return the stack of the launch's main result, which a kernel computes last."""
        outputs = launch.outputs if launch.is_library_call else launch.outputs[::-1]
        origins = (self.of_value.get(each.value) for each in outputs)
        return next((each.frames for each in origins if each is not None and each.frames), ())


def _steps_to(result: Node, stored: set[Node]) -> list[Node]:
    """Return the nodes that lead from other buffers to `result`, in the graph's order."""
    steps, pending = {result}, [result]
    while pending:
        new = set(pending.pop().arguments) - stored - steps
        steps |= new
        pending += new
    return sorted(steps, key=lambda each: each.index)
