"""Works out which node of the ATen graph each of a program's values is.

The cache doesn't say. But the program's inputs, results and library calls have obvious nodes, and a
value that only passes between two kernels is the node that can be computed from its sources.
"""

from __future__ import annotations

import collections
import heapq
import re

from tensortap.pytorch.compiled.aten_graph import AtenGraph, Node
from tensortap.pytorch.compiled.buffers import Value
from tensortap.pytorch.compiled.launches import Launch, LaunchFinder

_REDUCTIONS = re.compile(
    r"sum|mean|var(_mean)?|a?(max|min)|arg(max|min)|any|prod|prepare_softmax.*"
)


def find_nodes(found: LaunchFinder, graph: AtenGraph) -> dict[Value, Node]:
    return _Matcher(found, graph).nodes


class _Matcher:
    def __init__(self, found: LaunchFinder, graph: AtenGraph) -> None:
        values = found.buffers.values
        self.nodes = {
            value: graph.nodes[value.buffer]
            for value in values
            if value.is_input and value.buffer in graph.nodes
        }
        self._library_calls: set[Node] = set()
        self._match_library_calls(found.launches, graph)
        if len(found.results) == len(graph.results):
            for result, node in zip(found.results, graph.results, strict=True):
                self._anchor(result, node)

        self._taken = set(self.nodes.values())
        self._constants: set[Node] = set()
        for node in graph.nodes.values():
            if node.operator != "placeholder" and self._constants.issuperset(node.arguments):
                self._constants.add(node)
        for value in values:
            if value not in self.nodes and not value.is_input and (best := self._computed(value)):
                self.nodes[value] = best
                self._taken.add(best)
        # The graph has no node for a partial sum, or for a copy in another layout.
        for value in reversed(values):
            for source in value.sources if value in self.nodes else ():
                if not source.is_input:
                    self.nodes.setdefault(source, self.nodes[value])

    def _match_library_calls(self, launches: list[Launch], graph: AtenGraph) -> None:
        unmatched = collections.defaultdict(list)
        for node in graph.nodes.values():
            unmatched[_family(node.operator)].append(node)
        calls = [each for each in launches if each.is_library_call and each.outputs]
        # Inductor numbers buffers in the graph's order, and only then reorders the launches.
        calls.sort(key=lambda each: int("0" + re.sub(r"\D", "", each.outputs[0].value.buffer)))
        for launch in calls:
            candidates = unmatched[_family(launch.name.rpartition(".")[2])]
            if (
                call := next((each for each in candidates if self._fits(launch, each)), None)
            ) is None:
                continue
            candidates.remove(call)
            self._library_calls.add(call)
            items = {each.item: each for each in call.users if each.item is not None}
            for output in launch.outputs:
                item = output.value.item
                self.nodes[output.value] = call if item is None else items.get(item, call)
            for slot, argument in zip(launch.inputs, call.arguments, strict=False):
                self._anchor(slot.value, argument)

    def _fits(self, launch: Launch, call: Node) -> bool:
        given = {self.nodes.get(each.value) for each in launch.inputs if each.value.is_input}
        bases = {each.base for each in call.arguments}
        return _same_count(launch.outputs[0].value, call) and given - {None} <= bases

    def _anchor(self, value: Value | None, node: Node | None) -> None:
        if value is not None and node is not None and not value.is_input:
            self.nodes.setdefault(value, node if node.base.operator == "placeholder" else node.base)

    def _computed(self, value: Value) -> Node | None:
        """Return the node that uses the most of the value's sources, and that must be stored."""
        sources = self._source_nodes(value)
        uses = self._computable_from(sources) if sources else {c: set() for c in self._constants}

        def rank(node: Node) -> tuple[object, ...]:
            is_needed = any(
                user not in uses or _REDUCTIONS.fullmatch(user.operator) for user in node.users
            )
            maker = node.arguments[0] if node.operator == "getitem" else node
            is_stored = is_needed or len(node.users) > 1 or _REDUCTIONS.fullmatch(maker.operator)
            return len(uses[node]), node.dtype == value.dtype, bool(is_stored), -node.index

        free = (node for node in uses if node not in self._taken and not node.is_view)
        fitting = (node for node in free if node.dtype is not None and _same_count(value, node))
        return max(fitting, key=rank, default=None)

    def _source_nodes(self, value: Value) -> set[Node]:
        nodes, pending, seen = set(), list(value.sources), set()
        while pending:
            source = pending.pop()
            if source in self.nodes:
                nodes.add(self.nodes[source])
            elif source not in seen:
                seen.add(source)
                pending += source.sources
        return nodes

    def _computable_from(self, sources: set[Node]) -> dict[Node, set[Node]]:
        """Map each node that one kernel could compute from `sources` to those that it uses."""
        uses = {source: {source} for source in sources}
        pending = [(user.index, user) for user in {u for each in sources for u in each.users}]
        queued = {user for _, user in pending}
        heapq.heapify(pending)
        while pending:
            _, node = heapq.heappop(pending)
            is_ready = all(each in uses or each in self._constants for each in node.arguments)
            if node in uses or node in self._library_calls or not is_ready:
                continue
            uses[node] = set().union(*(uses.get(each, ()) for each in node.arguments))
            for user in set(node.users) - queued:
                queued.add(user)
                heapq.heappush(pending, (user.index, user))
        return uses


def _family(operator: str) -> str:
    return operator.removeprefix("bias_").rstrip("_")


def _same_count(value: Value, node: Node) -> bool:
    return value.count is None or node.count is None or value.count == node.count
