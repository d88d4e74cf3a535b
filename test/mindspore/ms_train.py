"""A MindSpore script that knows nothing of tensortap: `ms_train.py LOOP...`.

Each loop trains for three steps. With several, each runs in a fork, in a folder of its name.
"""

import os
import sys

import mindspore as ms
import numpy as np
from mindspore import nn, ops
from mindspore.mint import distributed


def make():
    ms.set_seed(0)
    net = nn.SequentialCell(nn.Dense(4, 8), nn.ReLU(), nn.Dense(8, 2))
    numbers = np.random.default_rng(0).standard_normal((9, 6)).astype(np.float32)
    batches = [(ms.Tensor(part[:, :4]), ms.Tensor(part[:, 4:])) for part in np.split(numbers, 3)]
    return net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.1), batches


def functional(reduce=tuple, is_compiled=False):
    net, loss_of, optimizer, batches = make()

    def forward(x, y):
        return loss_of(net(x), y)

    gradients_of = ms.value_and_grad(forward, None, optimizer.parameters)

    def train_step(x, y):
        loss, gradients = gradients_of(x, y)
        optimizer(reduce(gradients))
        return loss

    step = ms.jit(train_step) if is_compiled else train_step
    for batch in batches:
        print(step(*batch).asnumpy().tobytes().hex())


def jit():
    functional(is_compiled=True)


def model_train():
    net, loss_of, optimizer, batches = make()
    rows = ms.dataset.GeneratorDataset(
        [[t.asnumpy() for t in b] for b in batches], ["x", "y"], shuffle=False
    )
    ms.Model(net, loss_of, optimizer).train(1, rows, dataset_sink_mode=False)


def skipping():
    class Skipping(nn.TrainOneStepCell):
        """Never calls its optimizer, like a loss scaler's cell, which can't run on the CPU."""

        def construct(self, x, y):
            return self.grad_no_sens(self.network, self.weights)(x, y)

    net, loss_of, optimizer, batches = make()
    step = Skipping(nn.WithLossCell(net, loss_of), optimizer)
    for batch in batches:
        step(*batch)


def graph():
    ms.set_context(mode=ms.GRAPH_MODE)
    model_train()


def inference():
    net = nn.SequentialCell(nn.Dense(4, 8))
    for _ in range(3):
        net(ops.ones((1, 4)))


def data_parallel():
    def reduce(gradients):
        for each in gradients:
            distributed.all_reduce(each)
        return gradients

    ms.communication.init("mccl")
    functional(reduce)


if __name__ == "__main__":
    if len(sys.argv) == 2:
        sys.exit(globals()[sys.argv[1]]())
    for loop in sys.argv[1:]:
        if (child := os.fork()) == 0:
            os.mkdir(loop)
            os.chdir(loop)
            sys.exit(globals()[loop]())
        assert os.waitpid(child, 0)[1] == 0
