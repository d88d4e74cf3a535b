"""A device guard that lets an autograd hook raise, as a real backend's does.

torch calls a Python backend's guard while a hook's exception is still set, which would abort the
process. So the guard takes the exception, and the backward call raises it.
"""

import functools
import itertools

import torch

_PRIVATE_USE = torch._C._autograd.DeviceType.PrivateUse1
_calls = itertools.count()
_taken = []


class Guard(torch._C._acc.DeviceGuard):
    def type_(self):
        try:
            _calls.__next__()  # It fails if an exception is set, and names that as the cause.
        except SystemError as error:
            _taken.append(error.__cause__)
        return _PRIVATE_USE


def _raising_what_was_taken(run_backward):
    @functools.wraps(run_backward)
    def run(*args, **kwargs):
        try:
            return run_backward(*args, **kwargs)
        finally:
            if _taken:
                raise _taken.pop()

    return run


torch.autograd._engine_run_backward = _raising_what_was_taken(torch.autograd._engine_run_backward)
