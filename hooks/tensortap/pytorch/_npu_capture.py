"""Implements OperatorCapture for the graphs of torch_npu.

A capture may neither wait for the device nor copy from the host. So the operators are checked, and
the sketch's signs are uploaded, before it begins.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch

from tensortap import _native
from tensortap._core.device_meter import DeviceMeter, Measurement
from tensortap.pytorch import _npu, _streams
from tensortap.pytorch._device_buffers import DeviceBuffers, snapshot_taker
from tensortap.pytorch._device_operators import TorchOperators
from tensortap.pytorch._graph_memory import TorchGraphMemory
from tensortap.pytorch._isolation import unobserved

_DTYPES = (
    torch.bool,
    torch.int8,
    torch.int32,
    torch.int64,
    torch.half,
    torch.bfloat16,
    torch.float,
)
_LONGEST_AXIS = 1 << 20


class _PreloadedOperators(TorchOperators):
    def __init__(self, device: torch.device) -> None:
        super().__init__(device, has_streams=True)
        signs = (_native.sketch_signs(axis, 0, _LONGEST_AXIS) for axis in range(_npu.MAX_AXES))
        with unobserved():
            self._signs = [torch.frombuffer(each, dtype=torch.int8).to(device) for each in signs]

    def signs(self, axis_from_last: int, first: int, count: int) -> torch.Tensor:
        return self._signs[axis_from_last][first : first + count]


_operators_of = functools.cache(_PreloadedOperators)


class NpuCapture:
    def __init__(self, meter: DeviceMeter) -> None:
        self._device = torch.device("npu", _npu.package().npu.current_device())
        with unobserved():
            samples = [torch.empty(1, dtype=dtype, device=self._device) for dtype in _DTYPES]
        self._meter = meter
        self._dtypes = {each.dtype for each in samples if meter.may_use_operators(each, False)}
        self._buffers = DeviceBuffers(_operators_of(self._device))
        self._memory = TorchGraphMemory(())

    def is_capturing(self) -> bool:
        return _streams.is_capturing(self._device)

    def begin(self, tensor: torch.Tensor, origin: tuple[int, ...] | None) -> Measurement:
        ends = [size + (origin[axis] if origin else 0) for axis, size in enumerate(tensor.shape)]
        if (
            tensor.device != self._device
            or tensor.dtype not in self._dtypes
            or max(ends, default=0) > _LONGEST_AXIS
            or not self._meter.may_use_operators(tensor, False)
        ):
            return Measurement(refusal="no operator in an NPU graph can measure it")
        self._memory.add(tensor)
        return Measurement(reduction=self._buffers.reduce(tensor, origin, is_weight=False))

    def end_capture(self) -> None:
        self._memory.end_capture()

    def after_replay(self) -> Callable[[Measurement], Measurement]:
        snapshot_of = snapshot_taker()
        return lambda captured: Measurement(reduction=snapshot_of(captured.reduction))
