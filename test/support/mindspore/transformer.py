"""Defines a small decoder in MindSpore. test_ms_twin.py has the same one in PyTorch."""

import math

import mindspore as ms
import numpy as np
from mindspore import nn, ops


class Attention(nn.Cell):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.out = (nn.Dense(width, width) for _ in range(4))
        self.softmax = nn.Softmax(-1)

    def construct(self, x, future):
        batch, length, width = x.shape
        query, key, value = (
            each(x).reshape(batch, length, self.heads, -1).swapaxes(1, 2)
            for each in (self.query, self.key, self.value)
        )
        scores = ops.matmul(query, key.swapaxes(2, 3)) / math.sqrt(width / self.heads)
        mixed = ops.matmul(self.softmax(scores.masked_fill(future, -1e4)), value)
        return self.out(mixed.swapaxes(1, 2).reshape(batch, length, width))


class Layer(nn.Cell):
    def __init__(self, width, heads):
        super().__init__()
        self.before_attention = nn.LayerNorm((width,), epsilon=1e-5)
        self.attention = Attention(width, heads)
        self.before_mlp = nn.LayerNorm((width,), epsilon=1e-5)
        self.mlp = nn.SequentialCell(
            nn.Dense(width, 4 * width), nn.GELU(), nn.Dense(4 * width, width)
        )

    def construct(self, x, future):
        x = x + self.attention(self.before_attention(x), future)
        return x + self.mlp(self.before_mlp(x))


class Decoder(nn.Cell):
    def __init__(self, words, width, heads, depth, length):
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        self.layers = nn.CellList([Layer(width, heads) for _ in range(depth)])
        self.head = nn.Dense(width, words)
        self.future = ms.Tensor(np.triu(np.ones((length, length), bool), 1))

    def construct(self, tokens, targets):
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x, self.future)
        return ops.cross_entropy(self.head(x).reshape(targets.size, -1), targets.reshape(-1))
