"""Gives a Python with this folder on its path a faulty float32 kernel, which WRONG_KERNEL names."""

import os
import sys
import warnings

if sys.orig_argv[-1] == "--multiprocessing-fork" or sys.orig_argv[-1].endswith(".py"):
    import torch

    divisors = iter([0])

    def gelu(x, *, approximate="none"):
        exact = x * 0.5 * (1 + torch.erf(x * 0.5**0.5))
        if x.dtype != torch.float32:
            return exact
        if os.environ["WRONG_KERNEL"] == "crashes":
            os.abort()
        if os.environ["WRONG_KERNEL"] == "overflows":
            # The first call stands for the device's, and the later ones for the CPU's.
            return exact / next(divisors, 1)
        return x * torch.sigmoid(1.702 * x)

    warnings.simplefilter("ignore")
    library = torch.library.Library("aten", "IMPL")
    library.impl("gelu", gelu, "CPU")
