"""A module call that ran inside a compiled graph, as hooks/native/calls/graph_calls.h takes it."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple


class HostTensor(NamedTuple):
    type_name: str
    dtype_name: str
    element_type: int  # An ElementType, or 0 for null statistics.
    array: object  # A row-major buffer.


@dataclasses.dataclass(frozen=True)
class GraphCall:
    """Values are lists and dicts, down to HostTensors and plain constants."""

    name: str
    index: int
    parent_name: str | None
    parent_index: int
    inputs: list[object]
    keywords: dict[str, object]
    outputs: list[object]
    is_backward: bool = False
    is_repeat: bool = False
    frame: tuple[bytes, int, str, str] | None = None  # File, line, function and source line.
