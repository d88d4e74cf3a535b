"""Works out which of the user's traced calls each node of an ATen graph came from.

The graph's text gives only a node's innermost line of source, which every layer shares. But the
parameters are known, and a node's call is the same as its neighbour's or next to it. So each node
gets a set of possible calls, which its arguments and then its users narrow down.
"""

from __future__ import annotations

import re

from tensortap.pytorch.compiled.aten_graph import AtenGraph, Node
from tensortap.pytorch.compiled.traced_graph import TracedGraph

_PRODUCT = re.compile(r"(b?add)?b?mm|convolution(_backward)?")
# Any call may give these nodes: to cast or copy a value, or to add a bias or sum up gradients.
_COPIES = ("convert_element_type", "clone")
_COMMON = re.compile("|".join(_COPIES) + r"|copy|getitem|add|sum|cat|full|\w+_scatter")
# Inductor's passes may remove the nodes of a few calls in a row.
_MAX_DISTANCE = 6
_MAX_VOTERS = 16


class NodeCalls:
    def __init__(self, graph: AtenGraph, traced: TracedGraph, forward: NodeCalls | None) -> None:
        """Give `forward` if `graph` is a backward graph."""
        self.traced = traced
        self._graph = graph
        self._calls: dict[str, int] = {}
        self._gradients: set[Node] = set()
        if forward is None:
            self._place_inputs()
        else:
            self._place_saved_values(forward)
        operations = [each for each in graph.nodes.values() if each.operator != "placeholder"]
        for node in operations:
            if not self._gradients.isdisjoint(node.arguments):
                self._gradients.add(node)
            self._calls[node.name] = self._fitting(node)
        if forward is not None:
            self._place_input_gradients(forward)
        for node in operations:
            if self._sums_gradients(node):
                # Autograd adds a gradient as soon as it has been computed.
                last = max(node.arguments, key=lambda each: each.index)
                self._calls[node.name] = self._calls.get(last.name, 0)
            else:
                self._narrow(node, [(each, each not in self._gradients) for each in node.arguments])
        for node in reversed(operations):
            self._narrow(node, [(each, node in self._gradients) for each in node.users])

    def of(self, node: Node) -> int:
        calls = self._calls.get(node.name, 0)
        return calls & self.traced.by_name.get(node.operator, 0) or calls

    def _place_inputs(self) -> None:
        # AOTAutograd may split or merge inputs, and then their positions say nothing.
        if len(self._graph.placeholders) == len(self.traced.placeholders):
            names = (each.name for each in self._graph.placeholders)
            self._calls |= zip(names, self.traced.placeholders, strict=True)

    def _place_saved_values(self, forward: NodeCalls) -> None:
        for node in self._graph.placeholders:
            if node.name.startswith("tangents"):
                self._gradients.add(node)
                self._calls[node.name] = self.traced.neighbours(self.traced.output, False)
            elif (saved := forward._graph.nodes.get(node.name)) is not None:
                self._calls[node.name] = forward.of(saved)

    def _place_input_gradients(self, forward: NodeCalls) -> None:
        if len(self._graph.results) == len(forward._graph.placeholders):
            for gradient, value in zip(
                self._graph.results, forward._graph.placeholders, strict=True
            ):
                node = gradient
                while node is not None and (node.is_view or node.operator in _COPIES):
                    node = node.arguments[0]
                if node is not None and node.operator != "placeholder":
                    self._narrow_to(node, [(forward.of(value), True)])

    def _sums_gradients(self, node: Node) -> bool:
        are_gradients = [each in self._gradients for each in node.arguments]
        return node.operator == "add" and are_gradients == [True, True]

    def _fitting(self, node: Node) -> int:
        traced = self.traced
        calls = traced.by_code.get(node.code or "") if node.code else None
        calls = calls or traced.everything
        if _PRODUCT.fullmatch(node.operator):
            return calls & traced.products or calls & ~traced.moves or calls
        if node.is_view or _COMMON.fullmatch(node.operator):
            return calls
        return calls & ~(traced.products | traced.moves | traced.by_name["add"]) or calls

    def _narrow(self, node: Node, neighbours: list[tuple[Node, bool]]) -> None:
        self._narrow_to(node, [(self._calls.get(each.name, 0), way) for each, way in neighbours])

    def _narrow_to(self, node: Node, starts: list[tuple[int, bool]]) -> None:
        """Keep the node's calls that are nearest to each start, downstream or else upstream."""
        calls = self._calls.get(node.name, 0)
        nearest = []
        for start, is_downstream in starts:
            reached = start
            for distance in range(_MAX_DISTANCE):
                reached = self.traced.neighbours(reached, is_downstream)
                if reached & calls:
                    nearest.append((reached & calls, distance, is_downstream))
                    break

        # Neighbours can disagree, for example if Inductor has let all layers share one's mask.
        def doubt(choice: tuple[int, int, bool]) -> tuple[int, ...]:
            reached, distance, is_downstream = choice
            votes = sum(bool(reached & other) for other, _, _ in nearest[:_MAX_VOTERS])
            return -votes, distance, reached.bit_count(), not is_downstream

        for reached, _, _ in sorted(nearest, key=doubt):
            calls = calls & reached or calls
        self._calls[node.name] = calls
