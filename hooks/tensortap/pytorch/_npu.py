"""Holds the code that is specific to NPUs.

It never imports torch_npu, since that import could change the run.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

import torch

# CANN's Cast, ReduceSum, ReduceMax and comparisons take these on each chip that doesn't saturate.
_INTEGERS = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_REDUCIBLE_DTYPES = {*_INTEGERS, torch.float16, torch.bfloat16, torch.float32, torch.complex64}
MAX_AXES = 8
# These formats are NCHW, NHWC, ND and NCDHW. In the others, such as FRACTAL_NZ, the elements are
# tiled, and strides don't describe the memory.
_BASE_FORMATS = frozenset({0, 1, 2, 30})
# The task queue begins its one report of a failed launch with these words.
QUEUE_FAILURE = "The Inner error is reported as above"
_REFUSED_FOR_A_CAPTURE = "107027"  # This is CANN's error code.


def package() -> Any:
    """Return torch_npu if the program has imported it, and otherwise None."""
    return sys.modules.get("torch_npu")


def holds(tensor: torch.Tensor) -> bool:
    return tensor.device.type == "npu"


def is_tiled(tensor: torch.Tensor) -> bool:
    return holds(tensor) and int(package().get_npu_format(tensor)) not in _BASE_FORMATS


def suits_operators(tensor: torch.Tensor) -> bool:
    # With jit_compile on, CANN would compile each of our operators for each new shape.
    return (
        tensor.dtype in _REDUCIBLE_DTYPES
        and tensor.dim() + tensor.is_complex() <= MAX_AXES
        and package().npu.is_jit_compile_false()
        and not is_tiled(tensor)
    )


@functools.cache
def saturates() -> bool:
    return not package().npu.utils.is_support_inf_nan()


def overflow_status(device: torch.device) -> torch.Tensor:
    """Return a tensor on the device whose first element is not 0 if the overflow flag is set."""
    room = torch.zeros(8, dtype=torch.float32, device=device)
    return package().npu_get_float_status(room)  # type: ignore[no-any-return]


def wait() -> None:
    """Wait for the device, unless a graph is being captured, during which CANN refuses to wait."""
    npu = getattr(package(), "npu", None)
    if npu and npu.is_initialized() and not getattr(npu, "is_current_stream_capturing", bool)():
        try:
            npu.synchronize()
        except RuntimeError as error:
            if _REFUSED_FOR_A_CAPTURE not in str(error):  # The capture may be another thread's.
                raise
