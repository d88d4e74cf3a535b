"""Gives a Python with this folder on its path a faulty float32 kernel, which WRONG_KERNEL names."""

import os
import sys
import warnings

if sys.orig_argv[-1] == "--multiprocessing-fork" or sys.orig_argv[-1].endswith(".py"):
    import torch

    def gelu(x, *, approximate="none"):
        exact = x * 0.5 * (1 + torch.erf(x * 0.5**0.5))
        if x.dtype != torch.float32:
            return exact
        if os.environ["WRONG_KERNEL"] == "crashes":
            os.abort()
        return (
            exact / 0 if os.environ["WRONG_KERNEL"] == "overflows" else x * torch.sigmoid(1.702 * x)
        )

    warnings.simplefilter("ignore")
    library = torch.library.Library("aten", "IMPL")
    library.impl("gelu", gelu, "CPU")
