"""Reads the optimizers' entries of state.json, and checks them against a direct computation."""

import json
import math
import os

import numpy as np
import pytest
import torch

from support.descriptions import sketch_of
from support.pytorch.rig import describes
from support.pytorch.transformer import make_training
from tensortap.pytorch._loop import watch_training_loop

CLIP_NORM = 0.1
_KINDS = ("Optimizer.", "Step.", "Parameter.", "Buffer.", "Clipping.")


def preload(dump_path):
    """Does what `tensortap run --level state` does."""
    os.environ["TENSORTAP_CONFIG"] = json.dumps({"dump_path": str(dump_path), "level": "state"})
    watch_training_loop()


def lopsided_model():
    """Returns a transformer whose trained half ends in the middle of a parameter's row."""
    model, _ = make_training(width=21)
    model.embed.requires_grad_(False)
    return model


def in_two_groups(model):
    """Returns an AdamW that decays only the matrices of the linear layers."""
    matrices = [each.weight for each in model.modules() if isinstance(each, torch.nn.Linear)]
    others = [each for each in model.parameters() if all(each is not one for one in matrices)]
    return torch.optim.AdamW([{"params": matrices}, {"params": others, "weight_decay": 0}], 1e-3)


def updates(rig, step=0, rank=""):
    manifest = rig.read("manifest", step, rank)
    assert manifest["missing"] == []
    assert not [each for each in manifest["unseen"] if "could not" in each["what"]]
    entries = rig.read("state", step, rank)["data"]
    return {name: entry for name, entry in entries.items() if name.startswith(_KINDS)}


def parameter_names(entries):
    names = (name for name in entries if name.startswith("Parameter."))
    return [name.removeprefix("Parameter.").rpartition(".")[0] for name in names]


def snapshot(model):
    """Returns copies of each parameter and of its gradient."""
    return {
        name: (each.detach().clone(), None if each.grad is None else each.grad.clone())
        for name, each in model.named_parameters()
    }


def describes_step(entries, before, model, optimizer, index=0):
    """Checks each parameter's entry. `before` is the snapshot that the optimizer was given."""
    for name, parameter in model.named_parameters():
        entry = entries[f"Parameter.{name}.{index}"]
        weight, gradient = before[name]
        assert describes(entry["weight"], weight)
        assert describes(entry["gradient"], gradient)
        assert describes(entry["new_weight"], parameter)
        assert entry["state"].keys() == optimizer.state.get(parameter, {}).keys()
        for key, value in entry["state"].items():
            held = optimizer.state[parameter][key]
            assert value is None if held is None else describes(value, held)
    return True


def add_up_to(parts, whole, margin=1e-4):
    """Checks that the descriptions of the ranks' parts add up to that of the whole tensor."""
    norm = whole["Norm"]
    assert math.hypot(*(part["Norm"] for part in parts)) == pytest.approx(norm, margin, 1e-9)
    error = np.linalg.norm(sum(map(sketch_of, parts)) - sketch_of(whole))
    assert error <= margin * norm + 1e-9
    count = 0
    for part in parts:
        shard = part["tensortap"].get("shard", {"global_shape": part["shape"]})
        assert shard["global_shape"] == whole["shape"]
        count += math.prod(part["shape"]) - sum(shard.get("padding", ()))
    assert count == math.prod(whole["shape"])
    return True


def new_scaler(scale):
    """Returns a loss scaler for the CPU, which torch has had since 2.3."""
    if not hasattr(torch.amp, "GradScaler"):
        pytest.skip("this torch scales losses only on a GPU")
    return torch.amp.GradScaler("cpu", init_scale=scale)
