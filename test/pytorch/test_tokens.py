"""Recording with `tokens`, and the verdicts on such dumps."""

import json
import os
import signal

import numpy as np
import pytest
import torch
from torch import nn

from support.cli import tensortap, verdict
from support.forks import in_fork
from support.pytorch.simulated_gpu import Gpu
from support.waiting import eventually
from tensortap import ConfigError

pytest.importorskip("transformers")
from support.programs.rollout import NarrowHead, fuse, padded
from support.pytorch.tiny_language_model import STEPS, TEXTS, decode, entries, llama, pack, score

FIRST_DECODED = min(map(len, TEXTS)) - STEPS


def record(rig, name, work, model=None, **settings):
    """Records `work(model)` in a process of its own, and returns the dump and the result."""
    rig.dump_path = rig.folder / name
    model = model or llama()

    def run():
        with rig.debugger(**{"level": "state", "tokens": True} | settings).record(model):
            result = work(model)
        return None if result is None else result.tolist()

    return rig.dump_path, in_fork(run)


def compare(rig, work, model=None, *flags, good_model=None):
    good, _ = record(rig, "good", score, good_model)
    bad, _ = record(rig, "bad", work, model)
    return verdict("compare", good, bad, *flags)


def named(report):
    return report["first"]["module"].split(" (")[0], report["first"]["token"]


@pytest.mark.quick
def test_decoding_agrees_with_scoring_and_the_gaps_are_exact(rig):
    model = llama(torch.bfloat16)
    good, scored = record(rig, "good", score, model)
    rig.dump_path = bad = rig.folder / "bad"
    decoded = step_by_step_in_fork(rig, model)
    report = verdict("compare", good, bad)

    assert (report["diverged"], report["tokens"]["compared"]) == (False, sum(map(len, TEXTS)))
    scored, decoded = (torch.tensor(each).double().log_softmax(-1) for each in (scored, decoded))
    for row, (text, found) in enumerate(zip(TEXTS, report["tokens"]["sequences"], strict=True)):
        places = range(len(text) - STEPS, len(text))
        gaps = [
            decoded[row, n, text[at]] - scored[row, at - 1, text[at]] for n, at in enumerate(places)
        ]
        assert found["ids"] == text
        assert found["log_prob_gaps"][-STEPS:] == pytest.approx(list(map(float, gaps)), abs=2e-6)
        assert found["good_log_probs"][1] == pytest.approx(float(scored[row, 0, text[1]]), abs=2e-6)


def step_by_step_in_fork(rig, model):
    def run():
        debugger = rig.debugger(level="state", tokens=True)
        debugger.start(model)
        logits = decode(model, between=lambda: (debugger.step(), debugger.start(model)))
        debugger.stop()
        return logits.tolist()

    return in_fork(run)


def with_warm_up(model):
    score(model, texts=[[0] * 7] * 2)
    score(model, texts=TEXTS[::-1])


def one_at_a_time(model):
    for text in TEXTS:
        with torch.inference_mode():
            model.lm_head(model.model(torch.tensor([text])).last_hidden_state)


@pytest.mark.parametrize("work", [pack, with_warm_up, one_at_a_time, lambda m: score(m, "left")])
def test_other_batches_of_the_same_sequences_agree(rig, work):
    report = compare(rig, work)
    assert (report["diverged"], report["tokens"]["compared"]) == (False, sum(map(len, TEXTS)))
    assert report["tokens"]["largest_gap"] < 1e-4


def test_a_fused_projection_is_paired_with_its_parts(rig):
    model = llama()
    for layer in model.model.layers:
        fuse(layer.self_attn)
    assert compare(rig, decode, model)["diverged"] is False
    model.model.layers[1].self_attn.qkv_proj.weight.data[-1] *= 1.01
    report = verdict("compare", rig.folder / "good", record(rig, "stale", decode, model)[0])
    assert named(report) == ("model.layers.1.self_attn.qkv_proj", 0)


def shift_positions(step, inputs):
    inputs["position_ids"] = inputs["position_ids"] + (step >= 2)


def round_cache(step, inputs):
    if step:
        keys = inputs["past_key_values"].layers[1].keys
        keys.copy_(keys.to(torch.float8_e4m3fn))


def unmask_padding(_step, inputs):
    inputs["attention_mask"] = torch.ones_like(inputs["attention_mask"])


def mask_first_token(_step, inputs):
    inputs["attention_mask"] = inputs["attention_mask"].clone()
    inputs["attention_mask"][0, 0] = 0


