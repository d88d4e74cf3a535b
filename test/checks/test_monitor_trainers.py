"""The monitor under the real optimizers of DeepSpeed and Megatron Core."""

import math
import os
import subprocess
import sys

import pytest
import torch
from pytest import approx

from devtool import peers
from support.dump_files import column
from support.paths import PROGRAMS, import_path
from support.pytorch.rig import PytorchRig
from support.pytorch.transformer import loss_of, make_training, norms

pytestmark = pytest.mark.release


CASES = {
    "deepspeed": [
        *(f"{stage}-float32" for stage in range(4)),
        *(f"{stage}-bfloat16" for stage in range(1, 4)),
    ],
    "megatron": [
        f"{kind}-{dtype}" for kind in ("whole", "distributed") for dtype in ("float32", "bfloat16")
    ],
}


@pytest.fixture(scope="session")
def trainers_path():
    return peers.trainers_path()


def gradients_of(rank):
    model, _ = make_training()
    torch.manual_seed(rank)
    loss_of(model).backward()
    return {name: parameter.grad for name, parameter in model.named_parameters()}


def norms_in(rig, kind, step, rank):
    """An unmodified script calls the trainer's wrapper, whose attribute then begins each name."""
    found = column(rig.rows(kind, step, rank), "norm")
    return {name.removeprefix("module."): norm for name, norm in found.items()}


def over_ranks(rig, kind, step, is_sharded):
    first, second = (norms_in(rig, kind, step, rank) for rank in (0, 1))
    if is_sharded:
        return {
            name: math.hypot(first.get(name, 0), second.get(name, 0)) for name in first | second
        }
    assert first == second
    return first


@pytest.mark.parametrize("is_unmodified", [False, True])
@pytest.mark.parametrize("trainer", CASES)
def test_the_ranks_parts_add_up_to_the_whole(rig, trainers_path, trainer, is_unmodified):
    switches = ("wg_distribution", "mv_distribution", "param_distribution", "mg_direction")
    config = rig.monitor_config(**dict.fromkeys(switches, True))
    cases = [f"{trainer}-{case}" for case in CASES[trainer]]
    script = [sys.executable, PROGRAMS / "under_trainers.py"]
    launched = ["tensortap", "run", "--monitor", config, "--", *script, "unmodified"]
    result = subprocess.run(
        [*(launched if is_unmodified else [*script, config]), *cases],
        env=os.environ | import_path(trainers_path),
        cwd=rig.folder,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr[-5000:]

    local = [gradients_of(rank) for rank in (0, 1)]
    mean = {name: (local[0][name] + local[1][name]) / 2 for name in local[0]}
    expected = {
        ("grad_reduced", 0): norms(mean.items()),
        ("exp_avg", 1): norms((name, 0.1 * each) for name, each in mean.items()),
        ("exp_avg_sq", 1): norms((name, 0.001 * each**2) for name, each in mean.items()),
    }
    for case in cases:
        run, margin = PytorchRig(rig.folder / case), 0.05 if "bfloat16" in case else 1e-4
        is_sharded = "-0-" not in case and "whole" not in case
        for rank in (0, 1):
            assert not (run.monitored(rank) / "missing.csv").exists(), case
            found = norms_in(run, "grad_unreduced", 0, rank)
            assert found == approx(norms(local[rank].items()), margin), case
        for (kind, step), values in expected.items():
            found = over_ranks(run, kind, step, is_sharded)
            assert found == approx(values, rel=margin, abs=0), (case, kind)
        found = over_ranks(run, "param_origin", 0, "-3-" in case)
        assert found == approx(norms(make_training()[0].named_parameters()), margin), case
