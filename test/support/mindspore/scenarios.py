"""Programs that msprobe and tensortap both run: `scenarios.py PACKAGE OUT [NAME...]`.

Each dumps to OUT/NAME, in a fork of its own.
"""

import importlib
import json
import os
import sys
import traceback
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import mint, nn, ops

SCENARIOS = {}


def scenario(name, level="mix", task="statistics", step=(), **settings):
    def add(program):
        config = {"task": task, "level": level, "step": list(step), task: settings}
        SCENARIOS[name] = program, config
        return program

    return add


def numbers(*shape, seed=0):
    return ms.Tensor(np.random.default_rng(seed).standard_normal(shape).astype(np.float32))


def with_fixed_weights(net):
    for seed, parameter in enumerate(net.trainable_params(), 100):
        parameter.set_data(numbers(*parameter.shape, seed=seed) * ms.Tensor(0.4))
    return net


def train(debugger, net, *inputs, steps=1):
    net = with_fixed_weights(net)
    # msprobe's own nodes would give the others gradients too.
    positions = tuple(place for place, each in enumerate(inputs) if each.is_floating_point())
    gradients_of = ms.value_and_grad(net, positions, net.trainable_params())
    for _ in range(steps):
        debugger.start(net)
        gradients_of(*inputs)
        debugger.stop()
        debugger.step()


class Mlp(nn.Cell):
    def __init__(self):
        super().__init__()
        self.body = nn.SequentialCell(nn.Dense(4, 8), nn.ReLU(), nn.Dense(8, 8), nn.Tanh())
        self.head = nn.Dense(8, 2, has_bias=False)
        self.loss = nn.MSELoss()

    def construct(self, x, target):
        hidden = self.body(x)
        return self.loss(self.head(hidden + ops.sigmoid(hidden)), target)


@scenario("mlp_L0", level="L0")
@scenario("mlp_L1", level="L1")
@scenario("mlp_mix")
@scenario("mlp_md5", summary_mode="md5")
@scenario("mlp_tensor", task="tensor")
@scenario("mlp_structure", task="structure")
@scenario("filter_list", list=["body.2", "sigmoid"])
@scenario("filter_tensor_list", tensor_list=["head"])
@scenario("filter_forward_output", data_mode=["forward", "output"])
@scenario("filter_backward", data_mode=["backward"])
@scenario("filter_step", step=[1])
@scenario(
    "filter_scope_cells",
    level="L0",
    scope=["Cell.body.1.ReLU.forward.0", "Cell.head.Dense.forward.0"],
)
@scenario(
    "filter_scope_apis",
    level="L1",
    scope=["Functional.sigmoid.0.forward", "Tensor.__add__.0.backward"],
)
def mlp(debugger, _package):
    train(debugger, Mlp(), numbers(3, 4), numbers(3, 2, seed=1), steps=2)


class Attention(nn.Cell):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = (nn.Dense(8, 8) for _ in range(3))

    def construct(self, x, mask):
        query, key, value = (
            each(x).reshape(2, 5, 2, 4).swapaxes(1, 2)
            for each in (self.query, self.key, self.value)
        )
        scores = ops.matmul(query, key.swapaxes(2, 3)) / 2.0
        weights = ops.softmax(scores.masked_fill(mask, -1e4), axis=-1)
        return ops.matmul(weights, value).swapaxes(1, 2).reshape(2, 5, 8)


class Block(nn.Cell):
    def __init__(self):
        super().__init__()
        self.attention = Attention()
        self.norm = nn.LayerNorm((8,))

    def construct(self, x, mask):
        first, second = ops.split(self.norm(x + self.attention(x, mask)), 4, axis=2)
        return mint.sum(mint.mul(mint.nn.functional.relu(first), mint.exp(second)))


@scenario("attention")
def attention(debugger, _package):
    train(debugger, Block(), numbers(2, 5, 8), ms.Tensor(np.triu(np.ones((5, 5), bool), 1)))


class WithPrimitives(nn.Cell):
    def __init__(self):
        super().__init__()
        self.weight = ms.Parameter(numbers(4, 6), name="kernel")
        self.product = ops.MatMul()
        self.halves = ops.Split(1, 2)
        self.times = ops.Mul()
        self.total = ops.ReduceSum()

    def construct(self, x):
        left, right = self.halves(self.product(x, self.weight))
        return self.total(self.times(self.times(left, right), left))


