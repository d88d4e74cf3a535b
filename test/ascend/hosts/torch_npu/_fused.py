"""A few of torch_npu's own operators, from op_plugin/config/op_plugin_functions.yaml."""

import torch

from torch_npu._device import device
from torch_npu._memory import CPU, aten, format_of, on_device, on_host


def _get_float_status(tensor, mode=0):
    """See op_plugin/ops/aclops/FloatStatusKernelNpu.cpp."""
    device.enqueue("get_float_status")
    return on_device(aten.full([8], float(device.overflow_flag), device=CPU))


def _clear_float_status(tensor, mode=0):
    if device.enqueue("clear_float_status"):
        device.overflow_flag = False
    return aten.empty_like(tensor)


def _format_cast(tensor, acl_format):
    result = on_device(aten.clone(on_host(tensor)))
    result.untyped_storage().npu_format = acl_format
    return result


_ON_DEVICE = {
    "npu_get_float_status(Tensor self, int mode=0) -> Tensor": _get_float_status,
    "npu_clear_float_status(Tensor self, int mode=0) -> Tensor": _clear_float_status,
    "npu_format_cast(Tensor self, int acl_format) -> Tensor": _format_cast,
    "get_npu_format(Tensor self) -> int": format_of,
}
_COMPOSED = {"npu_fast_gelu(Tensor self) -> Tensor": aten.gelu}
# It has no kernel here, but transformers imports it wherever it finds torch_npu.
_DECLARED = "npu_fusion_attention(Tensor query, Tensor key, Tensor value, int head_num) -> Tensor"
NAMES = [schema.partition("(")[0] for schema in (*_ON_DEVICE, *_COMPOSED, _DECLARED)]


def register():
    library = torch.library.Library("npu", "DEF")
    library.define(_DECLARED)
    for key, table in (("PrivateUse1", _ON_DEVICE), ("CompositeImplicitAutograd", _COMPOSED)):
        for schema, kernel in table.items():
            library.impl(library.define(schema), kernel, key)
    return library
