"""The part of torch_npu.npu that concerns dumps. Like the real one, it starts ACL at first use."""

import atexit

from ascend_rig import Host

host = Host.in_process("extension")

_REPEAT_INITIALIZE = 100002
_device = None


def init():
    if not is_initialized():
        set_device(0)


def is_initialized():
    return _device is not None


def is_available():
    return True


def device_count():
    return 8


def set_device(device):
    global _device
    if not is_initialized():
        code = host.init()
        if code == 0:  # Otherwise ACL is someone else's to shut down.
            atexit.register(host.finalize)
        elif code != _REPEAT_INITIALIZE:
            _check(code)
    _check(host.set_device(device))
    _device = device


def current_device():
    init()
    return _device


def synchronize():
    host.set_device(current_device())  # Each thread needs its context.
    _check(host.synchronize())


# These three discard their results, as the real ones do.
def init_dump():
    init()
    host.init_dump()


def set_dump(config):
    init()
    host.set_dump(config)


def finalize_dump():
    init()
    host.finalize_dump()


def _check(code):
    if code:
        raise RuntimeError(f"NPU function error, error code is {code}")
