"""Registers a kernel for each of ATen's operators.

A real backend is C++, which tensortap can't see into. So these kernels call only `torch.ops` and
methods that it doesn't record.
"""

import functools
import warnings

import torch
from torch.utils._pytree import tree_leaves, tree_map

from torch_npu import _cann, _copies
from torch_npu._chips import CPU_FALLBACKS, MAX_AXES
from torch_npu._device import device
from torch_npu._memory import CPU, CPU_KEYS, ND, aten, follow, format_of, is_on_device
from torch_npu._memory import on_device as wrap
from torch_npu._memory import on_host as unwrap

_ALLOCATE = frozenset({"empty", "empty_strided", "resize"})
_FILL = ("fill", "zero", "masked_fill", "constant_pad_nd")
_ONLY_MOVE = frozenset({*_FILL, "cat", "stack", "where", "index", "index_select", "embedding"})
# The CPU has no kernel of its own for these, but torch expects one from a backend.
_COMPOSED = ("convolution", "convolution_backward", "native_dropout")
_GARBAGE = 0x4D


def register():
    library = torch.library.Library("aten", "IMPL")
    own = {
        "copy_": _copies.copy,
        "_to_copy": _copies.to_copy,
        "_local_scalar_dense": _copies.item,
        "_amp_foreach_non_finite_check_and_unscale_": _check_and_unscale,
        "record_stream": lambda tensor, stream: None,
    }
    for name in torch._C._dispatch_get_all_op_names():
        namespace, _, name = name.partition("::")  # noqa: PLW2901
        has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, f"aten::{name}")
        if namespace != "aten" or not (name in own or name in _COMPOSED or has("CPU")):
            continue
        packet, _, overload = name.partition(".")
        operator = getattr(getattr(aten, packet), overload or "default")
        if name in own:
            library.impl(name, own[name], "PrivateUse1")
        elif operator.is_view or packet in {"set_", "is_set_to"}:
            library.impl(name, functools.partial(operator.redispatch, CPU_KEYS), "PrivateUse1")
        elif not has("CompositeImplicitAutograd"):
            library.impl(name, functools.partial(run, operator), "PrivateUse1")
    library.impl("_pin_memory", _copies.pin, "CPU")
    library.impl("is_pinned", _copies.is_pinned, "CPU")
    return library


def run(operator, *args, **kwargs):
    name = operator.overloadpacket.__name__.removesuffix("_")
    with torch._C.DisableTorchFunction():
        if name in _ALLOCATE:
            return _compute(operator, args, kwargs)
        tensors = [each for each in tree_leaves((args, kwargs)) if is_on_device(each)]
        if name in CPU_FALLBACKS:
            warnings.warn(f"CAUTION: aten::{name} will fall back to run on the CPU.", stacklevel=2)
            device.counts["cpu_fallbacks"] += 1
            device.wait(device.stream_id)
        check(name, tensors)
        runs = device.enqueue(name)
        if runs and device.capture is None:
            return _launch(operator, name, args, kwargs)
        result = _leave_unwritten(operator, args, kwargs)
        if runs:
            device.capture.append(functools.partial(_replay, operator, name, args, kwargs, result))
        return result


def check(name, tensors):
    """Refuse what the chip lacks, and note what jit_compile must compile."""
    chip = device.chip
    if not chip.takes_tiled_formats and any(format_of(each) != ND for each in tensors):
        # op-plugin's torchnpugen/gen.py puts this check before each operator.
        raise RuntimeError(f"current operator {name} do not support internal format.")
    if name in chip.missing_operators:
        device.refuse(name, "it is not supported on this device")
    for tensor in tensors:
        if tensor.dtype in chip.missing_dtypes or tensor.dim() > MAX_AXES:
            device.refuse(name, f"it can't take {tensor.dtype} with {tensor.dim()} axes")
    if device.jit_compile:
        device.compiled.add((name, *((each.dtype, each.shape) for each in tensors)))


def saturate(inputs, outputs):
    """See docs/zh/api/environment_variable/op_execution/INF_NAN_MODE_ENABLE.md.

    That page doesn't say whether an Inf or NaN among the inputs raises the flag. We assume so.
    """
    for tensor in (*inputs, *outputs):
        is_real = isinstance(tensor, torch.Tensor) and tensor.is_floating_point()
        if is_real and not aten.all(aten.isfinite(tensor)).item():
            device.overflow_flag = True
            if any(tensor is each for each in outputs):
                aten.nan_to_num_(tensor)


def _launch(operator, name, args, kwargs):
    def launch(*host_args, **host_kwargs):
        result = _cann.launch(operator, host_args, host_kwargs)
        if device.saturates and name not in _ONLY_MOVE:
            saturate(tree_leaves(host_args), tree_leaves(result))
        return device.wrong_results[name](result) if name in device.wrong_results else result

    return _compute(operator, args, kwargs, launch)


def _compute(operator, args, kwargs, function=None):
    originals = {}

    def to_host(value):
        if is_on_device(value):
            alias = unwrap(value)
            originals[id(alias)] = (alias, value)
            return alias
        return CPU if isinstance(value, torch.device) else value

    def to_device(value):
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in originals:
            return wrap(value)
        original = originals[id(value)][1]
        if operator._schema.is_mutable:
            follow(original, value)
        return original

    host_args, host_kwargs = tree_map(to_host, (args, kwargs))
    return tree_map(to_device, (function or operator)(*host_args, **host_kwargs))


def _leave_unwritten(operator, args, kwargs):
    """The caller of an operator that doesn't run still gets tensors of the right shapes."""

    def shapes_only(*host_args, **host_kwargs):
        given = (host_args, host_kwargs)
        copies = tree_map(lambda x: aten.clone(x) if isinstance(x, torch.Tensor) else x, given)
        sources = dict(zip(map(id, tree_leaves(copies)), tree_leaves(given), strict=True))

        def spoil(value):
            if id(value) in sources:
                return aten.resize_(sources[id(value)], value.shape)  # The same holds for `out=`.
            if isinstance(value, torch.Tensor):
                value.untyped_storage().fill_(_GARBAGE)
            return value

        return tree_map(spoil, operator(*copies[0], **copies[1]))

    return _compute(operator, args, kwargs, shapes_only)


def _replay(operator, name, args, kwargs, result):
    fresh = _launch(operator, name, args, kwargs)
    for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
        if is_on_device(old) and old is not new:
            aten.copy_(unwrap(old), unwrap(new))


def _check_and_unscale(gradients, found_inf, inverse_scale):
    """See op_plugin/ops/aclops/AmpForeachNonFiniteCheckAndUnscaleKernelNpu.cpp."""
    device.wait(device.stream_id)
    if device.saturates:
        has_overflowed, device.overflow_flag = device.overflow_flag, False
    else:
        sums = (aten.sum(unwrap(each), dtype=torch.float32) for each in gradients)
        has_overflowed = not all(aten.isfinite(each).item() for each in sums)
    if has_overflowed:
        aten.fill_(found_inf, 1)
    else:
        for gradient in gradients:
            aten.mul_(gradient, inverse_scale)
