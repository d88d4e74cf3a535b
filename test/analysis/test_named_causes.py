"""The verdict names each cause as the user would. The bad runs also round differently."""

import json
import shutil

import pytest

from support.cli import place, tensortap, verdict

pytestmark = pytest.mark.xdist_group("recipes")

UP = "layers.1.up.weight"
INFERENCE = {"optimizer": None, "steps": 1}
BY_HAND = {"optimizer": "by_hand", "learning_rate": 0.1}
LATE = {"steps": 6, "first_recorded_step": 5}


@pytest.fixture
def runs(train):
    """Returns a function that gives a good run, and a bad one with these changes and settings."""

    def pair(fault="", both="", only_bad=None, **settings):
        bad = train(both, fault, other_hardware=True, **settings | (only_bad or {}))
        return train(both, **settings), bad

    return pair


def check(pair, name, parameter, words, step=0):
    report = verdict("compare", *pair)
    assert place(report) == (step, 0, name), report["first"]
    assert report["first"]["parameter"] == parameter
    assert words in report["first"]["summary"]
    assert len(report["findings"]) == 1, report["findings"][1]


@pytest.mark.parametrize(
    ("both", "settings", "compared"),
    [
        ("", {}, "updates"),
        ("", {"level": "state"}, "updates"),
        ("", LATE, "updates"),
        ("", BY_HAND, "gradients"),
        ("", {"optimizer": None}, "gradients"),
        ("", {"autocast": "float16", "clip_norm": 0.1}, "updates"),
    ],
    ids=["plain", "state", "late", "by_hand", "no_optimizer", "loss_scaler"],
)
def test_rounding_alone_agrees(runs, both, settings, compared):
    report = verdict("compare", *runs(both=both, **settings))
    assert report["diverged"] is False, report["first"] or report["gaps"]
    assert report["results"][compared] > 0


@pytest.mark.quick
def test_another_learning_rate(runs):
    words = "learning rate for `embed.weight` is 0.002 in the bad run, against 0.001"
    check(runs(only_bad={"learning_rate": 2e-3}), "Tensor.mul_.0.forward", None, words)


@pytest.mark.parametrize(
    ("fault", "name", "parameter", "words"),
    [
        ("vectors_decayed", "Tensor.mul_.16.forward", "layers.0.norm.weight", "weight decay"),
        ("head_not_optimized", "Parameter.head.weight.0", "head.weight", "is in no optimizer"),
        (
            "embedding_frozen",
            "Module.embed.Embedding.forward.0",
            "embed.weight",
            "gets a gradient only in the good run",
        ),
        ("other_scalar", "Tensor.__truediv__.0.forward", None, "4.0 in the bad run, against 2.0"),
        ("other_batches", "Tensor.chunk.0.forward", None, "The batches differ"),
        ("other_slice", "Op.Tensor.__getitem__.0.forward", None, "slice(1, 7, None) in the bad"),
        ("other_buffer", "Tensor.__add__.0.forward", None, "The buffer `positions` differs"),
    ],
)
def test_a_cause_in_the_first_step(runs, fault, name, parameter, words):
    check(runs(fault), name, parameter, words)


def test_weights_that_only_one_run_ties(train):
    pair = train("tied"), train("copied_not_tied", other_hardware=True)
    words = "`embed.weight` and `head.weight` are tied only in the good run"
    check(pair, "Functional.linear.6.backward", "head.weight", words)


def test_gradients_that_are_not_averaged(runs):
    pair = runs("not_reduced", layout="AllReduce", ranks=2)
    words = "were not averaged across ranks in the bad run"
    check(pair, "Distributed.all_reduce.0.forward", "embed.weight", words)


@pytest.mark.parametrize("level", ["mix", "state"])
def test_a_forgotten_zero_grad(runs, level):
    first = verdict("compare", *runs("no_zero_grad", level=level))["first"]
    assert first["step"] == 1
    assert f"`{first['parameter']}` still holds that of the previous step" in first["summary"]
    assert "zero_grad()" in first["hint"]


@pytest.mark.parametrize("both", ["checkpoint", "checkpoint reentrant"])
def test_a_recomputed_dropout(runs, both):
    pair = runs("random_state_lost", both)
    check(pair, "Functional.dropout.2.forward", None, "recomputed this dropout")


