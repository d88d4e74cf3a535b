"""Times a compiled transformer's training step at each level, beside a plain step."""

import statistics
import tempfile
import time

import torch
from torch import nn

from support.forks import in_fork
from tensortap.pytorch import PrecisionDebugger

STEPS = 9


def slowdown(level):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(512, 8, dropout=0.0, batch_first=True)
    model = torch.compile(layer, fullgraph=True)
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(4, 128, 512)
    seconds = {False: [], True: []}
    with tempfile.TemporaryDirectory() as folder:
        debugger = PrecisionDebugger(level=level, dump_path=folder)
        for is_recorded in (False, True) * (STEPS + 2):
            began = time.perf_counter()
            if is_recorded:
                debugger.start(model)
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
            if is_recorded:
                debugger.step()
            seconds[is_recorded].append(time.perf_counter() - began)
    plain, recorded = (statistics.median(each[2:]) for each in seconds.values())
    return f"{level:6} plain {plain * 1e3:.0f} ms, slowdown {recorded / plain:.2f}x"


if __name__ == "__main__":
    for each in ("L0", "mix"):
        print(in_fork(slowdown, each), flush=True)
