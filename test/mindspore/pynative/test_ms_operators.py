"""The operators that msprobe leaves out are in calls.json, checked against NumPy."""

import mindspore as ms
import numpy as np
import pytest

from support.mindspore.rig import describes
from support.mindspore.scenarios import numbers

pytestmark = pytest.mark.quick


def test_indexing_and_syntax(rig):
    x, rows, target = numbers(4, 3), ms.Tensor([2, 0]), numbers(2, 3, seed=1)
    mask = x > 0
    with rig.debugger(level="L1").record():
        gradient = ms.grad(lambda a: a[rows][1:].square().sum())(x)
        inverse = ~mask
        target[0] = 7
    calls = rig.extra_calls()
    assert describes(calls["Op.Tensor.__getitem__.0.forward"]["output"][0], x.asnumpy()[[2, 0]])
    assert describes(calls["Op.Tensor.__getitem__.0.backward"]["output"][0], gradient)
    (view,) = calls["Op.Tensor.__getitem__.1.forward"]["output"]
    assert view["shape"] == [1, 3] and "view" in view["tensortap"]["reason"]
    (inverted,) = calls["Op.Tensor.__invert__.0.forward"]["output"]
    assert inverted["tensortap"]["zeros"] == np.sum(~inverse.asnumpy())
    assert describes(calls["Op.Tensor.__setitem__.0.forward"]["output"][0], target)
    assert rig.unseen() == []


def test_a_custom_function_is_one_call(rig):
    class Triple(ms.common._Function):
        @staticmethod
        def forward(context, x):
            return x * 3

        @staticmethod
        def backward(context, gradient):
            return gradient * 3

    x = numbers(2, 3)
    with rig.debugger(level="L1").record():
        gradient = ms.grad(lambda a: Triple.apply(a).square().sum())(x)
    calls = rig.extra_calls()
    assert describes(calls["Function.Triple.0.forward"]["output"][0], 3 * x.asnumpy())
    assert describes(calls["Function.Triple.0.backward"]["output"][0], gradient)
    assert "Tensor.__mul__.0.forward" in rig.records()
