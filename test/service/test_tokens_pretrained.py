"""`tensortap run --tokens` and `compare` on pretrained models, generation against scoring."""

import json
import os
import subprocess
import sys

import pytest

from devtool import peers
from support.cli import verdict
from support.hub import model_folder
from support.paths import PROGRAMS

pytestmark = [pytest.mark.release, pytest.mark.xdist_group("pretrained_tokens")]

SMOL, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
SHORTEST_PROMPT = 5
# Each fault has its module in SmolLM2 and in GPT-2, and its first token.
FAULTS = {
    "position": ("model.rotary_emb", "transformer.wpe", SHORTEST_PROMPT + 4),
    "cache": ("model.layers.7.self_attn", "transformer.h.7.attn", SHORTEST_PROMPT),
    "mask": ("model.layers.0.self_attn", "transformer.h.0.attn", 0),
    "weight": ("model.layers.7.mlp.down_proj", "transformer.h.7.mlp.c_proj", 0),
    "epsilon": ("model.layers.0.input_layernorm", "transformer.h.0.ln_1", 0),
    "head": ("lm_head", "lm_head", SHORTEST_PROMPT - 1),
}


def record(dump, *script, **variables):
    command = ["tensortap", "run", "--tokens", "--out", dump, "--", sys.executable, *script]
    subprocess.run(command, check=True, env=os.environ | variables)
    return dump


@pytest.fixture(scope="module")
def rollout(tmp_path_factory):
    """Returns a function that gives the dumps of scoring and of generating with a change."""
    root = tmp_path_factory.mktemp("rollout")

    def dumps(model, dtype, change):
        model_folder(model)
        folder = root / f"{model.partition('/')[2]}-{dtype}"
        script = [PROGRAMS / "rollout.py", "--model", model, "--dtype", dtype]
        if not folder.exists():
            folder.mkdir()
            record(folder / "plain", *script, "generate", folder / "text")
            record(folder / "score", *script, "score", folder / "text")
        if change != "plain":
            (folder / f"{change}.json").write_text((folder / "text").read_text())
            flags = ["--change", change, "--same-tokens"]
            record(folder / change, *script, "generate", folder / f"{change}.json", *flags)
        return folder / "score", folder / change

    return dumps


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("model", [SMOL, GPT2])
def test_generation_agrees_with_scoring_and_the_gaps_are_exact(rollout, model, dtype):
    dumps = rollout(model, dtype, "plain")
    report = verdict("compare", *dumps)
    assert report["diverged"] is False
    scored, generated = (
        json.loads((dumps[0].parent / f"text.{role}").read_text()) for role in ("score", "generate")
    )
    for found, good, bad in zip(report["tokens"]["sequences"], scored, generated, strict=True):
        gaps = [b - a for a, b in zip(good, bad, strict=True)]
        assert found["log_prob_gaps"][-32:-1] == pytest.approx(gaps[:-1], abs=2e-5)
    for dump in dumps:
        assert sum(file.stat().st_size for file in dump.rglob("*")) < 20e6


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("model", "change"), [(SMOL, "fused"), (SMOL, "eager"), (GPT2, "eager")])
def test_other_kernels_agree(rollout, model, change, dtype):
    assert verdict("compare", *rollout(model, dtype, change))["diverged"] is False


@pytest.mark.parametrize(
    ("fault", "dtype"),
    [(each, "float32") for each in FAULTS]
    + [(each, "bfloat16") for each in FAULTS if each != "head"],
)
@pytest.mark.parametrize("model", [SMOL, GPT2])
def test_a_fault_is_named_by_its_module_and_first_token(rollout, model, fault, dtype):
    first = verdict("compare", *rollout(model, dtype, fault))["first"]
    *modules, token = FAULTS[fault]
    assert (first["module"].split(" (")[0], first["token"]) == (modules[model == GPT2], token)


def test_a_step_of_grpo_generates_what_it_scores(tmp_path):
    model_folder(SMOL)
    script = PROGRAMS.parents[2] / "docs/examples/grpo.py"
    dump = record(tmp_path / "grpo", script, PYTHONPATH=str(peers.hugging_face_path()))
    report = verdict("compare", dump, dump)
    assert report["diverged"] is False
    assert len(report["tokens"]["sequences"]) == 4
    assert 0 < report["tokens"]["largest_gap"] < 1e-3
