"""Reads a dump's tensor files as data. A .pt file's pickle is scanned, and never run."""

from __future__ import annotations

import pickletools
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from tensortap._tools.accuracy.values import STORAGE, Numbers, SkipError

_MAX_PICKLE_BYTES = 1 << 16
_INTEGERS = ("BININT", "BININT1", "BININT2", "LONG1")


def read(folder: Path, name: object, dtype: str, shape: tuple[int, ...]) -> Numbers:
    if not isinstance(name, str) or not re.fullmatch(r"[^/\0]+\.(pt|npy)", name):
        raise SkipError(f"{name!r} is not the name of a tensor file.")
    path = folder / name
    values: Any
    try:
        if not path.is_file():
            raise ValueError("it is missing")
        if name.endswith(".npy"):
            values = np.lib.format.open_memmap(path, "r")  # type: ignore[no-untyped-call,unused-ignore]
        else:
            values = _read_archive(path, dtype, shape)
        if [size for size in values.shape if size != 1] != [size for size in shape if size != 1]:
            raise ValueError("its shape is not the record's")
        return np.array(values, STORAGE[dtype], order="C").reshape(shape)
    except Exception as error:  # The readers raise many kinds of error on damaged files.
        raise SkipError(f"{name} can't be read: {error}.") from None


def _read_archive(path: Path, dtype: str, shape: tuple[int, ...]) -> Numbers:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        pickles = [name for name in names if name.endswith("/data.pkl")]
        storages = [name for name in names if re.search(r"/data/[^/]+$", name)]
        if len(pickles) != 1 or len(storages) != 1:
            raise ValueError("it is not one tensor")
        if archive.getinfo(storages[0]).file_size > path.stat().st_size:
            raise ValueError("it is compressed")
        with archive.open(pickles[0]) as pickle:
            operations = pickletools.genops(pickle.read(_MAX_PICKLE_BYTES))
            numbers = [argument for code, argument, _ in operations if code.name in _INTEGERS]
        storage = np.frombuffer(
            archive.read(storages[0]), "uint16" if dtype == "bfloat16" else dtype
        )
    # The pickle's integers are the storage's length, the offset, the sizes and the strides.
    rank = len(shape)
    if len(numbers) < 2 + 2 * rank or tuple(numbers[2 : 2 + rank]) != shape:
        raise ValueError("its shape is not the record's")
    offset, *strides = (int(str(each)) for each in (numbers[1], *numbers[2 + rank : 2 + 2 * rank]))
    if 0 in shape:
        return np.zeros(shape)
    # This form of the constructor checks the bounds.
    values: Numbers = np.ndarray(
        shape,
        storage.dtype,
        storage,
        offset * storage.itemsize,
        [s * storage.itemsize for s in strides],
    )
    return (
        np.array(values.astype(np.uint32) << 16, np.uint32).view(np.float32)
        if dtype == "bfloat16"
        else values
    )
