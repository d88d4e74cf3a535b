"""Autocast for a few of the operators that torch_npu/csrc/aten/AutoCastOps.cpp lists."""

import functools

import torch
from torch.utils._pytree import tree_map_only

from torch_npu._memory import aten

_KEY = "AutocastPrivateUse1"
_LOWERED = ("linear", "matmul", "mm", "bmm", "addmm", "conv2d", "scaled_dot_product_attention")
_WIDENED = ("layer_norm", "mse_loss", "cross_entropy_loss")


def register():
    everything, library = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    everything.fallback(torch.library.fallthrough_kernel, _KEY)
    for name in (*_LOWERED, *_WIDENED):
        library.impl(name, functools.partial(_cast_and_call, name), _KEY)
    return everything, library


def _cast_and_call(name, *args, **kwargs):
    dtype = torch.get_autocast_dtype("npu") if name in _LOWERED else torch.float32

    def cast(tensor):
        return aten.to.dtype(tensor, dtype) if tensor.is_floating_point() else tensor

    keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, _KEY))
    with torch._C._ExcludeDispatchKeyGuard(keys):
        args, kwargs = tree_map_only(torch.Tensor, cast, (args, kwargs))
        return getattr(aten, name).default(*args, **kwargs)
