"""Makes a CUDA script run on the NPU, by the patches of torch_npu/contrib/transfer_to_npu.py."""

import functools

import torch
from torch.utils._device import _device_constructors

from torch_npu import npu

_FACTORIES = "arange empty empty_like full full_like ones rand randint randn tensor zeros load"
_METHODS = "new_empty new_full new_ones new_tensor new_zeros to pin_memory"


def _renamed(value):
    names_cuda = isinstance(value, (str, torch.device)) and "cuda" in str(value)
    return str(value).replace("cuda", "npu") if names_cuda else value


def _redirect(owner, name):
    function = getattr(owner, name)

    @functools.wraps(function)
    def decorated(*args, **kwargs):
        return function(*map(_renamed, args), **{k: _renamed(v) for k, v in kwargs.items()})

    setattr(owner, name, decorated)


_device_constructors()  # torch must list its factories before they are replaced.
for _module, _patch in ((torch.cuda.amp, npu.amp), (torch.cuda, npu)):
    for _name in set(_patch.__all__) - {"amp", "utils"}:
        setattr(_module, _name, getattr(_patch, _name))
for _owner, _names in ((torch, _FACTORIES), (torch.Tensor, _METHODS), (torch.nn.Module, "to")):
    for _name in _names.split():
        _redirect(_owner, _name)
_redirect(torch.amp.autocast, "__init__")

torch.Tensor.cuda = torch.Tensor.npu
torch.Tensor.is_cuda = torch.Tensor.is_npu  # It is a Python property.
torch.nn.Module.cuda = torch.nn.Module.npu
torch.cuda.CUDAGraph = npu.NPUGraph
torch.jit.script = lambda target, *args, **kwargs: target
