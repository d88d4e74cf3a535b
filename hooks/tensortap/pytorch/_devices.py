"""Implements tensortap._core.devices for PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch

from tensortap._core.devices import Devices, HostCopy, HostView
from tensortap._core.element_types import ElementType
from tensortap._core.job_errors import waiting_for_device
from tensortap.pytorch import _npu, _streams
from tensortap.pytorch._device_buffers import DeviceBuffers, Reduction
from tensortap.pytorch._isolation import unobserved
from tensortap.pytorch._tensors import ELEMENT_TYPES

# The report of an earlier kernel's failure contains these words on an NPU, CUDA and ROCm.
_EARLIER_FAILURES = (_npu.QUEUE_FAILURE, "CUDA_LAUNCH_BLOCKING", "AMD_SERIALIZE_KERNEL")
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# A view that uses less than one element in this many is packed on the device before it is copied.
_MAX_SPARSITY = 16


class TorchDevices(Devices):
    def __init__(self) -> None:
        self._buffers = DeviceBuffers()

    def device_of(self, tensor: torch.Tensor) -> str:
        return str(tensor.device)

    def element_type_of(self, tensor: torch.Tensor) -> int:
        return ELEMENT_TYPES[tensor.dtype]

    def is_jobs_error(self, error: BaseException) -> bool:
        return super().is_jobs_error(error) or any(
            words in str(error) for words in _EARLIER_FAILURES
        )

    def is_capturing(self, tensor: torch.Tensor) -> bool:
        return _streams.is_capturing(tensor.device)

    def suits_operators(self, tensor: torch.Tensor, is_weight: bool) -> bool:
        with unobserved():
            return not _npu.holds(tensor) or _npu.suits_operators(tensor)

    def reduce(
        self, tensor: torch.Tensor, origin: Sequence[int] | None, is_weight: bool
    ) -> Reduction:
        return self._buffers.reduce(tensor, origin, is_weight)

    def read_back(self, reductions: Sequence[Reduction]) -> Sequence[bytes]:
        return self._buffers.read_back(reductions)

    def begin_copy(self, tensor: torch.Tensor) -> HostCopy:
        stream = _streams.current(tensor.device)
        with unobserved():
            memory, strides = _memory_of(tensor.detach())
            # torch puts the result of a non-blocking copy in pinned memory, so the copy doesn't
            # wait.
            copy = memory.to("cpu", non_blocking=stream is not None, copy=True)
        strides = copy.stride() if strides is None else strides
        layout = (ELEMENT_TYPES[tensor.dtype], tuple(tensor.shape), strides)

        def wait() -> HostView:
            _streams.wait(stream)
            return HostView(copy, copy.data_ptr(), *layout)

        return HostCopy(copy.numel() * copy.element_size(), wait)

    def saturates(self, tensor: torch.Tensor) -> bool:
        return _npu.holds(tensor) and _npu.saturates()

    def begin_reading_overflow_flag(self, tensor: torch.Tensor) -> Callable[[], bool]:
        with unobserved():
            status = self.begin_copy(_npu.overflow_status(tensor.device))
        return lambda: status.wait().owner.tolist()[0] != 0  # type: ignore[attr-defined]

    def make_sample(
        self, numbers: Sequence[float], shape: tuple[int, ...], like: torch.Tensor
    ) -> tuple[HostView, torch.Tensor]:
        with unobserved():
            host = torch.tensor(numbers, dtype=torch.float32, device="cpu").view(shape)
            host = torch.complex(host, host.flip(0)) if like.is_complex() else host
            if ELEMENT_TYPES[like.dtype] == ElementType.FLOAT4_E2M1FN_X2:
                # torch can't convert to this type, in which any byte is a pair of numbers.
                host = host.to(torch.float8_e5m2).view(like.dtype)
            host = host.to(like.dtype)
            sample = torch.empty(shape, dtype=like.dtype, device=like.device)
            with waiting_for_device():
                _copyable(sample).copy_(_copyable(host))
            host, sample = host.transpose(0, 1), sample.transpose(0, 1)
        layout = (ELEMENT_TYPES[host.dtype], tuple(host.shape), host.stride())
        return HostView(host, host.data_ptr(), *layout), sample


def copy_of(tensor: torch.Tensor) -> torch.Tensor:
    """Copy a tensor on its device. Ascend 950 can copy a tiled one only to the host."""
    with unobserved():
        return (
            to_host(tensor)
            if _npu.is_tiled(tensor)
            else _copyable(tensor).clone().view(tensor.dtype)
        )


def to_host(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_cpu:
        return tensor
    with unobserved():
        _streams.wait(_streams.current(tensor.device))
        return _copyable(tensor).cpu().view(tensor.dtype)


def _copyable(tensor: torch.Tensor) -> torch.Tensor:
    """Detach the tensor, and view a float of one byte as uint8, which every device can copy."""
    tensor = tensor.detach()
    is_byte = tensor.is_floating_point() and tensor.element_size() == 1
    return tensor.view(torch.uint8) if is_byte and not _npu.is_tiled(tensor) else tensor


def _memory_of(tensor: torch.Tensor) -> tuple[torch.Tensor, tuple[int, ...] | None]:
    """Return the tensor to copy, and the elements' strides in it, or None to use the copy's own.

    Where possible, the memory is copied as it lies, which a device does without running a kernel.
    """
    if _npu.is_tiled(tensor):
        return tensor, None
    bits = tensor.view(_INTEGERS.get(tensor.element_size(), tensor.dtype))
    span = 1 + sum((size - 1) * step for size, step in zip(bits.shape, bits.stride(), strict=True))
    if span > _MAX_SPARSITY * bits.numel() and bits.dim() <= _npu.MAX_AXES:
        return bits.contiguous(), None
    return bits.as_strided((span,), (1,)), bits.stride()
