"""Lets CPU tensors pass as a GPU's before a simulated CUDA driver, and simulates CUDA graphs."""

import contextlib
import ctypes
import functools

import pytest
import torch
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from support.pytorch.rig import mlp
from tensortap._core.native_callbacks import Cuda
from tensortap.pytorch import _cuda, _native_callbacks
from tensortap.pytorch._graph_memory import TorchGraphMemory


class Gpu(Cuda):
    def __init__(self, library):
        super().__init__(lambda device: self.stream)
        self.stream, self.ordinary_memory = 0, []
        self.driver = ctypes.CDLL(str(library))

    def __getitem__(self, name):
        return ctypes.c_int.in_dll(self.driver, f"simulated_{name}").value

    def __setitem__(self, name, value):
        ctypes.c_int.in_dll(self.driver, f"simulated_{name}").value = value

    def current_device(self):
        return 0

    def graph_methods(self):
        return Graph._begin, Graph._end, Graph._replay

    def graph_memory(self):
        return TorchGraphMemory(self.ordinary_memory)

    def is_capturing(self, device):
        return bool(self["capturing"])

    def samples(self, device):
        return _cuda.make_samples("cpu")

    def debugger(self, rig, **settings):
        """Tensors count as the GPU's while `holds_tensors`. The kernel is checked in step 0."""

        class OnGpu(torch.Tensor):
            is_cpu = staticmethod(lambda _: not self.holds_tensors)
            is_cuda = staticmethod(lambda _: True)
            get_device = staticmethod(lambda _: 0)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(_cuda, "find_cuda", lambda: self)
            patch.setattr(_native_callbacks, "TENSOR_BASE", OnGpu)
            debugger = rig.debugger(**settings)
        self.holds_tensors = True
        with debugger.record(mlp()):
            torch.neg(torch.ones(1))
        self["reductions"] = self["tensors"] = self["waits"] = 0
        return debugger


class Graph(TorchDispatchMode):
    """Runs the captured operators again into the same memory, with our launches between them.

    Unlike a real one, it also runs them during the capture.
    """

    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu
        # A real graph's methods are C functions, whose calls Python 3.11 doesn't inline.
        self.replay = functools.partial(Graph._replay, self)

    @contextlib.contextmanager
    def capture(self):
        functools.partial(Graph._begin, self)()
        with self:
            yield self
        functools.partial(Graph._end, self)()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self._take_launches()
        result = operator(*args, **kwargs or {})
        if not operator.is_view:
            # Aliases keep the memory, and let autograd take a gradient over as it usually does.
            alias = functools.partial(_pytree.tree_map_only, torch.Tensor, torch.ops.aten.detach)
            self._work.append(
                functools.partial(_run_again, operator, *alias((args, kwargs, result)))
            )
        return result

    def _begin(self):
        self._work, self._launches = [], self._gpu["captured"]
        self._gpu["capturing"] = 1

    def _end(self):
        self._take_launches()
        self._gpu["capturing"] = 0

    def _replay(self):
        for work in self._work:
            work()

    def _take_launches(self):
        for launch in range(self._launches, self._gpu["captured"]):
            self._work.append(functools.partial(self._gpu.driver.simulated_replay, launch))
        self._launches = self._gpu["captured"]


def _run_again(operator, args, kwargs, result):
    # A real replay makes no Python call, so this goes around the `__call__` that is recorded.
    fresh = operator._op(*args, **kwargs or {})
    olds, news = (_pytree.tree_flatten(each)[0] for each in (result, fresh))
    for old, new in zip(olds, news, strict=True):
        torch.ops.aten.copy_._op(old, new)
