"""Defines SingleComparator, which compares the tensors that SingleSave wrote in two runs."""

from __future__ import annotations

import dataclasses
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from tensortap._errors import UsageError
from tensortap._tools import files, permissions

_PATH = re.compile(r"([^/]+)/step(\d+)/rank(\d+)/(?:micro_step(\d+)/)?\1(?:\.([^/]+))?\.npy")
_Folder = str | os.PathLike[str]


class _Place(NamedTuple):
    step: int
    rank: int
    micro_step: int
    id: int | str  # This is the tensor's index or key in a saved list or dict.

    def order(self) -> tuple[object, ...]:
        return *self[:-1], isinstance(self.id, str), self.id


@dataclasses.dataclass
class CompareResult:
    same_percentage: float
    first_mismatch_index: int | None
    max_abs_error: float
    max_relative_error: float
    percentage_within_thousandth: float
    percentage_within_hundredth: float


_MEASURES = [field.name for field in dataclasses.fields(CompareResult)]


class SingleComparator:
    @classmethod
    def compare(
        cls,
        dir1: _Folder,
        dir2: _Folder,
        output_path: _Folder = "./msprobe_compare_output",
        num_processes: int = 8,
    ) -> None:
        """Write `<key>.xlsx` for each saved key, with a row for each tensor in either folder.

        `num_processes` is msprobe's, and has no effect.
        """
        first, second, output = _find_arrays(dir1), _find_arrays(dir2), Path(output_path)
        with permissions.narrowed([Path(dir1), Path(dir2)], output):
            permissions.made_folder(output)
            for key in first.keys() | second.keys():
                ones, others = first.get(key, {}), second.get(key, {})
                rows = [
                    [*place, *cls._compare_files(ones.get(place), others.get(place))]
                    for place in sorted(ones.keys() | others.keys(), key=_Place.order)
                ]
                header = [*_Place._fields, "shape1", "shape2", *_MEASURES, "note"]
                files.write_workbook(output / f"{key}.xlsx", [header, *rows])

    @staticmethod
    def compare_arrays(array1: Any, array2: Any) -> CompareResult:
        """Compare the elements that both arrays have, counted from the start of each axis.

        Arrays with different numbers of axes are flattened first. A NaN equals a NaN.
        """
        np = files.require("numpy")
        if array1.ndim != array2.ndim:
            array1, array2 = array1.ravel(), array2.ravel()
        shared = tuple(map(slice, map(min, array1.shape, array2.shape)))
        one, other = (np.ravel(each[shared]).astype(np.float64) for each in (array1, array2))
        if one.size == 0:
            raise ValueError("the tensors have no element in common")
        same = (one == other) | (np.isnan(one) & np.isnan(other))
        with np.errstate(all="ignore"):
            error = np.where(same, 0, abs(one - other))
            relative = np.where(same, 0, error / np.maximum(abs(one), abs(other)))
        return CompareResult(
            same_percentage=float(100 * same.mean()),
            first_mismatch_index=None if same.all() else int(same.argmin()),
            max_abs_error=float(error.max()),
            max_relative_error=float(relative.max()),
            percentage_within_thousandth=float(100 * (relative <= 1e-3).mean()),
            percentage_within_hundredth=float(100 * (relative <= 1e-2).mean()),
        )

    @classmethod
    def _compare_files(cls, one: Path | None, other: Path | None) -> list[object]:
        blanks = [None] * (len(("shape1", "shape2")) + len(_MEASURES))
        if one is None or other is None:
            return [*blanks, f"Only {'dir2' if one is None else 'dir1'} has this tensor."]
        try:
            arrays = [files.require("numpy").lib.format.open_memmap(p, "r") for p in (one, other)]
            result = cls.compare_arrays(*arrays)
        except (OSError, TypeError, ValueError) as error:
            return [*blanks, f"These were not compared: {error}."]
        shapes = [str(list(array.shape)) for array in arrays]
        note = "" if shapes[0] == shapes[1] else "Only the elements that both have were compared."
        return [*shapes, *dataclasses.astuple(result), note]


def _find_arrays(folder: _Folder) -> dict[str, dict[_Place, Path]]:
    data = Path(folder, "data")
    found: dict[str, dict[_Place, Path]] = {}
    for path in data.rglob("*.npy"):
        if match := _PATH.fullmatch(path.relative_to(data).as_posix()):
            key, step, rank, micro_step, part = match.groups("0")
            index = int(part) if part.isdecimal() and part == str(int(part)) else part
            found.setdefault(key, {})[_Place(int(step), int(rank), int(micro_step), index)] = path
    if not found:
        raise UsageError(f"{data} has no saved tensor. Give the dump_path of a SingleSave.")
    return found
