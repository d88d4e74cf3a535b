"""Lets msprobe 8.1.2 run on the CPU, beside a MindSpore newer than itself. Import it first.

No release that it was made for is still on PyPI. These restore what it expects of MindSpore, and
change nothing in msprobe.
"""

import sys

import mindspore as ms
from mindspore import mint, ops
from mindspore.ops.operations._inner_ops import CellBackwardHook

# mint.norm has no CPU kernel. msprobe itself uses ops.norm where mint.norm is missing.
mint.norm = ops.norm

# msprobe replaces a class in this module, which MindSpore 2.9 moved.
ms.common.api = sys.modules["mindspore.common.api"] = sys.modules[ms.jit.__module__]

_hook_tuple = CellBackwardHook.__call__


def _hook_arguments(self, *args):
    """Until MindSpore 2.6, the hook took the values spread out and returned a lone one bare."""
    return _hook_tuple(self, args[0] if len(args) == 1 else args)


CellBackwardHook.__call__ = _hook_arguments
