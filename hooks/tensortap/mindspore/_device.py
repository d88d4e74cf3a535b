"""Implements tensortap._core.devices for MindSpore."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import mindspore as ms
import numpy as np
from mindspore import ops
from mindspore._c_expression import MSContext
from mindspore.ops.operations.math_ops import NPUGetFloatStatusV2

from tensortap._core.device_operators import UINT64_SHIFT, Operators, Tensor
from tensortap._core.device_reduction import DeviceRow, reduce_rows
from tensortap._core.device_rows import Row, combine
from tensortap._core.device_weights import sketch_error
from tensortap._core.devices import Devices, HostCopy, HostView
from tensortap._core.job_errors import waiting_for_device
from tensortap.mindspore._backward import unobserved
from tensortap.mindspore._values import ELEMENT_TYPES

# These are the limits of CANN's Cast and of its reductions.
_MAX_NPU_AXES = 8
_NPU_INTEGERS = (ms.bool_, ms.uint8, ms.int8, ms.int16, ms.int32, ms.int64)
_REDUCIBLE_ON_NPU = (*_NPU_INTEGERS, ms.float16, ms.bfloat16, ms.float32)
# Older versions, such as 2.7, have no way to get at a float's bits on the device.
_CAN_REINTERPRET = hasattr(ops.auto_generate.gen_ops_prim, "ViewDtype")


class _Operators(Operators):
    def __init__(self) -> None:
        # An NPU lacks float64, or emulates it. The reduction scales its sums, so float32 is enough.
        super().__init__(has_float64=ms.get_context("device_target") != "Ascend")

    def sum_axis_1(self, tensor: Tensor) -> Tensor:
        if tensor.dtype != ms.int64 or _is_on_npu(tensor):
            return tensor.sum(1)
        # The CPU's ReduceSum rounds large integers.
        return ops.cumsum(tensor, 1)[:, -1]

    def upload(self, numbers: bytearray, dtype: str) -> Tensor:
        return ms.Tensor(np.frombuffer(numbers, dtype=dtype))

    def reinterpret(self, tensor: Tensor, dtype: str) -> Tensor:
        return tensor.view(getattr(ms, dtype))

    def to_int64(self, tensor: Tensor) -> Tensor:
        return tensor.astype(ms.int64)

    def widen(self, tensor: Tensor) -> Tensor:
        if tensor.dtype == ms.bfloat16:
            tensor = tensor.astype(ms.float32)
        return tensor.astype(ms.float64 if self.has_float64 else ms.float32)

    def complex_parts(self, tensor: Tensor) -> tuple[Tensor, Tensor]:
        return ops.real(tensor), ops.imag(tensor)

    def sortable_integers(self, tensor: Tensor) -> Tensor:
        wrapped = tensor.astype(ms.int64)
        if tensor.dtype != ms.uint64:
            return wrapped
        return ops.bitwise_xor(wrapped, ms.Tensor(UINT64_SHIFT, ms.int64))

    def count(self, mask: Tensor) -> Tensor:
        # Not every NPU sums integers. A piece has under 2**24 elements, so float32 is exact.
        return mask.astype(ms.float32).sum().astype(ms.int64)

    def concatenate(self, vectors: Sequence[Tensor]) -> Tensor:
        return ops.cat(vectors)

    def stack(self, scalars: Sequence[Tensor]) -> Tensor:
        return ops.stack(scalars)

    def pad(self, matrices: Tensor, rows: int, columns: int) -> Tensor:
        return ops.pad(matrices, (0, columns, 0, rows))


class Reduction(NamedTuple):
    element_type: int
    element_count: int
    is_weight: bool
    sketch_error: float | None
    pieces: list[DeviceRow]


class MindSporeDevices(Devices):
    def __init__(self) -> None:
        # These are made on first use, since the script may not have chosen its device yet.
        self._operators: _Operators | None = None

    def device_of(self, tensor: Any) -> str:
        return str(tensor.device)

    def element_type_of(self, tensor: Any) -> int:
        return ELEMENT_TYPES[tensor.dtype]

    def suits_operators(self, tensor: Any, is_weight: bool) -> bool:
        if is_weight and not _CAN_REINTERPRET:
            return False
        return not _is_on_npu(tensor) or (
            tensor.ndim <= _MAX_NPU_AXES and tensor.dtype in _REDUCIBLE_ON_NPU
        )

    def reduce(self, tensor: Any, origin: Sequence[int] | None, is_weight: bool) -> Reduction:
        operators = self._operators = self._operators or _Operators()
        with unobserved():
            pieces = list(reduce_rows(operators, tensor, origin, is_weight))
        element_type = ELEMENT_TYPES[tensor.dtype]
        error = sketch_error(operators, element_type) if is_weight else None
        return Reduction(element_type, math.prod(tensor.shape), is_weight, error, pieces)

    def read_back(self, reductions: Sequence[Reduction]) -> Sequence[bytes]:
        pieces = [piece for each in reductions for piece in each.pieces]
        integers, reals = _fetch([p.integers for p in pieces]), _fetch([p.reals for p in pieces])
        rows = map(Row, integers, reals, (piece.rotation for piece in pieces))
        return [
            combine(
                each.element_type,
                each.element_count,
                [next(rows) for _ in each.pieces],
                each.is_weight,
            )
            for each in reductions
        ]

    def begin_copy(self, tensor: Any) -> HostCopy:
        copy = copy_of(tensor)
        return HostCopy(tensor.nbytes, lambda: _view_of(to_host(copy)))

    def saturates(self, tensor: Any) -> bool:
        return _is_on_npu(tensor) and _npu_saturates()

    def begin_reading_overflow_flag(self, tensor: Any) -> Callable[[], bool]:
        with unobserved():
            status = NPUGetFloatStatusV2()(ms.Tensor([0] * 8, ms.int32))
        return lambda: any(_fetch([status])[0])

    def make_sample(
        self, numbers: Sequence[float], shape: tuple[int, ...], like: Any
    ) -> tuple[HostView, Any]:
        array = np.array(numbers, np.float32).reshape(shape)
        with unobserved():
            host, sample = (ms.Tensor(array, like.dtype) for _ in range(2))
            return _view_of(host), sample.move_to("Ascend") if _is_on_npu(like) else sample


def _is_on_npu(tensor: Any) -> bool:
    return str(tensor.device).startswith("Ascend")


@functools.cache
def _npu_saturates() -> bool:
    """Return whether the NPU saturates.

    Chips before the 910B always do, and later ones on request.
    """
    chip = MSContext.get_instance().get_ascend_soc_version()
    asked = os.environ.get("MS_ASCEND_CHECK_OVERFLOW_MODE") == "SATURATION_MODE"
    return asked or chip in {"ascend910", "ascend310p", "ascend310b"}


def _view_of(host: Any) -> HostView:
    with unobserved(), waiting_for_device():
        address = host._data_ptr()
    layout = (ELEMENT_TYPES[host.dtype], tuple(host.shape), tuple(host.stride()))
    return HostView(host, address, *layout)


def _fetch(vectors: list[Tensor]) -> list[list[Any]]:
    with unobserved(), waiting_for_device():
        joined = ops.cat(vectors).asnumpy()
    ends = np.cumsum([vector.shape[0] for vector in vectors])
    return [part.tolist() for part in np.split(joined, ends[:-1])]


def copy_of(tensor: Any) -> object:
    with unobserved():
        if tensor.dtype == ms.bfloat16:  # The CPU has no Identity kernel for bfloat16.
            return tensor.astype(ms.float32).astype(ms.bfloat16)
        return ops.deepcopy(tensor)


def to_host(tensor: Any) -> object:
    if tensor.device == "CPU":
        return tensor
    with unobserved(), waiting_for_device():
        return tensor.move_to("CPU")
