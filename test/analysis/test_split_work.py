"""Runs that split their work differently among micro-batches and ranks, against one process."""

import shutil

import pytest

from devtool import peers
from support.cli import place, tensortap, verdict
from support.recipes.trainer import trainer

pytestmark = pytest.mark.xdist_group("recipes")

LAYOUTS = {
    "accumulation": {"micro_batches": 2},
    "ddp": {"layout": "Ddp", "ranks": 2},
    "by_hand": {"layout": "AllReduce", "ranks": 2},
    "fsdp1": {"layout": "Fsdp1", "ranks": 2},
    "fsdp2": {"layout": "Fsdp2", "ranks": 2},
    "dtensor": {"layout": "TensorParallel", "ranks": 2},
    "slices": {"layout": "PlainTensorParallel", "ranks": 2},
    "pipeline": {"layout": "Pipeline", "ranks": 2, "micro_batches": 2},
}
UP = "layers.1.up.weight"  # The faults `wrong_gradient` and `weight_drawn_again` strike this one.
CLIPPED = {"clip_norm": 0.1}
NARROW = {"dtype": "bfloat16"}
AS_MEGATRON = "local_numbers groups_reversed_on_rank_1"


def release(*values):
    return pytest.param(*values, marks=pytest.mark.release)


def check_agreement(good, bad, largest_error=1e-5, flags=()):
    for runs in ((good, bad), (bad, good)):
        report = verdict("compare", *runs, *flags)
        assert report["diverged"] is False, report["first"] or report["gaps"]
        assert any("by name, with the shards added up" in note for note in report["notes"])
        assert report["results"]["gradients"] < largest_error
        assert report["results"]["updates"] is not None


def check_finding(good, bad, parameter, words, flags=()):
    first = verdict("compare", good, bad, *flags)["first"]
    assert first is not None
    assert words in first["summary"]
    assert parameter is None or first["parameter"] == parameter
    return first


def check_no_verdict(good, bad, remedy):
    for runs in ((good, bad), (bad, good)):
        assert remedy in tensortap("compare", *runs, status=2).stdout


@pytest.mark.parametrize(
    ("layout", "changes"),
    [
        pytest.param("accumulation", "", marks=pytest.mark.quick),
        ("ddp", ""),
        ("fsdp2", ""),
        ("dtensor", ""),
        ("pipeline", ""),
        ("pipeline", AS_MEGATRON),
        release("slices", "megatron"),
    ],
)
def test_a_correct_layout_agrees_with_one_process(train, layout, changes):
    check_agreement(train(), train(changes, **LAYOUTS[layout]))


@pytest.mark.parametrize(
    "layout", ["accumulation", release("ddp"), "fsdp2", "pipeline", release("dtensor")]
)
def test_tied_and_clipped_bfloat16_weights_agree(train, layout):
    # torch can't clip a mixture of DTensors and plain tensors.
    settings = NARROW if layout == "dtensor" else NARROW | CLIPPED
    good, bad = train("tied", **settings), train("tied", **settings, **LAYOUTS[layout])
    check_agreement(good, bad, largest_error=0.05)


@pytest.mark.parametrize(
    ("layout", "changes", "settings"),
    [
        ("accumulation", "", {}),
        release("ddp", "", {}),
        ("fsdp2", "", {}),
        release("fsdp2", "", NARROW),
        ("dtensor", "", {}),
        release("pipeline", "", {}),
        ("pipeline", AS_MEGATRON, {}),
        release("slices", "megatron", {}),
    ],
)
def test_one_wrong_gradient_is_named(train, layout, changes, settings):
    bad = train(changes, "wrong_gradient", **settings, **LAYOUTS[layout])
    first = check_finding(train(**settings), bad, UP, "gradient")
    assert (first["step"], first["cause"]) == (0, "gradient")


@pytest.mark.parametrize(
    ("layout", "change", "settings"),
    [
        ("accumulation", "loss_not_divided", {}),
        ("accumulation", "loss_not_divided", NARROW),
        ("accumulation", "loss_not_divided", CLIPPED),
        ("by_hand", "summed", {}),
        release("pipeline", "loss_not_divided", {}),
    ],
)
def test_gradients_that_are_twice_as_large_are_called_so(train, layout, change, settings):
    bad = train(change, **settings, **LAYOUTS[layout])
    check_finding(train(**settings), bad, None, "are 2 times the good run's")


@pytest.mark.release
def test_the_norm_before_clipping_is_put_together_from_its_shards(train):
    bad = train("loss_not_divided", micro_batches=2, **CLIPPED, **LAYOUTS["fsdp2"])
    check_finding(train(**CLIPPED), bad, None, "Before they are clipped, the gradients are 2 times")


