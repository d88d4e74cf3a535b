"""A real training script that knows nothing of tensortap, with something to go wrong in it.

    flight_trainer.py OPTIONS

OPTIONS is JSON; see DEFAULTS. `events` maps a step to what happens in it, on rank `on_rank`.
"""

import ctypes
import json
import os
import signal
import sys

import torch
from torch import nn

DEFAULTS = {"steps": 12, "events": {}, "on_rank": 0, "half": False, "scaler": False, "fsdp": False}
options = DEFAULTS | json.loads(sys.argv[1])
event = None


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(8, 8)

    def forward(self, x):
        future = torch.ones(4, 4, dtype=torch.bool).triu(1)
        scores = (self.project(x) @ x.T).masked_fill(future, float("-inf"))
        return scores.softmax(-1) @ x


class Faulty(nn.Module):
    def forward(self, x):
        if event == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if event == "raise":
            raise ValueError("bad batch")
        if event == "wait":
            print("here", flush=True)
            sys.stdin.readline()
        buffer = torch.empty(4, 8)
        ctypes.memset(buffer.data_ptr(), 0xFF, buffer.nbytes)  # Old memory may hold NaNs too.
        buffer[:2].copy_(x[:2].detach())
        size = x.abs().float() + {"nan": -100, "inf": 100}.get(event, 1)
        return x * (size.exp() if event == "inf" else size.sqrt()).clamp(max=5)


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 8), Attention(), Faulty(), nn.Linear(8, 1))
if options["fsdp"]:
    from torch.distributed.fsdp import fully_shard

    torch.distributed.init_process_group("gloo")
    torch.use_deterministic_algorithms(True)  # This fills each torch.empty with NaN.
    for part in (model[1], model):
        fully_shard(part)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
# The scale grows so fast that it overflows every few steps.
scaler = torch.amp.GradScaler("cpu", 2.0**10, 1e4, 1e-4, 2, enabled=options["scaler"])
if options["scaler"] and not options["half"]:
    scaler = torch.amp.GradScaler("cpu", 1e30, 1e4, 1e-4, 2)
is_affected = int(os.environ.get("RANK", "0")) == options["on_rank"]
skipped = 0
for step in range(options["steps"]):
    event = options["events"].get(str(step)) if is_affected else None
    optimizer.zero_grad()
    with torch.autocast("cpu", torch.float16, enabled=options["half"]):
        loss = (model(torch.randn(4, 8)).float() - 1).square().mean()
    scaler.scale(loss * {"spike": 1e3}.get(event, 1e3 if options["scaler"] else 1)).backward()
    scaler.unscale_(optimizer)
    is_finite = nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite()
    skipped += not is_finite
    scaler.step(optimizer)
    scaler.update()
    if event == "pause":
        print("here", flush=True)
        sys.stdin.readline()
    if event == "raise_later":
        raise ValueError("bad checkpoint")
print(f"{skipped} skipped; loss {loss.item().hex()}")
