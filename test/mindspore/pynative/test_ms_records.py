"""What msprobe can't record on the CPU, or records wrongly, checked against NumPy."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import mint, nn, ops
from mindspore.common.initializer import initializer

from support.mindspore.rig import describes, mlp, train_step
from support.mindspore.scenarios import numbers, swish

pytestmark = pytest.mark.quick


def test_jit_function_has_both_records_and_hides_its_operators(rig):
    x, scale = numbers(3, 4), numbers(3, 4, seed=1)
    with rig.debugger(level="L1").record():
        ms.grad(lambda a, b: swish(a, b).sum(), (0, 1))(x, scale)
    records = rig.records()
    assert list(records) == [
        "Jit.swish.0.forward", "Tensor.sum.0.forward", "Tensor.sum.0.backward",
        "Jit.swish.0.backward"
    ]  # fmt: skip
    a, b = x.asnumpy().astype(float), scale.asnumpy().astype(float)
    gate = 1 / (1 + np.exp(-a * b))
    assert describes(records["Jit.swish.0.forward"]["output"][0], a * gate)
    backward = records["Jit.swish.0.backward"]
    assert describes(backward["input"][0], np.ones((3, 4)))
    assert describes(backward["output"][0], gate + a * b * gate * (1 - gate))
    assert describes(backward["output"][1], a * a * gate * (1 - gate))


class Compiled(nn.Cell):
    def __init__(self):
        super().__init__()
        self.inner = nn.Dense(4, 4)

    @ms.jit
    def construct(self, x):
        return self.inner(x)


def test_compiled_cell_is_one_unit_and_its_children_are_declared_unseen(rig):
    model, x = nn.SequentialCell(Compiled()), numbers(3, 4)
    with rig.debugger().record(model):
        _, (of_input, _) = train_step(model, x)
    records = rig.records()
    for name in ("Cell.0.Compiled.{}.0", "Jit.Compiled.0.{}"):
        assert describes(records[name.format("forward")]["output"][0], model(x))
        assert describes(records[name.format("backward")]["output"][0], of_input)
    assert any("0.inner is not recorded" in sentence for sentence in rig.unseen())


class Twice(nn.Cell):
    def construct(self, x, index, *, shift):
        return x * x + ops.gather(x, index, 0) + shift


def test_backward_output_is_the_share_that_went_through_the_cell(rig):
    model, x, index = nn.CellList([Twice()]), numbers(3), ms.Tensor([0, 0, 2])

    def loss(x):
        hidden = ops.tanh(x)
        return (model[0](hidden, index, shift=ops.exp(hidden)) + hidden).sum()

    with rig.debugger(level="L0").record(model):
        ms.grad(loss)(x)
    share, of_index = rig.records()["Cell.0.Twice.backward.0"]["output"]
    assert describes(share, 2 * np.tanh(x.asnumpy()) + [2, 0, 1])
    assert of_index is None


def test_share_leaves_out_a_tensor_that_the_cell_was_handed_beforehand(rig):
    class Biased(nn.Cell):
        def construct(self, x):
            return x * self.bias

    model, x = nn.CellList([Biased()]), numbers(3)

    def loss(x):
        model[0].bias = ops.exp(x)
        return model[0](x).sum()

    with rig.debugger(level="L0").record(model):
        ms.grad(loss)(x)
    assert describes(rig.records()["Cell.0.Biased.backward.0"]["output"][0], np.exp(x.asnumpy()))


def test_gradient_of_a_broadcast_argument_has_its_shape(rig):
    x, row = numbers(3, 4), numbers(4, seed=1)
    with rig.debugger(level="L1").record():
        ms.grad(lambda a, b: ops.cat([ops.mul(a, b), a]).sum(), (0, 1))(x, row)
    records = rig.records()
    assert describes(records["Functional.mul.0.backward"]["output"][1], x.asnumpy().sum(0))
    assert [each["shape"] for each in records["Functional.cat.0.backward"]["output"]] == [
        [3, 4]
    ] * 2


def test_parameter_gradients_are_those_returned_in_every_step(rig):
    debugger, model = rig.debugger(level="L0"), mlp()
    optimizer = nn.Adam(model.trainable_params())
    model[2].bias.requires_grad = False
    for step in range(2):
        with debugger.record(model):
            _, (_, gradients) = train_step(model)
            optimizer((*gradients, ops.zeros(2)))
        records = rig.records(step)
        assert describes(records["Cell.0.Dense.parameters_grad"]["weight"][0], gradients[0])
        assert list(records["Cell.2.Dense.parameters_grad"]) == ["weight"]


def test_recomputed_cell_is_marked_and_has_its_gradients(rig):
    model = nn.SequentialCell(mlp())
    model[0].recompute()
    with rig.debugger(level="L0").record(model):
        _, (of_input, gradients) = train_step(model)
    records = rig.records()
    marks = [
        records[f"Cell.0.0.Dense.forward.{n}"]["tensortap"].get("is_recompute") for n in (0, 1)
    ]
    assert marks == [None, True]
    assert describes(records["Cell.0.0.Dense.backward.1"]["output"][0], of_input)
    assert describes(records["Cell.0.SequentialCell.backward.0"]["output"][0], of_input)
    assert describes(records["Cell.0.0.Dense.parameters_grad"]["weight"][0], gradients[0])


def test_cell_with_its_own_bprop(rig):
    class Flipped(nn.Cell):
        def construct(self, x):
            return x + x

        def bprop(self, x, out, dout):
            return (-dout,)

    model = nn.SequentialCell(Flipped())
    with rig.debugger(level="L0").record(model):
        _, (of_input, _) = train_step(model, numbers(3))
    assert describes(rig.records()["Cell.0.Flipped.backward.0"]["output"][0], of_input)


def test_a_cells_own_hooks_lie_outside_its_record(rig):
    model, x = nn.SequentialCell(nn.Tanh()), numbers(3)
    model[0].register_forward_pre_hook(lambda cell, args: (args[0] + args[0],))
    model[0].register_forward_hook(lambda cell, args, output: -output)
    with rig.debugger(level="L0").record(model):
        model(x)
    record = rig.records()["Cell.0.Tanh.forward.0"]
    assert describes(record["input_args"][0], 2 * x.asnumpy())
    assert describes(record["output"][0], np.tanh(2 * x.asnumpy()))
    assert len(model[0]._forward_hook) == len(model[0]._forward_pre_hook) == 1


def test_in_place_call_shows_old_and_new_values(rig):
    total = ms.Parameter(ms.Tensor(np.zeros((300, 300), np.float32)), "total")
    ones = ms.Tensor(np.ones((300, 300), np.float32))
    with rig.debugger(level="L1").record():
        for _ in range(3):
            ops.assign_add(total, ops.matmul(ones, ones))
    seen = [r["input_args"][0]["Max"] for name, r in rig.records().items() if "assign" in name]
    assert seen == [0, 300, 600]


def test_views_and_bfloat16_are_read_and_saved_in_logical_order(rig):
    x = numbers(4, 6)
    tensors = [mint.transpose(x, 0, 1)[1:], mint.broadcast_to(x[0], (3, 6)), x.astype(ms.bfloat16)]
    with rig.debugger(level="L1", task="tensor").record():
        for tensor in tensors:
            ops.shape(tensor)
    for tensor, record in zip(tensors, rig.records().values(), strict=True):
        saved = rig.saved(record["input_args"][0])
        assert describes(record["input_args"][0], tensor)
        assert saved.dtype == np.float32
        assert np.array_equal(saved, tensor.astype(ms.float32).asnumpy())


def test_unreadable_tensor_gets_null_statistics_and_a_reason(rig):
    lazy = initializer("ones", (2, 3))
    with rig.debugger(level="L1").record():
        ops.is_tensor(lazy)
    [description] = rig.records()["Functional.is_tensor.0.forward"]["input_args"]
    assert (description["shape"], description["Max"]) == ([2, 3], None)
    assert "initializer" in description["tensortap"]["reason"]
    assert lazy.has_init


def test_array_is_described_as_one(rig):
    array = np.arange(6).reshape(2, 3)[:, ::-1]
    with rig.debugger(level="L1").record():
        ops.is_tensor(array)
    [description] = rig.records()["Functional.is_tensor.0.forward"]["input_args"]
    assert (description["type"], description["dtype"]) == ("numpy.ndarray", "int64")
    assert describes(description, array)


def test_call_that_raises_keeps_its_inputs_and_recording_goes_on(rig):
    with rig.debugger(level="L1").record():
        with pytest.raises((TypeError, ValueError)):
            ops.softmax(numbers(3), axis="last")
        ops.tanh(numbers(3))
    failed, later = rig.records().values()
    assert ("output" in failed, "output" in later) == (False, True)


def test_nan_is_seen_although_mindspores_max_skips_it(rig):
    with rig.debugger(level="L1", task="overflow_check").record():
        ops.div(ms.Tensor([4.0, 0.0, 1.0]), ms.Tensor([1.0, 0.0, 1.0]))
    (result,) = rig.records()["Functional.div.0.forward"]["output"]
    assert (np.isnan(result["Max"]), result["tensortap"]["nan"]) == (True, 1)


def test_dropout_keeps_dropping(rig):
    ones = ms.Tensor(np.ones(1000, np.float32))
    with rig.debugger(level="L1").record():
        result = ops.dropout(ones, 0.5)
    assert result.asnumpy().min() == 0
    assert describes(rig.records()["Functional.dropout.0.forward"]["output"][0], result)