def test_adam_against_adamw(runs):
    pair = runs(only_bad={"optimizer": "Adam"})
    words = "The optimizer is Adam in the bad run, against AdamW"
    check(pair, "Parameter.embed.weight.0", "embed.weight", words)


def test_another_rate_in_an_update_by_hand(runs):
    pair = runs(only_bad={"learning_rate": 0.2}, **BY_HAND)
    check(pair, "Tensor.__rmul__.0.forward", None, "0.2 in the bad run, against 0.1")


def test_an_update_by_hand_is_not_taken_for_no_update(train):
    pair = train("no_decay", optimizer="SGD", learning_rate=0.1), train(**BY_HAND)
    for good, bad in (pair, pair[::-1]):
        assert (
            "The updates could not be compared" in tensortap("compare", good, bad, status=2).stdout
        )


def test_a_wrong_gradient_without_an_optimizer(runs):
    pair = runs("wrong_gradient", optimizer=None)
    check(pair, "Tensor.neg_.0.forward", UP, "Only the bad run makes this call")


@pytest.mark.parametrize(
    ("fault", "both", "name", "words"),
    [
        ("sum_for_mean", "inference pooled", "Tensor.sum.0.forward", "ends with Tensor.mean.0"),
        ("no_softmax", "inference", "Tensor.softmax.2.forward", "the step's last result differs"),
    ],
)
def test_the_last_call_of_an_inference_step(runs, fault, both, name, words):
    check(runs(fault, both, **INFERENCE), name, None, words)


def test_a_near_tie_agrees_and_is_mentioned(runs):
    report = verdict("compare", *runs(both="inference near_tie", **INFERENCE))
    assert report["diverged"] is False, report["first"] or report["gaps"]
    assert any("near tie differently in Tensor.topk.0.forward" in note for note in report["notes"])


def test_two_faults_are_ranked_and_the_first_can_be_set_aside(runs):
    pair = runs("other_scalar vectors_decayed")
    scalar, decay = verdict("compare", *pair)["findings"]
    assert scalar["name"] == "Tensor.__truediv__.0.forward"
    assert "weight decay" in decay["summary"]
    report = verdict("compare", *pair, "--set-aside", "Tensor.__truediv__")
    assert (report["findings"], report["set_aside"]) == ([decay], [scalar])


@pytest.mark.parametrize(
    ("fault", "name", "parameter", "words"),
    [
        ("wrong_gradient", f"Parameter.{UP}.0", UP, f"receives another gradient for `{UP}`."),
        ("other_scalar", "Output.Model.0", None, "outputs differ, although its inputs agree"),
        ("other_batches", "Input.Model.0", None, "The batches differ"),
    ],
)
def test_the_level_state_says_what_it_can(runs, fault, name, parameter, words):
    check(runs(fault, level="state"), name, parameter, words)


def test_a_dump_that_starts_late_names_the_weight_that_stands_out(runs):
    pair = runs("weight_changed", **LATE)
    check(pair, "Module.layers.1.up.Linear.forward.0", UP, f"The weight `{UP}` differs", step=5)


def with_gpu(dump, copy, uses_tf32):
    shutil.copytree(dump, copy)
    for path in copy.glob("step*/rank*/state.json"):
        state = json.loads(path.read_text())
        environment = state["data"]["Environment.0"]
        environment["devices"].append({"type": "cuda", "name": "A GPU"})
        environment["switches"]["matmul_tf32"] = uses_tf32
        path.write_text(json.dumps(state))
    return copy


def test_tf32_in_one_run(runs, tmp_path):
    good, bad = runs("short_products", "inference", **INFERENCE)
    pair = with_gpu(good, tmp_path / "good", False), with_gpu(bad, tmp_path / "bad", True)
    check(pair, "Functional.linear.0.forward", None, "is on only in the bad run")
    settings = verdict("compare", *pair)["settings"]
    assert {"name": "switches.matmul_tf32", "good": "False", "bad": "True"} in settings
    assert verdict("compare", *pair, "--ignore-dtypes")["diverged"] is False
