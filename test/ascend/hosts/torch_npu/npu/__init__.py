"""The module `torch.npu`, after torch_npu/npu/__init__.py and the files that it imports."""

import contextlib

import torch

from torch_npu import _C, _cann
from torch_npu._device import device as _device
from torch_npu.npu import amp, utils

__all__ = [
    "Stream",
    "amp",
    "current_device",
    "current_stream",
    "device_count",
    "get_rng_state",
    "graph",
    "is_available",
    "is_current_stream_capturing",
    "is_initialized",
    "set_device",
    "set_rng_state",
    "stream",
    "synchronize",
    "utils",
]

init = _lazy_init = _cann.start


def is_initialized():
    return _cann.is_initialized


def is_available():
    return True


def device_count():
    return 1


def set_device(device):
    init()


def current_device():
    init()
    return 0


def synchronize(device=None):
    _device.wait()
    _cann.synchronize()


def get_amp_supported_dtype():
    return [torch.float16, torch.bfloat16, torch.float32]


def set_compile_mode(jit_compile=False):
    _device.jit_compile = jit_compile


def is_jit_compile_false():
    return not _device.jit_compile


# The device shares the CPU's generator, so a seeded model gets the same weights on both.


def _is_in_bad_fork():
    return False


def manual_seed(seed):
    pass


manual_seed_all = manual_seed


def get_rng_state(device="npu"):
    return torch.get_rng_state()


def set_rng_state(state, device="npu"):
    torch.set_rng_state(state)


def device(index):
    return contextlib.nullcontext()


class Stream:
    """See torch_npu/npu/streams.py."""

    device = "npu:0"
    _made = 0

    def __init__(self, stream_id=None):
        if stream_id is None:
            stream_id = Stream._made = Stream._made + 1
        self.stream_id = stream_id

    @property
    def npu_stream(self):
        """See NPUStream::stream in torch_npu/csrc/core/npu/NPUStream.cpp."""
        _device.drain_queue()
        return self.stream_id

    def synchronize(self):
        _device.wait(self.stream_id)

    def __eq__(self, other):
        return isinstance(other, Stream) and self.stream_id == other.stream_id

    def __hash__(self):
        return hash((self.npu_stream, self.device))


def current_stream(device=None):
    return Stream(_device.stream_id)


@contextlib.contextmanager
def stream(chosen):
    previous, _device.thread.stream_id = _device.stream_id, chosen.stream_id
    try:
        yield
    finally:
        _device.thread.stream_id = previous


class NPUGraph(_C._NPUGraph):
    """See torch_npu/npu/graphs.py, here and below."""

    def capture_begin(self, pool=None, capture_error_mode="global"):
        super().capture_begin(pool=pool, capture_error_mode=capture_error_mode)

    def replay(self):
        super().replay()


def is_current_stream_capturing():
    return _device.capture is not None


@contextlib.contextmanager
def graph(npu_graph):
    synchronize()
    with stream(Stream()):
        npu_graph.capture_begin()
        try:
            yield
        finally:
            npu_graph.capture_end()


def init_dump():
    """This and the next two discard their results, as in torch_npu/npu/npu_config.py."""
    init()
    _cann.host.init_dump()


def set_dump(config):
    init()
    _cann.host.set_dump(config)


def finalize_dump():
    init()
    _cann.host.finalize_dump()
