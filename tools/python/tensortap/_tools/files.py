"""Reads users' files, writes tables, and imports optional packages for the tools."""

from __future__ import annotations

import contextlib
import csv
import importlib
import io
import json
import math
import re
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tensortap._core.connection import PROGRAMS
from tensortap._errors import UsageError
from tensortap._tools import permissions

MAX_FILE_BYTES = 2 << 30
_SAVE_AS_CSV = "Save the file as UTF-8, with commas between the columns."
_FORMULA = re.compile(r"\s*[=+\-@]")


def require(module: str, package: str = "") -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f"This needs {package or module}, which can't be imported ({error}). Install it with "
            "pip, or set TENSORTAP_PYTHON to a Python that has it."
        ) from None


def read_object(path: Path) -> dict[str, Any]:
    data = _read_bytes(path)
    try:
        document = json.loads(data)
    except UnicodeDecodeError:
        raise _not_utf8(path) from None
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} is not valid JSON: {error}. Check that the whole file was copied."
        ) from None
    if not isinstance(document, dict):
        raise UsageError(f"{path} does not hold a JSON object. Check that it is the right file.")
    return document


def read_table(path: Path) -> list[dict[str, str]]:
    """Return the rows of a CSV file as dicts by heading, without any row that was cut short."""
    try:
        text = _read_bytes(path).decode("utf-8-sig")
        header, *rows = list(csv.reader(io.StringIO(text, ""))) or [[]]
    except UnicodeDecodeError:
        raise _not_utf8(path) from None
    except csv.Error as error:
        raise UsageError(f"{path} is not valid CSV: {error}. {_SAVE_AS_CSV}") from None
    if len(header) == 1:
        raise UsageError(f"{path} has only one column. {_SAVE_AS_CSV}")
    headings = [heading.strip() for heading in header]
    return [dict(zip(headings, row, strict=False)) for row in rows if len(row) >= len(header)]


def _read_bytes(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise UsageError(f"{path} is missing, or is not a regular file. Check the path.")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{path} is larger than 2 GiB, which is the limit. Record less in it.")
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path} can't be read: {error.strerror}.") from None


def _not_utf8(path: Path) -> UsageError:
    return UsageError(f"{path} is not UTF-8 text. Save the file as UTF-8.")


def whole_number(value: object) -> int | None:
    """Return the integer in `value`, which may have been saved as 5.0 or "5", or else None."""
    with contextlib.suppress(ValueError, OverflowError):
        if isinstance(value, str):
            value = int(value) if value.strip().isdecimal() else float(value)
        if type(value) is int or (type(value) is float and value == int(value) <= 2**53):
            return int(value)
    return None


def csv_lines(rows: Iterable[Sequence[object]]) -> str:
    """Format rows as CSV. Text that a spreadsheet would run as a formula gains an apostrophe."""
    lines = io.StringIO()
    csv.writer(lines, lineterminator="\n").writerows([map(_cell, row) for row in rows])
    return lines.getvalue()


def write_table(path: Path, rows: Iterable[Sequence[object]]) -> None:
    permissions.restricted(path).write_text(csv_lines(rows), encoding="utf-8-sig", errors="replace")


def write_workbook(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Write an .xlsx file. NaN and the infinities become text, as a sheet has no such numbers."""

    def cell(value: object) -> object:
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value

    lines = "".join(json.dumps([cell(value) for value in row]) + "\n" for row in rows)
    command = [str(PROGRAMS / "tensortap"), "__workbook", str(path)]
    result = subprocess.run(command, input=lines, capture_output=True, text=True, check=False)
    if result.returncode:
        raise UsageError(result.stderr.strip().removeprefix("tensortap: "))


def numbered(folder: Path, prefix: str) -> dict[int, Path]:
    """Return the subfolders named <prefix><N>, in order of N."""
    matches = (re.fullmatch(rf"{prefix}(\d+)", path.name) for path in folder.glob(f"{prefix}*/"))
    return dict(sorted((int(match[1]), folder / match[0]) for match in matches if match))


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def file_name(text: str) -> str:
    return re.sub(r"[^\w.@-]|^\.", "_", text)[:200]


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    try:
        float(value)
    except ValueError:
        return "'" * bool(_FORMULA.match(value)) + printable(value)
    return value
