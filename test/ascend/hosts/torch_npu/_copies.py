"""Copies to, from and on the device, after torch_npu/csrc/aten/ops/op_api/CopyKernelOpApi.cpp."""

import torch

from torch_npu import _cann, _kernels
from torch_npu._device import device
from torch_npu._memory import CPU, ND, aten, format_of, is_on_device, on_host


def pin(tensor, device=None):
    pinned = aten.clone(tensor)
    pinned.untyped_storage().is_pinned_for_npu = True
    return pinned


def is_pinned(tensor, device=None):
    return hasattr(tensor.untyped_storage(), "is_pinned_for_npu")


def item(tensor):
    device.wait(device.stream_id)
    return on_host(tensor).item()


def to_copy(tensor, *, dtype=None, device=None, non_blocking=False, memory_format=None, **_):
    """See torch_npu/csrc/aten/common/ToKernelNpu.cpp."""
    target = device or tensor.device
    with torch._C.DisableTorchFunction():
        result = aten.empty_like(tensor, dtype=dtype, device=target, memory_format=memory_format)
        if non_blocking and target == CPU:
            result.untyped_storage().is_pinned_for_npu = True
        return aten.copy_(result, tensor, non_blocking)


def copy(target, source, non_blocking=False):
    if target.numel() == 0:
        return target
    with torch._C.DisableTorchFunction():
        if source._is_zerotensor():
            return aten.zero_(target)
        _check(target, source)
        to, start = (on_host(each) if is_on_device(each) else each for each in (target, source))
        host = next((each for each in (target, source) if not is_on_device(each)), None)
        # process_non_blocking_copy in torch_npu/csrc/core/npu/CachingHostAllocator.cpp waits for
        # the stream if the host's memory is not pinned.
        if host is not None and not (non_blocking and is_pinned(host)):
            device.wait(device.stream_id)
            aten.copy_(to, start)
        elif not device.enqueue("copy"):
            pass
        elif device.capture is not None:
            device.capture.append(lambda: aten.copy_(to, start))
        elif host is target:
            snapshot = aten.clone(start)
            to.untyped_storage().fill_(0x4D)
            device.on_next_wait(lambda: aten.copy_(to.data, snapshot))
        else:
            _copy_on_device(to, start)
    return target


def _copy_on_device(to, start):
    if to.dtype == start.dtype:
        aten.copy_(to, start)
        return
    aten.copy_(to, _cann.launch(aten._to_copy.default, (start,), {"dtype": to.dtype}))
    if device.saturates:
        _kernels.saturate([start], [to])


def _check(target, source):
    """Only a plain copy of contiguous bytes needs no kernel."""
    tensors = [each for each in (target, source) if is_on_device(each)]
    if any(format_of(each) != ND for each in tensors):
        if is_on_device(target) and not device.chip.takes_tiled_formats:
            raise RuntimeError("The copy_ operator with internal format tensors is not supported")
    elif len(tensors) == 2 and target.dtype != source.dtype:
        _kernels.check("cast", tensors)
    elif not all(each.is_contiguous() for each in tensors):
        _kernels.check("view_copy", tensors)