@pytest.mark.parametrize(
    ("change", "module", "token", "words"),
    [
        (shift_positions, "model.rotary_emb", FIRST_DECODED + 1, "position id"),
        (round_cache, "model.layers.1.self_attn", FIRST_DECODED, "cache"),
        (unmask_padding, "model.layers.0.self_attn", 0, "mask should hide"),
        (mask_first_token, "model.layers.0.self_attn", 0, "mask hides"),
    ],
)
def test_a_fault_in_decoding_is_named(rig, change, module, token, words):
    report = compare(rig, lambda model: decode(model, change))
    assert named(report) == (module, token)
    assert words in f"{report['first']['summary']} {report['first']['hint']}"
    assert "modeling_llama.py" in report["first"]["source"]["file"]


def test_a_weight_and_an_epsilon_are_named_even_below_the_noise(rig):
    model = llama(torch.bfloat16)
    model.model.layers[1].mlp.up_proj.weight.data[3, 3] *= 1.1
    model.model.norm.variance_epsilon *= 10
    report = compare(rig, decode, model, good_model=llama(torch.bfloat16))
    assert [(each["cause"], each["name"]) for each in report["findings"]] == [
        ("parameter", "Module.model.layers.1.mlp.up_proj.Linear"),
        ("setting", "Module.model.norm.LlamaRMSNorm"),
    ]


def test_a_narrow_head_is_named_and_can_be_set_aside(rig):
    model = llama()
    model.lm_head.__class__ = NarrowHead
    report = compare(rig, decode, model)
    assert named(report) == ("lm_head", FIRST_DECODED - 1)
    assert "bfloat16" in report["first"]["hint"]
    flags = ("--set-aside", "lm_head")
    assert verdict("compare", rig.folder / "good", rig.folder / "bad", *flags)["diverged"] is False


def test_another_dtype_is_a_finding_unless_it_is_allowed(rig):
    report = compare(rig, decode, llama(torch.bfloat16))
    assert "--ignore-dtypes" in report["first"]["hint"]
    flags = ("--ignore-dtypes",)
    assert verdict("compare", rig.folder / "good", rig.folder / "bad", *flags)["diverged"] is False


def test_one_run_is_compared_with_itself_generation_against_scoring(rig):
    run, _ = record(rig, "run", lambda model: (decode(model, round_cache), score(model))[1])
    assert named(verdict("compare", run, run)) == ("model.layers.1.self_attn", FIRST_DECODED)


def test_a_wrong_gradient_is_not_hidden_by_tokens_that_agree(rig):
    def train(model, side="right", factor=1):
        model.lm_head.weight.register_hook(lambda gradient: gradient * factor)
        model(**padded(TEXTS, side)).logits.square().mean().backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()

    good, _ = record(rig, "good", train, level="L0")
    bad, _ = record(rig, "bad", lambda model: train(model, factor=2), level="L0")
    other, _ = record(rig, "other", lambda model: train(model, "left"), level="L0")
    assert verdict("compare", good, bad)["diverged"] is True
    assert verdict("compare", good, other)["diverged"] is None


class Layouts(nn.Module):
    """Computes the same in each layout, and has a result for each head."""

    def __init__(self, layout):
        super().__init__()
        torch.manual_seed(0)
        self.layout, self.embedding = layout, nn.Embedding(128, 24)
        self.mix, self.heads, self.head = nn.Tanh(), nn.Softsign(), nn.Linear(24, 128)

    def forward(self, ids):
        x = self.embedding(ids)
        x = (x.transpose(0, 1) if self.layout == "ids" else x).cumsum(1)
        if self.layout == "flat":
            x = self.mix(x.flatten(0, 1)).view(x.shape)
        elif self.layout == "batch":
            x = self.mix(x)
        else:
            x = self.mix(x.transpose(0, 1)).transpose(0, 1)
        x = self.heads(x.unflatten(2, (2, 12)).transpose(1, 2)).transpose(1, 2).flatten(2)
        return self.head(x)


@pytest.mark.parametrize(
    ("layout", "batch"), [("flat", 3), ("tokens", 3), ("tokens", 5), ("ids", 3)]
)
def test_each_layout_of_the_token_axis_is_found(rig, layout, batch):
    ids = torch.randint(128, (batch, 5))
    given, settings = (ids.T, {"token_axis": 0}) if layout == "ids" else (ids, {})
    good, _ = record(rig, "good", lambda model: model(ids), Layouts("batch"))
    bad, _ = record(rig, "bad", lambda model: model(given), Layouts(layout), **settings)
    report = verdict("compare", good, bad)
    assert (report["diverged"], report["notes"]) == (False, [])
    assert [each["module"] for each in report["layers"]] == ["embedding", "mix", "heads", "head"]


