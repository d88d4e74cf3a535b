"""Extracts the API calls from a dump."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tensortap._errors import UsageError
from tensortap._tools import files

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


def find_dump(path: Path) -> Path:
    if not path.exists():
        raise UsageError(f"{path} doesn't exist. Give a dump.json, or a folder that holds one.")
    if not path.is_dir():
        return path
    found = [each for depth in ("", "*/", "*/*/") for each in path.glob(f"{depth}dump.json")]
    if len(found) != 1:
        example = min(found, default="DUMP/step0/rank0/dump.json")
        raise UsageError(f"{path} holds {len(found)} dumps. Name one, such as {example}.")
    return found[0]


def files_of(dump: Path) -> list[Path]:
    """Return a dump.json, and the tensor files that a replay of it may read."""
    return [dump, *dump.parent.glob("dump_tensor_data/*")]


def read_calls(path: Path) -> list[DumpedCall]:
    dump = files.read_object(path)
    records = dump.get("data")
    if not isinstance(records, dict):
        raise UsageError(f'{path} has no "data". Give a dump.json of level L1 or mix.')
    framework = "mindspore" if dump.get("framework") == "mindspore" else "pytorch"
    calls = []
    for key, record in records.items():
        match = _FORWARD_API.fullmatch(key)
        if match and isinstance(record, dict) and not record.get("is_recompute"):
            name = f"{match[1]}.{match[2]}"
            backward = records.get(f"{name}.backward")
            backward = backward if isinstance(backward, dict) else None
            folder = path.parent / "dump_tensor_data"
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
