"""The loss scaler of torch_npu/npu/amp/grad_scaler.py."""

import functools

import torch

from torch_npu.npu import utils

__all__ = ["GradScaler", "autocast"]

autocast = functools.partial(torch.autocast, "npu")


class GradScaler(torch.amp.GradScaler):
    """It derives from torch's, but calls none of the methods that it overrides."""

    def __init__(self, init_scale=2.0**16):
        self._factor = init_scale
        self._has_cleared_flag = self._has_overflow = False

    def get_scale(self):
        return self._factor

    def scale(self, loss):
        if not self._has_cleared_flag and not utils.is_support_inf_nan():
            utils.clear_npu_overflow_flag()
        self._has_cleared_flag = True
        return loss * self._factor

    def step(self, optimizer, *args, **kwargs):
        parameters = (each for group in optimizer.param_groups for each in group["params"])
        gradients = [each.grad for each in parameters if each.grad is not None]
        found, inverse = torch.zeros((), device="npu"), torch.tensor(1 / self._factor).npu()
        torch._amp_foreach_non_finite_check_and_unscale_(gradients, found, inverse)
        self._has_overflow = found.item() > 0
        return None if self._has_overflow else optimizer.step(*args, **kwargs)

    def update(self):
        if self._has_overflow:
            self._factor /= 2
        self._has_cleared_flag = self._has_overflow = False
