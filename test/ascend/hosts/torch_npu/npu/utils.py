"""The overflow flag, after torch_npu/npu/utils.py."""

import torch

from torch_npu._device import device


def is_support_inf_nan():
    return not device.saturates


def get_npu_overflow_flag():
    if is_support_inf_nan():
        raise RuntimeError("This chip makes Inf and NaN, so it has no overflow flag.")
    return torch.ops.npu.npu_get_float_status(torch.zeros(8).npu()).tolist()[0] != 0


def clear_npu_overflow_flag():
    torch.ops.npu.npu_clear_float_status(torch.zeros(8).npu())
