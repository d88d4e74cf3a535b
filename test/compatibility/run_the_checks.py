"""Runs each training check on one model. Arguments: tensortap or msprobe, and a folder."""

import importlib
import json
import os
import sys
from pathlib import Path

import torch
from torch import nn

package = importlib.import_module(f"{sys.argv[1]}.pytorch")
MONITOR = {
    "ops": ["min", "max", "mean", "norm", "zeros", "nans"],
    "ndigits": 14,
    "xy_distribution": True,
    "wg_distribution": True,
    "param_distribution": True,
    "mv_distribution": True,
    "mg_direction": True,
    "alert": {
        "dump": True,
        "rules": [{"rule_name": "AnomalyTurbulence", "args": {"threshold": 1e4}}],
    },
}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(6, 9), nn.Tanh(), nn.Linear(9, 9))
        self.final_norm = nn.LayerNorm(9)

    def forward(self, x):
        return self.final_norm(self.layers(x))


def written(name, settings):
    Path(name).write_text(json.dumps(settings))
    return name


def train(watch):
    torch.manual_seed(0)
    model = Model()
    optimizer = torch.optim.Adam(model.parameters())
    watch(model, optimizer)
    for step in range(3):
        optimizer.zero_grad()
        for _ in range(2):
            x = torch.randn(5, 6) * (1e6 if step == 2 else 1)
            (model(x.requires_grad_()) - torch.randn(5, 9)).square().mean().backward()
        optimizer.step()


def monitor():
    made = package.TrainerMon(written("monitor.json", MONITOR), params_have_main_grad=False)
    train(lambda model, optimizer: made.set_monitor(model, optimizer=optimizer, grad_acc_steps=2))


def probe(level):
    settings = {"grad_level": level, "bounds": [-0.1, 0, 0.01]}
    config = {"task": "grad_probe", "dump_path": level, "grad_probe": settings}
    debugger = package.PrecisionDebugger(written(f"{level}.json", config))
    train(lambda model, _: debugger.monitor(model))


def perturb():
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"  # msprobe loses its findings without a process group.
    torch.distributed.init_process_group("gloo", Path("store").absolute().as_uri(), None, 1, 0)
    settings = {"pert_mode": "bit_noise", "list": ["sin", "exp"]}
    config = {"task": "free_benchmark", "dump_path": "perturbed", "free_benchmark": settings}
    debugger = package.PrecisionDebugger(written("perturb.json", config))
    angles = torch.linspace(1e5, 2e5, 8)
    debugger.start()
    torch.exp(angles / 1e5)
    torch.sin(angles)
    debugger.stop()
    debugger.step()


os.makedirs(sys.argv[2], 0o750)
os.chdir(sys.argv[2])
torch.optim.SGD([torch.zeros(1)])  # Its imports are slow, so the forks share them.
for check, *arguments in ([monitor], [probe, "L0"], [probe, "L2"], [perturb]):
    if os.fork() == 0:
        sys.exit(check(*arguments))
    assert os.wait()[1] == 0
