"""Finds the autograd nodes that one call made. F.linear alone may make four."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def nodes_among(numbers: range, last_nodes: list[Any]) -> list[Any]:
    """Return the nodes with these sequence numbers that can be reached from `last_nodes`."""
    found: dict[int, Any] = {}
    pending = list(last_nodes)
    while pending:
        node = pending.pop()
        if node is not None and (number := node._sequence_nr()) in numbers and number not in found:
            found[number] = node
            pending += [child for child, _ in node.next_functions]
    return list(found.values())


def tensors_in(value: object, tensor_type: type) -> Iterator[Any]:
    if isinstance(value, tensor_type):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item, tensor_type)
