"""Finds the private parts of MindSpore that we use, wherever each version keeps them."""

from __future__ import annotations

import importlib
import re
import sys
from typing import Any

import mindspore as ms
from mindspore import _c_expression

from tensortap._errors import ConfigError

# This is the first version whose autograd nodes can be hooked. Before it, seeing a gradient meant
# adding a node.
_OLDEST = (2, 7, 1)

if tuple(map(int, re.findall(r"\d+", ms.__version__)[: len(_OLDEST)])) < _OLDEST:
    raise ConfigError(
        f"This is MindSpore {ms.__version__}, and tensortap needs 2.7.1 or later, the first in "
        "which gradients can be read without changing them. Upgrade MindSpore."
    )

native: Any = _c_expression
jit: Any = sys.modules[ms.jit.__module__]
executor: Any = native.PyNativeExecutor_.get_instance()
tracing: Any = importlib.import_module(".jit_trace", jit.__package__)
