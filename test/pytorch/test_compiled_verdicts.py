"""`tensortap compare` on two runs that Inductor has compiled."""

import shutil

import pytest
import torch
from torch import nn

from support.cli import verdict
from support.pytorch.rig import ON_NPU, torch_is_at_least

pytestmark = pytest.mark.skipif(
    ON_NPU or not shutil.which("g++") or not torch_is_at_least(2, 8),
    reason="This needs g++, a device that Inductor knows, and a torch that keeps its graphs.",
)


def model(alpha):
    torch.manual_seed(0)
    layers = [nn.Linear(32, 32), nn.ELU(), nn.Linear(32, 32), nn.ELU(alpha)]
    return nn.Sequential(*layers, nn.Linear(32, 8))


def test_two_compiled_runs_are_compared_kernel_by_kernel(rig, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    debugger = rig.debugger()
    for alpha in (1.0, 1.0, 1.01):
        compiled = torch.compile(model(alpha), fullgraph=True)
        with debugger.record(compiled), torch.no_grad():
            compiled(4 * torch.randn(16, 32))
    good, same, faulty = (rig.rank_folder(step, "") for step in range(3))

    assert verdict("compare", good, same)["diverged"] is False
    first = verdict("compare", good, faulty)["first"]
    assert first["name"].startswith("Inductor.")
    assert first["module"].partition(" ")[0] == "3"
