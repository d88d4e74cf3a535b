"""Defines SingleSave, which writes tensors that the script hands over, with no daemon."""

from __future__ import annotations

import collections
import functools
import json
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

from tensortap import _native
from tensortap._control.debugger import controlling, debugger_exists
from tensortap._core.saved_files import SavedFiles
from tensortap._errors import UsageError, warn

# float32 would round the values of these types.
_WIDE_TYPES = ("float64", "int32", "int64")


class SingleSave:
    """Saves named tensors under `dump_path/data`, for SingleComparator.

    A process has only one, so making another returns the first. A value that can't be saved gives a
    warning, and never an exception.
    """

    _instance: ClassVar[SingleSave | None] = None
    _saver: _Saver

    def __new__(cls, dump_path: str | os.PathLike[str], fmk: str = "pytorch") -> Any:
        if SingleSave._instance is None:
            if fmk not in {"pytorch", "mindspore"}:
                raise UsageError(f'fmk is {fmk!r}. Pass "pytorch" or "mindspore".')
            instance = super().__new__(cls)
            instance._saver = _Saver(dump_path, fmk)
            SingleSave._instance = instance
        return SingleSave._instance

    @classmethod
    def save(cls, data: Mapping[str, object]) -> None:
        """Save each value under its key. A key's calls in one step are numbered as micro-steps."""
        saver = cls._get_saver()
        for key, value in _items_of(data):
            saver.save(key, value, saver.counts[key])
            saver.counts[key] += 1

    @classmethod
    def save_ex(cls, data: Mapping[str, object], micro_batch: int | None = None) -> None:
        """Act like save(), but with the given micro-step, or with none."""
        for key, value in _items_of(data):
            cls._get_saver().save(key, value, micro_batch)

    @classmethod
    def save_config(cls, data: object) -> None:
        """Write `data` to configurations.json."""
        saver = cls._get_saver()
        saver.attempt("the config", lambda: saver.write_json(Path("configurations.json"), data))

    @classmethod
    def step(cls) -> None:
        """Go on to the next step."""
        cls._get_saver().end_step()

    @staticmethod
    def _get_saver() -> _Saver:
        if SingleSave._instance is None:
            raise UsageError("No SingleSave has been made yet. Call SingleSave(dump_path) first.")
        return SingleSave._instance._saver


class _Saver:
    def __init__(self, dump_path: str | os.PathLike[str], framework: str) -> None:
        self.counts: collections.Counter[str] = collections.Counter()
        self._framework = framework
        self._files = SavedFiles()
        self._step = 0
        self._warn_once = functools.cache(warn)
        try:
            self._root = Path(dump_path).expanduser().absolute()
            self._root.mkdir(mode=0o750, parents=True, exist_ok=True)
        except (OSError, TypeError, ValueError) as error:
            raise UsageError(
                f"dump_path is {dump_path!r}, which can't be made: {error}. Give a folder that you "
                "can write to."
            ) from None

    def end_step(self) -> None:
        self._step += 1
        self.counts.clear()
        self._files.end_step()

    def save(self, key: str, value: object, micro_step: int | None) -> None:
        name = _file_name(key)
        folder = Path("data", name, f"step{self._step}", f"rank{self._rank()}")
        if micro_step is not None:
            folder /= _file_name(f"micro_step{micro_step}")

        def write() -> None:
            described = self._write_value(folder, name, value)
            self.write_json(folder / f"{name}.json", {"data": described})

        self.attempt(repr(key), write)

    def attempt(self, subject: str, write: Callable[[], None]) -> None:
        def write_or_warn() -> None:
            try:
                write()
            except (OSError, TypeError, ValueError) as error:
                self._warn_once(f"SingleSave did not save all of {subject}: {error}.")

        if debugger_exists(self._framework):
            with controlling(self._framework) as controller:
                controller.call_unrecorded(write_or_warn)
        else:
            write_or_warn()

    def write_json(self, path: Path, data: object) -> None:
        text = json.dumps(data, indent=4, default=str).encode()
        with self._files.create(self._root / path, len(text)) as file:
            file.write(text)

    def _write_value(self, folder: Path, name: str, value: object) -> object:
        def write_part(key: object, part: object) -> object:
            return self._write_value(folder, f"{name}.{_file_name(str(key))}", part)

        if isinstance(value, Mapping):
            return {str(key): write_part(key, part) for key, part in value.items()}
        if isinstance(value, (list, tuple)):
            return [write_part(index, part) for index, part in enumerate(value)]
        return self._write_array(folder / f"{name}.npy", self._array_of(value))

    def _write_array(self, path: Path, array: Any) -> dict[str, object]:
        import numpy as np  # torch runs without NumPy, so this module must load without it.

        with self._files.create(self._root / path, array.nbytes) as file:
            np.save(file, array)
        wide = array.astype(np.float64).ravel()
        measures = {"max": np.max, "min": np.min, "mean": np.mean, "norm": np.linalg.norm}
        with np.errstate(all="ignore"):
            numbers = {key: float(f(wide)) if wide.size else None for key, f in measures.items()}  # type: ignore[operator]
        return {**numbers, "shape": list(array.shape)}

    def _array_of(self, value: Any) -> Any:
        is_torch = self._framework == "pytorch"
        package = sys.modules.get("torch" if is_torch else "mindspore")
        if package is None or not isinstance(value, package.Tensor):
            raise TypeError(
                f"it holds the type {type(value).__name__}. Pass tensors, alone or in lists, "
                "tuples and dicts"
            )
        is_wide = str(value.dtype).lower().endswith(_WIDE_TYPES)
        dtype = package.float64 if is_wide else package.float32
        if not is_torch:
            return value.asnumpy().astype("float64") if is_wide else value.astype(dtype).asnumpy()
        local = getattr(value, "_local_tensor", value)  # A DTensor gives this rank's shard.
        if local.is_meta or local.is_nested or local.is_complex():
            raise TypeError("it holds a meta, nested or complex tensor")
        return local.detach().cpu().to(dtype).numpy(force=True)

    def _rank(self) -> int:
        """Look the rank up each time, since RL workers make their saver before their group."""
        group = sys.modules.get("torch.distributed")
        if group is not None and group.is_available() and group.is_initialized():
            return int(group.get_rank())
        communication = sys.modules.get("mindspore.communication")
        if communication is not None and communication.GlobalComm.INITED:
            return int(communication.get_rank())
        return max(_native.launchers_rank(), 0)


def _items_of(data: object) -> list[tuple[str, object]]:
    if isinstance(data, Mapping) and all(isinstance(key, str) for key in data):
        return list(data.items())
    warn("SingleSave skipped a call. Pass it a dict whose keys are strings.")
    return []


def _file_name(key: str) -> str:
    """Keep a key from leading out of its folder."""
    name = key.replace("/", "_").replace("\0", "_")
    return name if name.strip(".") else f"_{name}"
