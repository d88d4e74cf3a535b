"""The Environment entry, and the settings that go with each Input entry."""

import json
import os
import re
import types
import warnings
from pathlib import Path

import pytest
import torch

from support.pytorch.rig import mlp, torch_is_at_least
from tensortap._state.environment import VARIABLES


def test_each_step_has_the_settings_of_its_time_and_only_listed_variables(rig):
    os.environ.update(NCCL_ALGO="Ring", NCCL_SECRET="hunter2", HF_TOKEN="hunter2")
    debugger = rig.debugger(level="state")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with debugger.record():
            pass
    torch.set_float32_matmul_precision("high")
    torch.use_deterministic_algorithms(True)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    torch.backends.cuda.enable_flash_sdp(False)
    torch.set_default_dtype(torch.float64)
    flushes = torch.set_flush_denormal(True)
    with debugger.record():
        pass

    first, second = (rig.state(step)["Environment.0"] for step in range(2))
    changed = dict(second["switches"].items() - first["switches"].items())
    assert changed == {
        "matmul_precision": "high",
        "matmul_tf32": True,
        "deterministic": True,
        "cudnn_benchmark": True,
        "cudnn_tf32": False,
        "matmul_bf16_reduced_reduction": False,
        "attention_flash": False,
        "default_dtype": "torch.float64",
    } | ({"flush_denormal": True} if flushes else {})
    assert first["versions"]["torch"] == torch.__version__
    assert first["threads"]["intra_op"] == torch.get_num_threads()
    assert (first["world_size"], first["devices"][0]["type"]) == (1, "cpu")
    assert first["variables"]["NCCL_ALGO"] == "Ring"
    assert "hunter2" not in json.dumps(first)
    assert not torch.cuda.is_initialized()


@pytest.mark.skipif(not torch_is_at_least(2, 9), reason="these setters are new")
def test_the_newer_precision_settings_are_read_without_an_error(rig):
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    torch.backends.cudnn.conv.fp32_precision = "ieee"

    with rig.debugger(level="state").record():
        pass

    switches = rig.state()["Environment.0"]["switches"]
    assert (switches["matmul_tf32"], switches["cudnn_tf32"]) == (True, False)
    assert rig.read("manifest")["complete"]


@pytest.mark.host_only("it turns on the CPU's autocast")
def test_an_input_has_the_settings_around_its_call(rig):
    model = mlp()
    model.config = types.SimpleNamespace(_attn_implementation="eager")

    with rig.debugger(level="state").record():
        model(torch.ones(4))
        torch.backends.cuda.enable_math_sdp(False)
        with torch.autocast("cpu", torch.bfloat16):
            model(torch.ones(4))

    first, second = (rig.state()[f"Input.Sequential.{n}"] for n in range(2))
    assert (first["autocast"], first["attention"], first.get("switches")) == ({}, "eager", None)
    assert second["autocast"] == {"cpu": "torch.bfloat16"}
    assert second["switches"] == {"attention_math": False}


def test_the_docs_list_exactly_the_variables_that_are_recorded():
    page = (Path(__file__).parents[2] / "docs/reference/records.md").read_text()
    table = page.partition("| For | Variables |")[2].partition("\n\n")[0]

    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(VARIABLES)
