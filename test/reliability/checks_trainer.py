"""Trains under the monitor and the gradient probe, which write below the folder that is given.

After each step it prints "here" and waits for a line. The weights turn to NaN before step 2.
"""

import json
import os
import sys
from pathlib import Path

import torch

from tensortap.pytorch import PrecisionDebugger, TrainerMon

folder = Path(sys.argv[1])
os.environ["MONITOR_OUTPUT_DIR"] = str(folder / "monitor")
alert = {"rules": [{"rule_name": "AnomalyNan"}], "dump": True}
Path("monitor.json").write_text(json.dumps({"wg_distribution": True, "alert": alert}))
probe = {
    "task": "grad_probe",
    "dump_path": str(folder / "probe"),
    "grad_probe": {"grad_level": "L1"},
}
Path("probe.json").write_text(json.dumps(probe))

model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
TrainerMon("monitor.json").set_monitor(model, optimizer)
PrecisionDebugger("probe.json").monitor(model)
for step in range(4):
    if step == 2:
        model.weight.data.fill_(torch.nan)
    model(torch.ones(4)).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    print("here", flush=True)
    sys.stdin.readline()
