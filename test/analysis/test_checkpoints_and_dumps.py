"""`compare` of a checkpoint with the weights in a dump."""

import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from support.cli import causes, verdict
from support.hub import model_folder
from support.paths import PROGRAMS
from support.recipes.model import Model
from support.recipes.recipe import Recipe

UP = "layers.1.up.weight"


def saved(path, tensors):
    save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, path)
    return path


@pytest.mark.xdist_group("recipes")
@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"layout": "Fsdp2", "ranks": 2},
        pytest.param({"layout": "Ddp", "ranks": 2}, marks=pytest.mark.release),
        pytest.param({"layout": "TensorParallel", "ranks": 2}, marks=pytest.mark.release),
    ],
    ids=lambda layout: layout.get("layout", "Single"),
)
def test_one_bit_that_a_run_did_not_load_is_found_in_any_layout(train, tmp_path, layout):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        weights = Model(Recipe("")).state_dict()
    dump = train(**layout)
    assert causes(saved(tmp_path / "same.safetensors", weights), dump) == {}
    weights[UP].view(torch.int32)[-1, -1] ^= 1
    assert causes(saved(tmp_path / "other.safetensors", weights), dump) == {UP: "changed"}


INFERENCE = """
import sys, torch
from safetensors.torch import load_file
dtype = getattr(torch, sys.argv[1])
model = torch.nn.Sequential(torch.nn.Linear(600, 500)).to(dtype)
model.load_state_dict(load_file("source.safetensors"))
with torch.no_grad():
    model(torch.ones(2, 600, dtype=dtype))
"""


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_an_engines_checksums_show_rows_that_its_sketches_miss(tmp_path, dtype):
    """Half of the swaps of two rows that are 16 apart leave the sketch as it was."""
    weight = torch.randn(500, 600, generator=torch.Generator().manual_seed(0)) / 50
    weights = {"0.weight": weight, "0.bias": weight[:, 0]}
    source, dump = saved(tmp_path / "source.safetensors", weights), tmp_path / "dump"
    (tmp_path / "engine.py").write_text(INFERENCE)
    options = ["--level", "L0", "--summary-mode", "md5", "--out", dump]
    command = ["tensortap", "run", *options, "--", sys.executable, "engine.py", dtype]
    subprocess.run(command, cwd=tmp_path, check=True)

    assert causes(source, dump, "--ignore-dtypes") == {}
    for row in range(8):
        swapped = weight.clone()
        swapped[[row, row + 16]] = weight[[row + 16, row]]
        other = saved(tmp_path / "other.safetensors", weights | {"0.weight": swapped})
        assert causes(other, dump, "--ignore-dtypes").keys() == {"0.weight"}


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    """Holds the hub's folder of distilgpt2, and what weight_sync.py makes of that model."""
    source = model_folder("distilbert/distilgpt2")
    folder = tmp_path_factory.mktemp("gpt2")
    (folder / "hub").symlink_to(source)
    subprocess.run([sys.executable, PROGRAMS / "weight_sync.py"], cwd=folder, check=True)
    yield folder
    shutil.rmtree(folder)


@pytest.mark.release
@pytest.mark.xdist_group("gpt2")
class TestPretrained:
    C_PROJ = "transformer.h.2.attn.c_proj.weight"

    def test_weights_that_arrived_agree(self, gpt2):
        assert causes(gpt2 / "hub", gpt2 / "training") == {}
        assert causes(gpt2 / "training", gpt2 / "after_step_1") == {}
        assert causes(gpt2 / "training", gpt2 / "after_step_0", "--step", 0) == {}

    def test_sketches_alone_never_agree(self, gpt2):
        report = verdict("compare", gpt2 / "after_step_1", gpt2 / "inference")
        assert report["diverged"] is None
        assert "--summary-mode md5" in report["gaps"][0]

    def test_a_checkpoint_of_the_step_before_is_stale_throughout(self, gpt2):
        report = verdict("compare", gpt2 / "training", gpt2 / "after_step_0")
        assert len(report["findings"]) == report["compared"]
        for finding in report["findings"]:
            assert "the values that GOOD had before step 1" in finding["summary"]

    def test_the_faults_of_a_sync_are_named_from_the_engines_dump(self, gpt2):
        assert causes(gpt2 / "after_step_1", gpt2 / "faulty_inference") == {
            "lm_head.weight": "tie",
            "transformer.h.0.mlp.c_fc.weight": "swapped",
            "transformer.h.1.mlp.c_fc.weight": "swapped",
            self.C_PROJ: "transposed",
            "transformer.h.3.mlp.c_fc.weight": "stale",
            "transformer.h.4.mlp.c_fc.weight": "round_trip",
        }

    def test_the_faults_of_a_save_are_named_from_the_trainers_dump(self, gpt2):
        weights = load_file(gpt2 / "after_step_1/model.safetensors")
        rounded, lost = "transformer.h.4.mlp.c_fc.weight", "transformer.ln_f.bias"
        weights |= {self.C_PROJ: weights[self.C_PROJ].T, rounded: weights[rounded].half().float()}
        del weights[lost]
        assert causes(gpt2 / "training", saved(gpt2 / "faulty.safetensors", weights)) == {
            self.C_PROJ: "transposed",
            rounded: "round_trip",
            lost: "missing",
        }

    def test_a_dump_of_wider_weights_cannot_vouch_for_a_rounded_checkpoint(self, gpt2):
        """An update is smaller than the rounding, so the stale checkpoint must not agree."""
        weights = load_file(gpt2 / "after_step_0/model.safetensors")
        stale = saved(gpt2 / "stale.safetensors", {n: t.bfloat16() for n, t in weights.items()})
        report = verdict("compare", gpt2 / "training", stale, "--ignore-dtypes")
        assert report["diverged"] is not False
        assert "as close as rounding allows" in report["gaps"][0]
