"""What state.json says of the real optimizers of DeepSpeed and Megatron Core."""

import os
import subprocess
import sys
import types

import pytest
import torch

from devtool import peers
from support.paths import PROGRAMS, import_path
from support.pytorch.rig import PytorchRig
from support.pytorch.transformer import loss_of
from support.pytorch.updates import (
    CLIP_NORM,
    add_up_to,
    in_two_groups,
    lopsided_model,
    parameter_names,
    updates,
)

CASES = {
    "deepspeed": [
        "0-bfloat16-flat",
        *(f"{n}-bfloat16" for n in range(4)),
        "2-float16",
        "3-float32",
    ],
    "megatron": [
        f"{kind}-{dtype}" for kind in ("whole", "distributed") for dtype in ("float32", "float16")
    ],
}


@pytest.fixture(scope="session")
def trainers_path():
    return peers.trainers_path()


def number(value):
    return value["Max"] if isinstance(value, dict) else value


def record_in_one_process(rig):
    model = lopsided_model()
    optimizer = in_two_groups(model)
    with rig.debugger(level="state").record(model):
        for rank in (0, 1):
            torch.manual_seed(rank)
            (loss_of(model) / 2).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
        optimizer.step()
    return updates(rig)


@pytest.mark.release
@pytest.mark.parametrize("trainer", CASES)
def test_the_ranks_parts_add_up_to_one_process(rig, trainers_path, trainer):
    cases = [f"{trainer}-{case}" for case in CASES[trainer]]
    result = subprocess.run(
        [sys.executable, PROGRAMS / "under_trainers.py", "state", *cases],
        env=os.environ | import_path(trainers_path),
        cwd=rig.folder,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stderr[-5000:]

    whole = record_in_one_process(rig)
    for case in cases:
        print(case)
        run, margin = PytorchRig(rig.folder / case), 1e-4 if "float32" in case else 0.1
        assert run.folders() == [f"step{step}/rank{rank}" for step in (0, 1) for rank in (0, 1)]
        first, second = ([updates(run, step, rank) for rank in (0, 1)] for step in (0, 1))
        is_scaled = case.endswith("-float16")
        for entries, later in zip(first, second, strict=True):
            settings = entries["Optimizer.AdamW.0"]
            assert {group["weight_decay"] for group in settings["groups"]} <= {0, 0.01}
            assert settings["unoptimized"] == []
            scale = settings["loss_scale"]
            assert number(scale) == (256 if is_scaled else None)
            norm = entries["Clipping.0"]["norm"]
            expected = pytest.approx(whole["Clipping.0"]["norm"]["Max"], margin)
            assert number(norm) == expected
            assert entries["Step.AdamW.0"]["skipped"] is False
            assert later["Step.AdamW.0"]["skipped"] is is_scaled
            assert parameter_names(later) == parameter_names(entries)

        is_sharded = "-0-" not in case and "whole" not in case
        weights = (each["weight"] for each in first[0].values() if "weight" in each)
        assert any("shard" in each["tensortap"] for each in weights) == is_sharded
        frozen = "Parameter.embed.weight.0"
        parts = [each[frozen]["weight"] for each in first[: 1 + ("-3-" in case)]]
        assert add_up_to(parts, whole[frozen]["weight"], margin)
        for name in {f"Parameter.{each}.0" for each in parameter_names(whole)} - {frozen}:
            parts = [each[name] for each in first[: 1 + is_sharded] if name in each]
            for key in ("weight", "gradient"):
                assert add_up_to([each[key] for each in parts], whole[name][key], margin)
            moments = [each["state"]["exp_avg"] for each in parts]
            assert add_up_to(moments, whole[name]["state"]["exp_avg"], margin)
            assert all(each["update"]["estimated_norm"] > 0 for each in parts)


def test_megatrons_tensor_parallel_shards_say_where_they_lie(rig, monkeypatch):
    ranks = types.SimpleNamespace(
        model_parallel_is_initialized=lambda: True, get_tensor_model_parallel_world_size=lambda: 2
    )
    monkeypatch.setitem(sys.modules, "megatron.core.parallel_state", ranks)
    weight, debugger = torch.randn(3, 8), rig.debugger(level="state")
    for rank, values in enumerate([*weight.chunk(2, 1), weight]):
        ranks.get_tensor_model_parallel_rank = lambda rank=rank: rank
        shard = torch.nn.Parameter(values.clone())
        shard.tensor_model_parallel, shard.partition_dim = values is not weight, 1
        with debugger.record():
            torch.optim.SGD([shard], 0.1).step()
    *parts, whole = (updates(rig, n)["Parameter.optimizer0.group0.0.0"]["weight"] for n in range(3))
    assert parts[1]["tensortap"]["shard"]["origin"] == [0, 4]
    assert add_up_to(parts, whole)
