"""One transformer in both frameworks, with the same weights, and both dumped by one process."""

import math

import mindspore as ms
import numpy as np
import pytest

from support.cli import verdict
from support.descriptions import sketch_of
from support.dump_rig import DumpRig
from support.mindspore.transformer import Decoder as MindsporeDecoder

SIZES = {"words": 11, "width": 8, "heads": 2, "depth": 2}
LENGTH = 5


def torch_decoder(words, width, heads, depth):
    import torch
    from torch import nn

    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
            self.softmax = nn.Softmax(-1)

        def forward(self, x, future):
            parts = (
                each(x).unflatten(2, (heads, -1)) for each in (self.query, self.key, self.value)
            )
            query, key, value = (part.transpose(1, 2) for part in parts)
            scores = (query @ key.mT / math.sqrt(width / heads)).masked_fill(future, -1e4)
            return self.out((self.softmax(scores) @ value).transpose(1, 2).flatten(2))

    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.before_attention = nn.LayerNorm(width)
            self.attention = Attention()
            self.before_mlp = nn.LayerNorm(width)
            self.mlp = nn.Sequential(
                nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
            )

        def forward(self, x, future):
            x = x + self.attention(self.before_attention(x), future)
            return x + self.mlp(self.before_mlp(x))

    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding = nn.Embedding(words, width)
            self.layers = nn.ModuleList(Layer() for _ in range(depth))
            self.head = nn.Linear(width, words)

        def forward(self, tokens, targets):
            x = self.embedding(tokens)
            for layer in self.layers:
                x = layer(x, torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1))
            return nn.functional.cross_entropy(self.head(x).flatten(0, 1), targets.flatten())

    return Decoder()


def by_place(records):
    """Drops the prefix and the class, which differ, from each name."""
    places = {}
    for name, record in records.items():
        _, *parts = name.split(".")
        del parts[-2 if name.endswith("parameters_grad") else -3]
        places[".".join(parts)] = record
    return places


def floats_in(value):
    if isinstance(value, dict) and "shape" in value:
        return [value] if "float" in value["dtype"].lower() else []
    if isinstance(value, dict):
        # Gradients of parameters come in any order, and only PyTorch's is called "weight".
        value = [value[key] for key in sorted(value, key=lambda key: key in {"bias", "beta"})]
    return (
        [tensor for item in value for tensor in floats_in(item)] if isinstance(value, list) else []
    )


def dump_both(rig, level):
    """Returns the original's rig, the port, and a function that dumps its next step."""
    import torch

    from tensortap import pytorch

    torch.manual_seed(0)
    original, port = torch_decoder(**SIZES), MindsporeDecoder(**SIZES, length=LENGTH)
    for theirs, ours in zip(original.parameters(), port.trainable_params(), strict=True):
        ours.set_data(ms.Tensor(theirs.detach().numpy()))
    tokens, targets = np.random.default_rng(0).integers(SIZES["words"], size=(2, 2, LENGTH))

    other = DumpRig(rig.folder / "pytorch")
    with pytorch.PrecisionDebugger(level=level, dump_path=other.dump_path).record(original):
        original(torch.from_numpy(tokens), torch.from_numpy(targets)).backward()
    debugger = rig.debugger(level=level)

    def dump():
        with debugger.record(port):
            ms.grad(port, None, port.trainable_params())(
                ms.Tensor(tokens), ms.Tensor(targets, ms.int32)
            )

    dump()
    return other, port, dump


def test_module_records_agree(rig):
    other, _, _ = dump_both(rig, "L0")
    expected, actual = by_place(other.records()), by_place(rig.records())
    assert list(actual) == list(expected)
    compared = 0
    for name in expected:
        for theirs, ours in zip(floats_in(expected[name]), floats_in(actual[name]), strict=True):
            # A key's bias has no gradient but rounding noise, which the floor allows for.
            margin = 1e-4 * theirs["Norm"] + 1e-7
            assert ours["shape"] == theirs["shape"], name
            for key in ("Max", "Min", "Mean", "Norm"):
                assert ours[key] == pytest.approx(theirs[key], abs=margin), name
            assert np.allclose(sketch_of(ours), sketch_of(theirs), 0, margin), name
            compared += 1
    assert compared > 150


@pytest.mark.parametrize("level", ["L0", "mix"])
def test_compare_follows_the_port(rig, level):
    original, port, dump = dump_both(rig, level)
    report = verdict("compare", original.dump_path, rig.dump_path)
    assert report["diverged"] is False, report["first"]
    assert report["dumps"][0]["compared"] > 70
    port.layers[1].before_mlp.epsilon = 1e-2
    port.layers[1].before_mlp.layer_norm = ms.ops.LayerNorm(-1, -1, 1e-2)
    dump()
    first = verdict("compare", original.dump_path / "step0", rig.dump_path / "step1")["first"]
    assert first["module"] == "layers.1.before_mlp (LayerNorm)"