def test_a_bypassed_ddp_is_said_not_to_average(train):
    bad = train("ddp_bypassed", **LAYOUTS["ddp"])
    for good in (train(), train(**LAYOUTS["ddp"])):
        check_finding(good, bad, None, "were not averaged across ranks in the bad run")
    check_finding(bad, train(), None, "were not averaged across ranks in the good run")


def test_a_weight_that_changed_in_one_replica_is_named_with_its_rank(train):
    report = verdict("compare", train(), train("weight_drawn_again", **LAYOUTS["ddp"]))
    assert place(report) == (1, 1, f"Parameter.{UP}.0")
    assert f"replicas, but their weights differ for `{UP}`." in report["first"]["summary"]


@pytest.mark.release
def test_another_learning_rate_is_named_across_layouts(train):
    bad = train(learning_rate=2e-3, **LAYOUTS["fsdp2"])
    check_finding(train(), bad, None, "is 0.002 in the bad run, against 0.001")


def test_another_learning_rate_in_a_later_stage_is_named(train):
    bad = train("rate_doubled_on_rank_1", **LAYOUTS["pipeline"])
    first = check_finding(train(), bad, None, "is 0.002 in the bad run, against 0.001")
    assert first["parameter"].startswith(("head.", "layers.1."))


@pytest.mark.release
def test_stages_that_keep_their_own_gradients_for_a_tied_weight_have_untied_it(train):
    bad = train("tied copies_not_reduced", **LAYOUTS["pipeline"])
    check_finding(train("tied"), bad, "head.weight", "are tied only in the good run")


@pytest.mark.release
def test_under_dtensors_the_faulty_call_is_named(train):
    bad = train("other_scalar", **LAYOUTS["dtensor"])
    first = check_finding(train(), bad, None, "is 4.0 in the bad run, against 2.0")
    assert first["name"] == "Tensor.__truediv__.0.forward"


def test_ddp_is_compared_with_fsdp2_on_as_many_ranks(train):
    check_agreement(train(**LAYOUTS["ddp"]), train(**LAYOUTS["fsdp2"]))
    bad = train("wrong_gradient", **LAYOUTS["fsdp2"])
    check_finding(train(**LAYOUTS["ddp"]), bad, UP, "gradient")


@pytest.mark.release
@pytest.mark.parametrize(("settings", "largest_error"), [({}, 1e-5), (NARROW, 0.05)])
def test_a_bias_before_a_batch_norm_raises_no_alarm(train, settings, largest_error):
    def normed(layout):
        return train("batch_norm", **settings, **LAYOUTS.get(layout, {}))

    check_agreement(normed("ddp"), normed("fsdp2"), largest_error)
    check_agreement(normed(None), normed("dtensor"), largest_error)


@pytest.mark.parametrize(
    ("layout", "changes", "remedy"),
    [
        ("fsdp1", "original_names", "shard with FSDP2"),
        release("fsdp1", "", "shard with FSDP2"),
        release("slices", "", "split by hand"),
    ],
)
def test_pieces_that_cannot_be_put_together_give_no_verdict(train, layout, changes, remedy):
    check_no_verdict(train(), train(changes, **LAYOUTS[layout]), remedy)


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize(
    ("layout", "changes"), [("ddp", ""), ("fsdp2", ""), ("dtensor", ""), ("pipeline", AS_MEGATRON)]
)
def test_a_missing_rank_gives_no_verdict(train, tmp_path, layout, changes, rank):
    whole, partial = train(changes, **LAYOUTS[layout]), tmp_path / "partial"
    shutil.copytree(whole, partial, ignore=shutil.ignore_patterns(f"rank{rank}"))
    for good in (train(), whole):
        check_no_verdict(good, partial, f"lacks rank {rank}")


@pytest.fixture(scope="module")
def train_with_trainers(tmp_path_factory):
    with trainer(tmp_path_factory.mktemp("trainers"), peers.trainers_path()) as record:
        yield record


@pytest.mark.release
@pytest.mark.parametrize(
    ("layout", "stage", "settings"),
    [
        ("DeepSpeed", "zero1", CLIPPED),
        ("DeepSpeed", "zero2", NARROW),
        ("DeepSpeed", "zero3", {}),
        ("Megatron", "", CLIPPED),
        ("Megatron", "", NARROW),
    ],
)
def test_sharded_optimizers_are_compared_with_one_process(
    train, train_with_trainers, layout, stage, settings
):
    def sharded(change):
        return train_with_trainers(stage, change, layout=layout, ranks=2, **settings)

    good = train(**settings)
    # These trainers update float32 copies of bfloat16 weights, which plain AdamW does not.
    largest_error, flags = (0.05, ["--ignore-dtypes"]) if settings is NARROW else (1e-5, [])
    check_agreement(good, sharded(""), largest_error, flags)
    check_finding(good, sharded("summed"), None, "are 2 times the good run's", flags)