def assert_same_rows(expected, found):
    assert len(expected) == len(found) > 40
    for one, other in zip(expected, found, strict=True):
        rows, others = one.pop("rows"), other.pop("rows")
        assert one == other
        norms = np.sqrt(rows[:, -1:])
        assert (np.abs(rows - others)[:, :16] <= 2e-6 * norms).all()
        assert (np.abs(rows - others)[:, 16:17] <= 2e-7 * norms * one["shape"][2] ** 0.5).all()
        np.testing.assert_allclose(rows[:, -1], others[:, -1], rtol=2e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_frameworks_operators_give_the_kernels_rows(rig, monkeypatch, dtype):
    model = llama(dtype, intermediate_size=1045)
    host, _ = record(rig, "host", decode, model)
    monkeypatch.setenv("TENSORTAP_DEVICE_PATH", "always")
    device, _ = record(rig, "device", decode, model)
    assert_same_rows(*(entries(each / "step0/rank", "Rows") for each in (host, device)))


def test_the_cuda_kernel_gives_the_hosts_rows(rig, library):
    gpu, model = Gpu(library), llama(torch.bfloat16)
    debugger = gpu.debugger(rig, level="L0", tokens=True)
    for gpu.holds_tensors in (False, True):
        with debugger.record(model):
            score(model)
    host, device = (
        [each | {"pass": 0} for each in entries(rig.rank_folder(n), "Rows")] for n in (1, 2)
    )
    assert gpu["row_launches"] == len(device)
    assert_same_rows(host, device)


def test_the_run_keeps_its_bits_and_msprobes_files_stay_the_same(rig):
    def train(model):
        torch.manual_seed(1)
        loss = model.train()(**padded(TEXTS, "right")).logits.square().mean()
        loss.backward()
        return torch.cat(
            [loss[None], torch.rand(1), *(p.grad.flatten() for p in model.parameters())]
        )

    expected = in_fork(lambda: train(llama(attention_dropout=0.1)).tolist())
    dumps = []
    for tokens in (False, True):
        dump, result = record(
            rig, f"{tokens}", train, llama(attention_dropout=0.1), level="mix", tokens=tokens
        )
        assert result == expected
        assert (dump / "step0/rank/tokens.json").exists() == tokens
        dumps.append(rig.records())
    assert dumps[0] == dumps[1]


def test_the_rows_before_a_kill_survive_and_give_no_verdict(rig):
    good, _ = record(rig, "good", score)
    rig.dump_path, model = rig.folder / "bad", llama()
    model.model.layers[2].register_forward_pre_hook(lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    if (child := os.fork()) == 0:
        rig.debugger(level="state", tokens=True).start(model)
        score(model)
    os.waitpid(child, 0)
    eventually(lambda: "died" in json.dumps(rig.read("manifest")["missing"]))
    assert entries(rig.rank_folder(), "Rows")[-1]["module"].startswith(
        "Module.model.layers.1.Llama"
    )
    assert verdict("compare", good, rig.dump_path)["diverged"] is None


def test_a_call_without_ids_or_a_lost_file_gives_no_verdict(rig):
    def also_embeddings(model):
        score(model)
        model(inputs_embeds=torch.randn(2, 5, 32))

    report = compare(rig, also_embeddings)
    assert report["diverged"] is None
    assert "no tensor of token ids" in report["gaps"][0]
    file = rig.folder / "bad/step0/rank/tokens.json"
    file.write_text(file.read_text().replace('"shape":[3,12]', '"shape":[4,12]'))
    result = tensortap("compare", rig.folder / "good", rig.folder / "bad", status=2)
    assert "damaged entry" in result.stderr


@pytest.mark.parametrize("level", ["state", "L0"])
def test_a_compiled_layer_gives_no_verdict(rig, level):
    good, _ = record(rig, "good", score)
    model = llama()
    model.model.layers[1].compile(backend="eager")
    report = verdict("compare", good, record(rig, "bad", score, model, level=level)[0])
    assert report["diverged"] is None
    assert "compiled" in report["gaps"][0]


@pytest.mark.parametrize("settings", [{"level": "L1"}, {"task": "structure"}, {"token_axis": 2}])
def test_a_config_that_cannot_record_tokens_is_refused(rig, settings):
    with pytest.raises(ConfigError, match="token"):
        rig.debugger(tokens=True, **settings)
