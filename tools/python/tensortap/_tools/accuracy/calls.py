"""Extracts the API calls from a dump."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tensortap._tools import dumps

_FORWARD_API = re.compile(r"(?!Module\.|Cell\.)(.+)\.(\d+)\.forward")
_IGNORED_IN_REPEATS = ("Max", "Min", "Mean", "Norm", "md5", "data_name", "tensortap")


class DumpedCall(NamedTuple):
    name: str  # An example is "Functional.linear.0".
    api: str  # An example is "Functional.linear".
    framework: str
    forward: dict[str, Any]
    backward: dict[str, Any] | None
    tensors: Path  # This folder holds the dump's tensor files.

    @property
    def bare_name(self) -> str:
        return self.api.partition(".")[2]

    @property
    def recorded_outputs(self) -> list[dict[str, Any]]:
        """Return the descriptions of the tensors that the call returned."""
        described = self.forward.get("output")
        listed = described if isinstance(described, list) else []
        return [each for each in listed if isinstance(each, dict) and "shape" in each]


def read_calls(path: Path) -> list[DumpedCall]:
    framework, records, folder = dumps.read(path)
    calls = []
    for key, record in records.items():
        match = _FORWARD_API.fullmatch(key)
        if match and isinstance(record, dict) and not record.get("is_recompute"):
            name = f"{match[1]}.{match[2]}"
            backward = records.get(f"{name}.backward")
            backward = backward if isinstance(backward, dict) else None
            calls.append(DumpedCall(name, match[1], framework, record, backward, folder))
    return calls


def without_repeats(calls: Iterable[DumpedCall]) -> Iterator[DumpedCall]:
    """Drop each call that differs from an earlier one only in its tensors' values."""
    seen = set()
    for call in calls:
        arguments = [call.forward.get("input_args"), call.forward.get("input_kwargs")]
        key = call.api, json.dumps(_outline(arguments, depth=0))
        if key not in seen:
            seen.add(key)
            yield call


def _outline(value: Any, depth: int) -> Any:
    if depth > 100:
        return None
    if isinstance(value, dict):
        kept = (key for key in value if not key.startswith(_IGNORED_IN_REPEATS))
        return {key: _outline(value[key], depth + 1) for key in kept}
    return [_outline(item, depth + 1) for item in value] if isinstance(value, list) else value
