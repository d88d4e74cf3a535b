"""No process's memory grows over many steps. LONG_RUN_STEPS sets the release tier's number."""

import os
import re
import sys
from pathlib import Path

import pytest

from support.parts import part
from support.processes import link_of

LONG_RUN_STEPS = int(os.environ.get("LONG_RUN_STEPS", "20000"))
SCRIPT = """
import sys, torch
from tensortap.pytorch import PrecisionDebugger

steps, task = int(sys.argv[1]), sys.argv[2]
model = torch.nn.Sequential(torch.nn.Linear(4, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
debugger = PrecisionDebugger(level="mix", task=task, dump_path="dump")
for step in range(1, steps + 1):
    with debugger.record(model):
        model(torch.randn(step % 50 + 1, 4)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    if step in (steps // 5, steps):
        print("here", flush=True)
        sys.stdin.readline()
"""
# An allocator may vary by this much. A leak of 66 bytes a step exceeds it in 20,000 steps.
SLACK_KIB = 1024


def private_kib(pid):
    return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


@pytest.mark.parametrize("steps", [1500, pytest.param(LONG_RUN_STEPS, marks=pytest.mark.release)])
@pytest.mark.parametrize("task", ["statistics", "flight"])
def test_memory_stays_flat(rig, task, steps):
    # Syncs do nothing here, since some disks take milliseconds to delete each file that was synced.
    variables = rig.private_daemons({"LD_PRELOAD": str(part("libpower_cut.so"))})
    variables["TENSORTAP_KEEP_STEPS"] = "3"
    trainer = rig.start(
        sys.executable, "-c", SCRIPT, str(steps), task, variables=variables, stdin=-1
    )
    sizes = []
    for _ in range(2):
        rig.reach(trainer, "here")
        sizes.append(
            [private_kib(pid) for pid in (trainer.pid, link_of(trainer), rig.daemon_pid())]
        )
        rig.go_on(trainer)
    print(f"KiB of the trainer, the link and the daemon: {sizes}")
    assert all(after - before < SLACK_KIB for before, after in zip(*sizes, strict=True)), sizes
    assert len(list(rig.dump.glob("step*"))) <= 3
