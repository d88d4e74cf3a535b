"""Finds the autograd nodes that one call made. F.linear alone may make four."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch


def nodes_made_since(first_sequence_number: int, result: object) -> set[Any]:
    pending: list[Any] = [tensor.grad_fn for tensor in _tensors_in(result)]
    # Only now, since asking a view for its node may make one.
    made = range(first_sequence_number, torch._C._autograd._get_sequence_nr())
    nodes = set()
    while pending:
        node = pending.pop()
        if node is not None and node not in nodes and node._sequence_nr() in made:
            nodes.add(node)
            pending += [child for child, _ in node.next_functions]
    return nodes


def _tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item)
