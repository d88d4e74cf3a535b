"""Writes the dumps beside this file. It was run once, under commit 1550a99: `python make.py`.

They show that later releases still read what that one wrote, so never make them again with newer
code. It ran as /tmp/train/make.py, with torch in /tmp/site-packages, as stacks hold those paths.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch
from torch import nn

from tensortap.pytorch import PrecisionDebugger


def train(name, steps, nan_at=None, in_last_step=lambda: None, **settings):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 2))
    debugger = PrecisionDebugger(dump_path=name, **settings)
    for step in range(steps):
        with debugger.record(model):
            loss = (model(torch.ones(1, 2)) * (torch.nan if step == nan_at else 1)).sum()
            if step == steps - 1:
                in_last_step()
            loss.backward()


def kill_everything():
    time.sleep(2)  # The daemon journals what has been sent.
    status = subprocess.run(["tensortap", "status", "--json"], capture_output=True, check=True)
    daemon = json.loads(status.stdout)["nodes"][0]["pid"]
    link = int(Path(f"/proc/self/task/{os.getpid()}/children").read_text())
    os.kill(daemon, signal.SIGSTOP)
    for pid in (link, daemon, os.getpid()):
        os.kill(pid, signal.SIGKILL)


CASES = {
    "two_ranks": lambda: train("two_ranks", 2, level="mix"),
    "tensors": lambda: train("tensors", 1, task="tensor", level="L0"),
    "nan": lambda: train("nan", 2, nan_at=1, level="mix"),
    "killed": lambda: train("killed", 2, in_last_step=kill_everything, level="mix"),
}

if len(sys.argv) > 1:
    CASES[sys.argv[1]]()
else:
    for case in CASES:
        ranks = [{"RANK": rank, "WORLD_SIZE": "2", "TENSORTAP_JOB": "job"} for rank in "01"]
        for variables in ranks if case == "two_ranks" else [{}]:
            subprocess.run(
                [sys.executable, __file__, case], env=os.environ | variables, check=False
            )
