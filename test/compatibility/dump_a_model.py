"""Dumps one training step. Arguments: the package, the config, and the scale of the input."""

import importlib
import sys

import torch
from torch import nn

package, config, scale = sys.argv[1:]
debugger = importlib.import_module(f"{package}.pytorch").PrecisionDebugger(config)
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 4))
batch = (torch.randn(5, 8) * float(scale)).requires_grad_()
labels = torch.randint(4, (5,))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
debugger.start(model)
nn.functional.cross_entropy(model(batch).mul(2), labels, reduction="sum").backward()
optimizer.step()
debugger.stop()
debugger.step()
