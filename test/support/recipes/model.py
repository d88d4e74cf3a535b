"""Defines the model and its data."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from support.recipes.recipe import Recipe

WORDS, WIDTH, LAYERS, ROWS, TOKENS = 40, 16, 2, 8, 6


def batch_of(recipe: Recipe, step: int) -> tuple[torch.Tensor, torch.Tensor]:
    seed = step + (100 if recipe.has("other_batches") else 0)
    generator = torch.Generator().manual_seed(seed)
    return tuple(torch.randint(WORDS, (ROWS, TOKENS), generator=generator) for _ in range(2))


def loss_of(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())


class Layer(nn.Module):
    """The biases of `key` and `mix` have no effect, so their gradients are only rounding."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.has = recipe.has
        self.norm, self.key = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        if self.has("batch_norm"):
            self.mix = nn.Linear(WIDTH, WIDTH)
            self.batch_norm = nn.BatchNorm1d(WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.norm(x)
        scores = y @ self.key(y).mT / (4.0 if self.has("other_scalar") else 2.0)
        x = x + scores.softmax(-1) @ y
        if self.has("batch_norm"):
            x = self.batch_norm(self.mix(x).mT).mT
        if not self.has("checkpoint"):
            return x + self.feed_forward(x)
        return x + checkpoint(
            self.feed_forward,
            x,
            use_reentrant=self.has("reentrant"),
            preserve_rng_state=not self.has("random_state_lost"),
        )

    def feed_forward(self, x: torch.Tensor) -> torch.Tensor:
        y = F.gelu(self.up(x))
        return self.down(F.dropout(y, 0.2) if self.has("checkpoint") else y)


class Model(nn.Module):
    """A stage of a pipeline sets the parts that it lacks to None, and keeps some of the layers."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.has = recipe.has
        self.embed = nn.Embedding(WORDS, WIDTH)
        nn.init.normal_(self.embed.weight, std=0.3)
        self.register_buffer("positions", torch.randn(TOKENS + 1, WIDTH) / 4)
        self.layers = nn.ModuleDict({str(n): Layer(recipe) for n in range(LAYERS)})
        self.head = nn.Linear(WIDTH, WORDS, bias=False)
        if self.has("tied"):
            self.head.weight = self.embed.weight
        elif self.has("copied_not_tied"):
            self.head.weight.data.copy_(self.embed.weight)
        if self.has("other_buffer"):
            self.positions *= 2

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.embed is not None:
            first = 1 if self.has("other_slice") else 0
            x = self.embed(x) + self.positions[first : first + TOKENS]
        for layer in self.layers.values():
            x = layer(x)
        return x if self.head is None else self.head(x)
