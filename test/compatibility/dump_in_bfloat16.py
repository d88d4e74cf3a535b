"""Dumps a few bfloat16 calls with checksums. Arguments: the package, the dump path and a change.

The change "moved" swaps two elements of the last result, which no classic statistic shows.
"""

import importlib
import json
import sys
from pathlib import Path

import torch

package, folder, change = sys.argv[1:]
config = Path(f"{folder}.json")
settings = {"task": "statistics", "dump_path": folder, "level": "L1", "risk_level": "ALL"}
config.write_text(json.dumps(settings | {"statistics": {"summary_mode": "md5"}}))
Path(folder).mkdir()
debugger = importlib.import_module(f"{package}.pytorch").PrecisionDebugger(str(config))
torch.manual_seed(0)
small, large = torch.randn(7, 5).bfloat16(), torch.randn(1100, 512).bfloat16()
last = torch.tensor([1, 2, 3, 4] if change == "moved" else [2, 1, 3, 4]).bfloat16()
transposed = small.T
debugger.start()
torch.tanh(transposed)
torch.mul(large, large)
torch.exp(last)
debugger.stop()
debugger.step()