@scenario("primitives")
def primitives(debugger, _package):
    train(debugger, nn.SequentialCell(WithPrimitives()), numbers(3, 4))


@ms.jit
def swish(x, scale):
    return x * ops.sigmoid(x * scale)


class WithJit(nn.Cell):
    def __init__(self):
        super().__init__()
        self.first = nn.Dense(4, 4)

    def construct(self, x):
        return ops.square(swish(swish(self.first(x), x), x)).sum()


@scenario("jit", level="L1")
def jit(debugger, _package):
    train(debugger, WithJit(), numbers(3, 4))


@scenario("values", level="L1")
@scenario("values_md5", level="L1", summary_mode="md5")
@scenario("values_tensor", level="L1", task="tensor")
def values(debugger, _package):
    x = numbers(2, 3)
    tensors = [
        x.astype(dtype) for dtype in (ms.float16, ms.float64, ms.int32, ms.bool_, ms.complex64)
    ]
    tensors += [ms.Tensor(-2.5), ms.Tensor(7), ms.Tensor(np.zeros((0, 3), np.float32)), x.T]
    debugger.start()
    for tensor in tensors:
        ops.reshape(tensor, tensor.shape[::-1])
    ops.cast(x, ms.float16)
    ops.ones_like(x, dtype=ms.int32)
    ops.cat([x, x], axis=1)
    debugger.stop()
    debugger.step()


@scenario("non_finite", level="L1")
@scenario("overflow", level="L1", task="overflow_check", overflow_nums=2)
def non_finite(debugger, _package):
    """Makes only infinities. MindSpore's max skips a NaN on the CPU, so msprobe would miss it."""
    x, zero = ms.Tensor([4.0, 0.0, -1.0]), ms.Tensor([1.0, 1.0, 0.0])
    debugger.start()
    size = ops.abs(x)
    logarithm = ops.log(size)
    ops.div(size, zero)
    ops.exp(logarithm)
    debugger.stop()
    debugger.step()


@scenario("save", level="debug")
def save(debugger, _package):
    def loss(x):
        hidden = ops.tanh(x)
        debugger.save(hidden, "hidden")
        debugger.save({"pair": [hidden, 3], "rate": 0.5}, "bundle", save_backward=False)
        return ops.square(hidden).sum()

    ms.grad(loss)(numbers(2, 3))
    debugger.step()


@scenario("token_range", level="L0")
def token_range(debugger, _package):
    net = with_fixed_weights(nn.SequentialCell(nn.Dense(4, 4), nn.ReLU()))
    x = numbers(1, 4)
    debugger.start(net, token_range=[1, 2])
    for _ in range(4):
        x = net(x)
    debugger.stop()
    debugger.step()


@scenario("model_train", level="L0")
def model_train(debugger, package):
    net = with_fixed_weights(nn.SequentialCell(nn.Dense(4, 8), nn.ReLU(), nn.Dense(8, 2)))
    columns = {"x": numbers(6, 4).asnumpy(), "y": numbers(6, 2, seed=1).asnumpy()}
    batches = ms.dataset.NumpySlicesDataset(columns, shuffle=False).batch(3)
    model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.1))
    debugger.start(net)
    model.train(1, batches, callbacks=[package.MsprobeStep(debugger)], dataset_sink_mode=False)


def run(package, name, out):
    program, config = SCENARIOS[name]
    file = out / f"{name}.json"
    file.write_text(json.dumps({**config, "dump_path": str(out / name)}))
    program(package.PrecisionDebugger(str(file)), package)


def main(package_name, out, *names):
    if package_name == "msprobe":
        importlib.import_module("support.mindspore.msprobe_on_cpu")
    package = importlib.import_module(f"{package_name}.mindspore")
    Path(out).mkdir(parents=True, exist_ok=True)
    failed = []
    for name in names or SCENARIOS:
        if (child := os.fork()) == 0:
            status = 0
            try:
                run(package, name, Path(out))
            except BaseException:
                traceback.print_exc()
                status = 1
            sys.stdout.flush()
            os._exit(status)
        if os.waitpid(child, 0)[1]:
            failed.append(name)
    return f"failed: {failed}" if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
