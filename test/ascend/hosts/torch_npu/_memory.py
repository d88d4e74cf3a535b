"""Tensors on the device. Each has a CPU storage behind it, and an address that can't be read."""

import torch

aten = torch.ops.aten
CPU = torch.device("cpu")
CPU_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
# These are the numbers of torch_npu/npu/_format.py.
ND, FRACTAL_NZ = 2, 29
_UNMAPPED = 1 << 62


def is_on_device(value):
    return isinstance(value, torch.Tensor) and value.is_npu


def on_host(tensor):
    """Return a CPU tensor that shares the device tensor's elements."""
    alias = aten.empty.memory_format([0], dtype=tensor.dtype, device=CPU)
    _point(alias, tensor.untyped_storage().behind, tensor)
    torch._C._set_conj(alias, tensor.is_conj())
    torch._C._set_neg(alias, tensor.is_neg())
    return alias


def on_device(host):
    """Return a device tensor that takes over a CPU tensor's storage."""
    tensor = torch._C._acc.create_empty_tensor((0,), host.dtype)
    follow(tensor, host)
    return tensor


def follow(tensor, host):
    """Give the tensor the storage and shape of its alias, which an operator may have resized."""
    behind, storage = host.untyped_storage(), tensor.untyped_storage()
    if getattr(storage, "behind", None) is not behind or storage.nbytes() != behind.nbytes():
        address = _UNMAPPED + behind.data_ptr()
        storage = torch._C._construct_storage_from_data_pointer(
            address, tensor.device, behind.nbytes()
        )
        storage.behind, storage.npu_format = behind, ND
    _point(tensor, storage, host)


def format_of(tensor):
    return tensor.untyped_storage().npu_format


def _point(tensor, storage, like):
    # The CPU's kernel changes only the tensor's description, whichever device it is on.
    aten.set_.source_Storage_storage_offset.redispatch(
        CPU_KEYS, tensor, storage, like.storage_offset(), like.shape, aten.sym_stride.default(like)
    )
