"""What each chip lacks."""

import dataclasses

import torch

_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)
# math/cast/op_api/aclnn_cast.cpp has this limit, and so do CANN's other operators.
MAX_AXES = 8
# These are in neither op_plugin/config/op_plugin_functions.yaml nor
# torch_npu/csrc/aten/npu_native_functions.yaml, so torch_npu/csrc/aten/VariableFallbackKernel.cpp
# runs them on the CPU.
CPU_FALLBACKS = frozenset({"hypot", "nextafter", "igamma"})


@dataclasses.dataclass(frozen=True)
class Chip:
    missing_operators: frozenset  # These follow the table of products in math/<operator>/README.md.
    missing_dtypes: tuple  # These follow the lists in math/cast/op_api/aclnn_cast.cpp.
    has_inf_nan: bool  # This follows IsSupportInfNan in torch_npu/csrc/core/npu/NpuVariables.cpp.
    # This follows CheckJitDisableInner in torch_npu/csrc/framework/interface/EnvVariables.cpp.
    compiles_by_default: bool
    # This follows copy_ in torch_npu/csrc/aten/ops/op_api/CopyKernelOpApi.cpp.
    takes_tiled_formats: bool = True


_NOT_ON_A2 = (*_FLOAT8, torch.complex32)
_NOT_ON_910A = (*_NOT_ON_A2, torch.bfloat16)
CHIPS = {
    "910A": Chip(frozenset({"nan_to_num", "isinf", "histc"}), _NOT_ON_910A, False, True),
    "310P": Chip(frozenset({"nan_to_num", "isfinite"}), _NOT_ON_910A, False, True),
    "910B": Chip(frozenset(), _NOT_ON_A2, True, False),
    "950": Chip(frozenset(), (), True, False, takes_tiled_formats=False),
}
