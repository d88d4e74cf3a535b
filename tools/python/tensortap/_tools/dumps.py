"""Finds and reads a dump.json, together with the manifest that says what the dump lacks.

Every Python tool reads dumps through this module. msprobe's dumps have no manifest.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from tensortap._errors import UsageError, warn
from tensortap._tools import files

MANIFEST = "manifest.json"
_TENSOR_FOLDER = "dump_tensor_data"
_FORMAT_VERSIONS = (1, 2)


class Dump(NamedTuple):
    framework: str
    records: dict[str, Any]
    tensor_folder: Path


def find(path: Path) -> Path:
    """Return `path` if it is a file, or else the only dump.json in that folder."""
    if not path.exists():
        raise UsageError(f"{path} doesn't exist. Give a dump.json, or a folder that holds one.")
    if not path.is_dir():
        return path
    found = [each for depth in ("", "*/", "*/*/") for each in path.glob(f"{depth}dump.json")]
    if len(found) != 1:
        example = min(found, default="DUMP/step0/rank0/dump.json")
        raise UsageError(f"{path} holds {len(found)} dumps. Name one, such as {example}.")
    return found[0]


def files_of(path: Path) -> list[Path]:
    """Return a dump.json and the tensor files that belong to it."""
    return [path, *path.parent.glob(f"{_TENSOR_FOLDER}/*")]


def read(path: Path) -> Dump:
    """Read a dump.json, and warn if its manifest says that it is incomplete."""
    if (manifest := path.with_name(MANIFEST)).exists():
        _check_manifest(manifest)
    document = files.read_object(path)
    records = document.get("data")
    if not isinstance(records, dict):
        raise UsageError(f'{path} has no "data". Give a dump.json of level L1 or mix.')
    framework = "mindspore" if document.get("framework") == "mindspore" else "pytorch"
    return Dump(framework, records, path.with_name(_TENSOR_FOLDER))


def _check_manifest(path: Path) -> None:
    manifest = files.read_object(path)
    if (version := manifest.get("format_version")) not in _FORMAT_VERSIONS:
        raise UsageError(
            f"{path} has format_version {version!r}, but this tensortap reads only versions "
            "1 and 2. Use the version of tensortap that wrote the dump."
        )
    if manifest.get("complete") is True:
        return
    warn(f"the dump in {path.parent} is incomplete, so only the calls that it has are checked.")
    missing = manifest.get("missing")
    for entry in missing if isinstance(missing, list) else ():
        if isinstance(entry, dict):
            warn(files.printable(f"  {entry.get('reason')}: {entry.get('detail')}"))
