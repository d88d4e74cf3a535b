"""Describes a module call inside a compiled graph, for hooks/native/calls/graph_calls.h."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple


class HostTensor(NamedTuple):
    type_name: str
    dtype_name: str
    element_type: int  # This is an ElementType, or 0 for null statistics.
    array: object  # The buffer is in row-major order.


@dataclasses.dataclass(frozen=True)
class GraphCall:
    """A call whose values are nested lists and dicts of HostTensors and plain constants."""

    name: str
    index: int
    parent_name: str | None
    parent_index: int
    inputs: list[object]
    keywords: dict[str, object]
    outputs: list[object]
    is_backward: bool = False
    is_repeat: bool = False
    # The frame's fields are the file, the line number, the function and the source line.
    frame: tuple[bytes, int, str, str] | None = None
