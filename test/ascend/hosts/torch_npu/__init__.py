"""A stand-in for torch_npu, whose kernels run in the simulated runtime on CPU tensors."""

import ascend_rig
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_flatten

from torch_npu import npu
from torch_npu.npu import host

__version__ = f"{torch.__version__.partition('+')[0]}+simulated"
torch.npu = npu

launches = []  # Each op, with its result.

_COMPUTED_TYPES = (torch.float16, torch.float32)


def simulate():
    """A context in which each ATen operator, forward or backward, launches an eager op."""
    return _Launcher()


def _to_npu(tensor):
    """The tensor stays where it is, and from now on this thread's operators launch ops."""
    npu.init()
    if not any(isinstance(mode, _Launcher) for mode in _get_current_dispatch_mode_stack()):
        simulate().__enter__()
    return tensor


torch.Tensor.npu = _to_npu


class _Launcher(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.is_view or func.overloadpacket is torch.ops.aten.detach:
            return func(*args, **(kwargs or {}))
        npu.init()
        inputs = _described((args, kwargs))
        result = func(*args, **(kwargs or {}))
        op = _computed_op(func, args, kwargs, [tensor.array for tensor in inputs], result)
        if op is None:
            name = func.overloadpacket.__name__.title().replace("_", "")
            op = ascend_rig.Op(name, name, inputs, _described(result))
        launch = host.launch(op)
        launches.append((op, launch))
        return torch.from_numpy(launch.outputs[0].copy()) if op.kernel else result


def _computed_op(func, args, kwargs, arrays, result):
    """The op, if the simulator has a kernel for just this call."""
    tensors = _tensors_in((args, result))
    if any(tensor.dtype not in _COMPUTED_TYPES for tensor in tensors):
        return None
    aten = torch.ops.aten
    if func is aten._to_copy.default and len(arrays) == 1:
        return ascend_rig.cast(arrays[0], result.detach().numpy().dtype)
    if len(arrays) != 2 or kwargs or arrays[0].dtype != arrays[1].dtype:
        return None
    if func is aten.add.Tensor and arrays[0].shape == arrays[1].shape:
        return ascend_rig.add(*arrays)
    if func is aten.mm.default:
        return ascend_rig.matmul(*arrays, api="aclnnMm")
    if func is aten.convolution.default and args[3:] == ([1, 1], [0, 0], [1, 1], False, [0, 0], 1):
        return ascend_rig.conv2d(*arrays, api="aclnnConvolution")
    return None


def _tensors_in(tree):
    """The eager path leaves out empty tensors."""
    return [x for x in tree_flatten(tree)[0] if isinstance(x, torch.Tensor) and x.numel()]


def _described(tree):
    return [
        ascend_rig.Tensor(x.detach().view(torch.int16).numpy().copy(), dtype="BF16")
        if x.dtype == torch.bfloat16
        else ascend_rig.Tensor(x.detach().numpy().copy())
        for x in _tensors_in(tree)
    ]
