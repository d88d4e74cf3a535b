"""Rebuilds a record's values, from saved tensors or as random numbers that fit the statistics."""

from __future__ import annotations

import math
import zlib
from typing import Any

import numpy as np

from tensortap._tools import files
from tensortap._tools.accuracy import tensor_files
from tensortap._tools.accuracy.calls import DumpedCall
from tensortap._tools.accuracy.values import (
    FLOATS,
    Array,
    Constant,
    Device,
    Numbers,
    SkipError,
    dtype_named,
    mapped,
    rounded,
)

MAX_ELEMENTS = 1 << 31
_MAX_DEPTH = 50
_MEMORY_FORMATS = ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")
# These APIs accept only one negative label, `ignore_index`.
_IGNORE_NEGATIVE_LABELS = ("cross_entropy", "nll_loss")
_SCALARS = (bool, int, float, str, type(None))


class Inputs:
    def __init__(self, call: DumpedCall) -> None:
        self._call = call
        # The seed depends only on the call's name, so results don't depend on the order of calls or
        # the number of processes.
        self.random = np.random.default_rng(zlib.crc32(call.name.encode(errors="replace")))

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, kwargs = (self._call.forward.get(key) for key in ("input_args", "input_kwargs"))
        if not isinstance(args, list) or not isinstance(kwargs or {}, dict):
            raise SkipError("The call's inputs were not recorded. Dump with the data_mode all.")
        return self.value(args), {key: self.value(item) for key, item in (kwargs or {}).items()}

    def value(self, described: Any, depth: int = 0) -> Any:
        if depth > _MAX_DEPTH:
            raise SkipError(f"An argument is nested more than {_MAX_DEPTH} deep.")
        if isinstance(described, list):
            return tuple(self.value(item, depth + 1) for item in described)
        if not isinstance(described, dict):
            return described
        if not described:
            raise SkipError("A dtype or device was passed by position, which dumps don't record.")
        if "type" not in described:
            return {key: self.value(item, depth + 1) for key, item in described.items()}
        return self._array(described) if "shape" in described else _literal(described)

    def _array(self, described: dict[str, Any]) -> Array:
        dtype, shape = dtype_named(described.get("dtype")), _shape_of(described)
        if math.prod(shape) > MAX_ELEMENTS:
            raise SkipError(f"A tensor has more than {MAX_ELEMENTS} elements.")
        if described.get("data_name") not in (None, "-1"):
            name = described["data_name"]
            values = tensor_files.read(self._call.tensors, name, dtype, tuple(shape))
        else:
            values = rounded(self._noise(described, dtype, math.prod(shape)), dtype).reshape(shape)
        # MindSpore's dumps don't record requires_grad.
        requires_grad = described.get("requires_grad")
        if requires_grad is None:
            requires_grad = self._call.framework == "mindspore"
        if requires_grad not in (True, False):
            raise SkipError(f"A tensor's requires_grad is {requires_grad!r}, not true or false.")
        return Array(values, dtype, dtype in FLOATS and bool(requires_grad))

    def _noise(self, described: dict[str, Any], dtype: str, count: int) -> Numbers:
        low, high = described.get("Min"), described.get("Max")
        if count == 0:
            return np.zeros(0)
        if not isinstance(low, (int, float)) or not isinstance(high, (int, float)):
            raise SkipError(
                "A tensor has neither statistics nor a saved file, so it can't be rebuilt."
            )
        if dtype in FLOATS or "complex" in dtype:
            values = self._between(*_finite_range(described), count)
            self._put_non_finite_back(values, described)
            return values
        are_labels = self._call.bare_name in _IGNORE_NEGATIVE_LABELS
        least, most = (0, max(int(high), 0)) if are_labels else (int(low), int(high))
        values = self.random.integers(least, most, count, dtype, endpoint=True)
        values[0], values[-1] = int(low), int(high)
        return values  # type: ignore[no-any-return,unused-ignore]

    def _between(self, low: float, high: float, count: int) -> Numbers:
        share = self.random.random(count)
        share[0], share[-1] = 0, 1
        return np.clip(low * (1 - share) + high * share, low, high)

    def _put_non_finite_back(self, values: Numbers, described: dict[str, Any]) -> None:
        for place, key in ((0, "Min"), (-1, "Max")):
            if not math.isfinite(described[key]):
                values[place] = described[key]


def _shape_of(described: dict[str, Any]) -> list[int]:
    shape = described["shape"]
    if isinstance(shape, list):
        sizes = [size for size in map(files.whole_number, shape) if size is not None and size >= 0]
        if len(sizes) == len(shape):
            return sizes
    raise SkipError(f"A tensor has the shape {shape}, which is not a list of sizes.")


def _finite_range(described: dict[str, Any]) -> tuple[float, float]:
    def extreme(key: str) -> Any:
        finite = described.get(f"{key}_except_inf_nan")
        return finite if isinstance(finite, (int, float)) else described[key]

    low, high = extreme("Min"), extreme("Max")
    if not math.isfinite(low):
        low = min(-1, high - 1) if math.isfinite(high) else -1
    return low, high if math.isfinite(high) else max(1, low + 1)


def _integer_if_whole(value: object) -> object:
    number = files.whole_number(value)
    return value if number is None else number


def _literal(described: dict[str, Any]) -> Any:
    kind, value = described["type"], described.get("value")
    if kind in ("torch.dtype", "mindspore.dtype"):
        return Constant(dtype_named(value))
    if kind == "torch.memory_format" and described.get("format") in _MEMORY_FORMATS:
        return Constant(described["format"])
    if kind == "torch.device":
        return Device()
    if kind == "ellipsis":
        return ...
    if kind in ("int", "torch.Size", "slice"):
        value = mapped(value, _integer_if_whole)
        value = list(value) if isinstance(value, tuple) else value
    if kind == "float" and type(value) is int:
        return float(value)
    if isinstance(value, list) and all(isinstance(item, _SCALARS) for item in value):
        return slice(*value[:3]) if kind == "slice" else tuple(value)
    if "value" in described and isinstance(value, _SCALARS):
        return value
    raise SkipError(f"An argument of the type {kind} can't be rebuilt from the dump.")
