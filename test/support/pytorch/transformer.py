"""Defines a small transformer and its training loop, for the tests of the training checks."""

import torch
from torch import nn
from torch.nn import functional as F

RULES = [
    {"rule_name": "AnomalyNan"},
    {"rule_name": "AnomalyTurbulence", "args": {"threshold": 20}},
]
EVERYTHING = {
    "ops": ["min", "max", "mean", "norm", "zeros", "nans"],
    **dict.fromkeys(
        ("xy_distribution", "wg_distribution", "param_distribution", "mv_distribution"), True
    ),
    "mg_direction": True,
}


class Block(nn.Module):
    def __init__(self, width, dropout):
        super().__init__()
        self.ln1, self.ln2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.drop = nn.Dropout(dropout)

    def forward(self, x):
        q, k, v = self.qkv(self.ln1(x)).chunk(3, -1)
        scores = q @ k.transpose(-1, -2) / 4
        future = torch.ones_like(scores, dtype=torch.bool).triu(1)
        x = x + self.proj(scores.masked_fill(future, -torch.inf).softmax(-1) @ v)
        return x + self.drop(self.down(F.gelu(self.up(self.ln2(x)))))


class Transformer(nn.Module):
    def __init__(self, width=16, dropout=0.0):
        super().__init__()
        self.embed = nn.Embedding(32, width)
        self.blocks = nn.Sequential(Block(width, dropout), Block(width, dropout))
        self.head = nn.Linear(width, 32)

    def forward(self, tokens):
        return self.head(self.blocks(self.embed(tokens)))


def loss_of(model):
    tokens = torch.randint(32, (4, 9))
    return F.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())


def make_training(**options):
    """Returns a model, whose weights are the same every time, and its optimizer."""
    torch.manual_seed(0)
    model = Transformer(**options)
    return model, torch.optim.AdamW(model.parameters(), 1e-3)


def train(model, optimizer, steps=1):
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()


def norms(named):
    return {name: tensor.detach().double().norm().item() for name, tensor in named}


def gradient_norms(model):
    return norms((name, parameter.grad) for name, parameter in model.named_parameters())


def bits(model):
    """Returns the bytes of the parameters, the buffers and the random state."""
    tensors = [*model.state_dict().values(), torch.get_rng_state()]
    return [tensor.reshape(-1).view(torch.uint8).tolist() for tensor in tensors]
