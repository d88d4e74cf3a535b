"""A stand-in for torch_npu: a PrivateUse1 backend whose kernels are the CPU's.

Each behaviour cites the file that it follows. Paths that begin with torch_npu/ or docs/ are in
Ascend/pytorch at 9e73e70, op_plugin/ in Ascend/op-plugin at 517f2e7, and math/ in hicann/ops-math
at c419332. SIMULATED_NPU names the chip. `simulator` is ours, and tells a test what the device did.
"""

import sys

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from torch_npu import _C, _guard, npu
from torch_npu._device import device as simulator

__all__ = ["_C", "npu", "simulator"]
__version__ = f"{torch.__version__.partition('+')[0]}+simulated"

# Like the real package, this makes torch generate `Tensor.npu()` and the property `Tensor.is_npu`.
_setup_privateuseone_for_python_backend("npu", npu, device_guard=_guard.Guard())

from torch_npu import _autocast, _fused, _kernels  # noqa: E402

_libraries = (_kernels.register(), _fused.register(), _autocast.register())

# op_plugin/config/op_plugin_functions.yaml: an exposed operator is an attribute of the package.
for _name in _fused.NAMES:
    setattr(sys.modules[__name__], _name, getattr(torch.ops.npu, _name))
