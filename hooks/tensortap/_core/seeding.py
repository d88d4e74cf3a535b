"""Holds the part of seed_all that is the same in every framework."""

from __future__ import annotations

import operator
import os
import random

from tensortap._errors import UsageError


def seed_host(seed: int, mode: bool, rm_dropout: bool) -> int:
    """Check seed_all's arguments, seed Python and NumPy, and return the seed as a plain int."""
    if isinstance(seed, bool) or not hasattr(seed, "__index__") or not 0 <= seed < 2**32:
        raise UsageError(f"The seed is {seed!r}. Pass an integer from 0 to {2**32 - 1}.")
    for name, flag in (("mode", mode), ("rm_dropout", rm_dropout)):
        if not isinstance(flag, bool):
            raise UsageError(f"{name} is {flag!r}. Pass True or False.")
    seed = operator.index(seed)
    os.environ["PYTHONHASHSEED"] = str(seed)
    os.environ["HCCL_DETERMINISTIC"] = str(mode)
    random.seed(seed)
    try:
        import numpy as np  # torch runs without NumPy, so we must too.
    except ImportError:
        return seed
    np.random.seed(seed)
    return seed
