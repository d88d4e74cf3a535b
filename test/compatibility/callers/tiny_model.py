"""Makes the model that stands for a framework's own."""

import torch
from torch import nn


class Decoder(nn.Module):
    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.embed, self.norm, self.head = nn.Embedding(32, 8), nn.LayerNorm(8), nn.Linear(8, 32)

    def forward(self, tokens):
        return self.head(self.norm(self.embed(tokens)).tanh())


def tokens(count, seed):
    return torch.randint(32, (count,), generator=torch.Generator().manual_seed(seed))
