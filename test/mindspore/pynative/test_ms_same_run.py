"""With the dump and without it, the run is the same run."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import mindspore as ms
import numpy as np
import pytest
from mindspore import mint, nn, ops

from support.mindspore.rig import mlp, train_step
from support.mindspore.scenarios import Block, numbers, with_fixed_weights


def bits_of_training(around_step):
    """The input feeds a residual and three projections, so any regrouping of sums would show."""
    ms.set_seed(3)
    model = with_fixed_weights(Block())
    optimizer = nn.Momentum(model.trainable_params(), 0.01, 0.9)
    x, mask = numbers(2, 5, 8), ms.Tensor(np.triu(np.ones((5, 5), bool), 1))
    bits = []
    for _ in range(2):
        with around_step(model):
            loss, (of_input, gradients) = train_step(model, x, mask)
            optimizer(gradients)
        bits += [each.asnumpy().tobytes() for each in (loss, of_input, *gradients)]
    return bits + [each.asnumpy().tobytes() for each in model.trainable_params()]


@pytest.mark.quick
@pytest.mark.parametrize(
    "settings",
    [
        {"level": "L0"},
        {"level": "L1", "summary_mode": "md5"},
        {"task": "tensor"},
        {"task": "overflow_check"},
    ],
    ids=str,
)
def test_loss_and_gradients_keep_their_bits(rig, settings):
    plain = bits_of_training(lambda model: memoryview(b""))
    assert bits_of_training(rig.debugger(**settings).record) == plain
    assert rig.read("manifest", 1)["complete"]
    assert bool(rig.records(1)) == (settings.get("task") != "overflow_check")


def test_random_draws_are_the_same(rig):
    def draws():
        ms.set_seed(5)
        model = nn.SequentialCell(nn.Dense(4, 50), nn.Dropout(p=0.5)).set_train()
        return model, lambda: [train_step(model)[0].asnumpy().tobytes() for _ in range(2)]

    plain = draws()[1]()
    model, run = draws()
    with rig.debugger().record(model):
        assert run() == plain
    assert plain[0] != plain[1]


def test_no_function_is_compiled_again(rig):
    compilations = []

    @ms.constexpr(reuse_result=False)
    def count():
        compilations.append(1)
        return 1

    debugger, model = rig.debugger(step=[1, 3]), mlp()

    @ms.jit
    def shrink(weight):
        return weight * count()

    train_step(model)
    shrink(model[0].weight)
    compilations.clear()
    for _ in range(4):
        with debugger.record(model):
            train_step(model)
            shrink(model[0].weight)
    assert compilations == []
    assert "Jit.shrink.0.forward" in rig.records(3)


@pytest.mark.parametrize("mode", ["trace", "bytecode"])
def test_other_capture_modes_still_compile_and_are_declared_unseen(rig, mode):
    # The tracer fails on a stack with a frame that has no source, as xdist's has.
    ThreadPoolExecutor().submit(check_capture_mode, rig, mode).result()


def check_capture_mode(rig, mode):
    model, x = mlp(), numbers(3, 4)

    def forward(x):
        return ops.tanh(model(x))

    plain = ms.jit(forward, capture_mode=mode)(x).asnumpy()

    def same_forward(x):
        return ops.tanh(model(x))

    compiled, debugger = ms.jit(same_forward, capture_mode=mode), rig.debugger()
    for step in range(2):
        with debugger.record(model):
            result = compiled(x)
            ops.neg(result)
        assert np.array_equal(result.asnumpy(), plain)
        assert list(rig.records(step)) == ["Functional.neg.0.forward"]
        assert any("not recorded" in sentence for sentence in rig.unseen(step))


@pytest.mark.parametrize("level", ["L0", "L1"])
def test_error_of_a_kernel_in_the_background_still_reaches_the_user(rig, level):
    class Unrunnable(nn.Cell):
        def construct(self, x):
            return mint.exp2(x)  # It has no kernel for the CPU.

    model, x = nn.SequentialCell(Unrunnable()), numbers(3)
    with pytest.raises(RuntimeError) as plain:
        model(x).asnumpy()
    with pytest.raises(RuntimeError) as dumped, rig.debugger(level=level).record(model):
        model(x).asnumpy()
    assert str(dumped.value) == str(plain.value)


def test_model_is_left_as_it_was(rig):
    model = mlp()
    kinds = {name: type(value) for name, value in vars(model[0]).items()}
    with rig.debugger().record(model):
        train_step(model)
        assert not model[0].weight.hooks()
        twin = copy.deepcopy(model)
        twin(numbers(3, 4))
        pickle.dumps(model[0].weight)
    assert {
        name: type(vars(model[0])[name]) for name in kinds if name[0] != "_"
    }.items() <= kinds.items()
    assert "Cell.0.Dense.forward.1" not in rig.records()


def test_second_order_gradient(rig):
    model, x = nn.SequentialCell(nn.Tanh()), numbers(3)
    curvature = ms.grad(ms.grad(model))
    plain = curvature(x).asnumpy()
    with rig.debugger().record(model):
        assert np.array_equal(curvature(x).asnumpy(), plain)
    assert "Cell.0.Tanh.backward.0" in rig.records()
