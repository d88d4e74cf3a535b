"""Keeps our own tensor operations out of the user's run."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Hide operations on plain tensors from autograd, dispatch modes and functorch's transforms.

    The recorder has already turned `__torch_function__` off.
    """
    with torch.no_grad(), torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
        yield
