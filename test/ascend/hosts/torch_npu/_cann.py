"""Launches each operator in the simulated CANN runtime too, if SIMULATED_CANN names one."""

import atexit
import os

import torch
from torch.utils._pytree import tree_leaves

from torch_npu._memory import aten

if "SIMULATED_CANN" in os.environ:
    import numpy as np

    from support.ascend import ops
    from support.ascend.host import Host

    host = Host.in_process("extension")
else:
    host = None

is_initialized = False
_REPEAT_INITIALIZE = 100002
_COMPUTED_TYPES = (torch.float16, torch.float32)


def start():
    """Like torch_npu/csrc/core/npu/sys_ctrl/npu_sys_ctrl.cpp, start ACL at first use."""
    global is_initialized
    if not is_initialized and host is not None:
        code = host.init()
        if code == 0:  # Otherwise ACL is someone else's to shut down.
            atexit.register(host.finalize)
        elif code != _REPEAT_INITIALIZE:
            _check(code)
    is_initialized = True
    if host is not None:
        _check(host.set_device(0))  # Each thread needs its context.


def synchronize():
    start()
    if host is not None:
        _check(host.synchronize())


def launch(operator, args, kwargs):
    """Run the operator on CPU tensors."""
    start()
    if host is None:
        return operator(*args, **kwargs)
    inputs = _described((args, kwargs))
    result = operator(*args, **kwargs)
    op = _computed_op(operator, args, kwargs, [tensor.array for tensor in inputs], result)
    if op is None:
        name = operator.overloadpacket.__name__.title().replace("_", "")
        op = ops.Op(name, name, inputs, _described(result))
    outputs = host.launch(op).outputs
    return aten.clone(torch.from_numpy(outputs[0].copy())) if op.kernel else result


def _computed_op(operator, args, kwargs, arrays, result):
    """Return the op, if the simulator has a kernel for just this call."""
    if any(tensor.dtype not in _COMPUTED_TYPES for tensor in _tensors_in((args, result))):
        return None
    if operator is aten._to_copy.default and len(arrays) == 1:
        return ops.cast(arrays[0], _array_of(result).dtype)
    if len(arrays) != 2 or kwargs or arrays[0].dtype != arrays[1].dtype:
        return None
    if operator is aten.add.Tensor and arrays[0].shape == arrays[1].shape:
        return ops.add(*arrays)
    if operator is aten.mm.default:
        return ops.matmul(*arrays, api="aclnnMm")
    plain = ([1, 1], [0, 0], [1, 1], False, [0, 0], 1)
    if operator is aten.convolution.default and args[3:] == plain:
        return ops.conv2d(*arrays, api="aclnnConvolution")
    return None


def _tensors_in(tree):
    """The eager path leaves out empty tensors."""
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor) and x.numel()]


def _array_of(tensor):
    return np.from_dlpack(tensor.detach()).copy()


def _described(tree):
    return [
        ops.Tensor(_array_of(x.view(torch.int16)), dtype="BF16")
        if x.dtype == torch.bfloat16
        else ops.Tensor(_array_of(x))
        for x in _tensors_in(tree)
    ]


def _check(code):
    if code:
        raise RuntimeError(f"NPU function error, error code is {code}")
