"""The rank, step, scope and list filters, data_mode and token_range."""

import pytest
import torch
from torch import nn

from support.pytorch.rig import mlp, train_step
from support.waiting import said
from tensortap.pytorch import PrecisionDebugger

pytestmark = pytest.mark.quick


def one_step(rig, model=None, **settings):
    debugger, model = rig.debugger(**settings), model or mlp()
    with debugger.record(model):
        train_step(model)
    return rig.records()


def test_step_filter_leaves_no_folder_for_other_steps(rig):
    debugger, model = rig.debugger(step=[1, "3-4"]), mlp()
    for _ in range(6):
        with debugger.record(model):
            train_step(model)
    assert rig.folders() == ["step1/rank", "step3/rank", "step4/rank"]
    assert list(rig.records(step=1)) == list(rig.records(step=3))


def test_the_constructor_selects_a_step_of_a_resumed_run(rig):
    far = 2**60 + 1
    debugger, model = PrecisionDebugger(rig.config(), step=[far, f"{far + 2}-{far * 2}"]), mlp()
    debugger.set_init_step(far - 1)
    for _ in range(4):
        with debugger.record(model):
            train_step(model)
    assert rig.folders() == [f"step{far}/rank", f"step{far + 2}/rank"]


@pytest.mark.parametrize("level", ["mix", "debug"])
@pytest.mark.parametrize("is_enabled", [False, True])
def test_dump_enable(rig, level, is_enabled):
    debugger, model = rig.debugger(dump_enable=is_enabled, level=level, task="tensor"), mlp()
    with debugger.record(model):
        train_step(model)
        debugger.save(torch.ones(2), "ones")
    assert rig.dump_path.exists() == is_enabled


def test_rank_filter_leaves_no_folder_for_other_ranks(rig):
    config = rig.config(rank=["1-2"])

    def body(_rank):
        debugger, model = PrecisionDebugger(config), mlp()
        with debugger.record(model):
            train_step(model)

    rig.run_ranks(body, world_size=3)
    assert rig.folders() == ["step0/rank1", "step0/rank2"]
    assert rig.read("manifest", rank=2)["rank"] == 2


def test_lone_process_is_rank_0(rig):
    assert one_step(rig, rank=[0])


def test_rank_beyond_the_world_is_reported(rig, capfd):
    debugger = rig.debugger(rank=[4], level="L1")
    with debugger.record():
        torch.tanh(torch.ones(1))
    said(capfd, "rank", "4", "0")
    assert rig.folders() == []


def test_api_scope_runs_from_forward_into_backward(rig):
    scope = ["Tensor.square.0.forward", "Tensor.sum.0.backward"]
    assert list(one_step(rig, level="L1", scope=scope)) == [
        "Tensor.square.0.forward",
        "Tensor.sum.0.forward",
        "Torch.ones_like.0.forward",
        "Tensor.sum.0.backward",
    ]


def test_module_scope_includes_the_children_of_both_ends(rig):
    records = one_step(rig, scope=["Module.1.ReLU.forward.0", "Module.2.Linear.forward.0"])
    assert list(records) == [
        "Functional.relu.0.forward",
        "Module.1.ReLU.forward.0",
        "Functional.linear.1.forward",
        "Module.2.Linear.forward.0",
    ]
    assert "Module.0.Linear.forward.0" in rig.read("construct")


def test_list_matches_part_of_a_name(rig):
    assert list(one_step(rig, level="L1", list=["linear.1", "sum.0.back"])) == [
        "Functional.linear.1.forward",
        "Tensor.sum.0.backward",
        "Functional.linear.1.backward",
    ]


def test_listed_module_brings_along_what_runs_inside(rig):
    model = nn.Sequential(nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4)))
    assert set(one_step(rig, model, list=["1.Sequential"])) == {
        *(f"Functional.linear.1.{way}" for way in ("forward", "backward")),
        *(f"Module.1.0.Linear.{way}" for way in ("forward.0", "backward.0", "parameters_grad")),
        *(f"Module.1.Sequential.{way}" for way in ("forward.0", "backward.0")),
    }


@pytest.mark.parametrize(
    ("key", "entries", "nearest"),
    [
        ("list", ["Functional.rleu"], "Functional.relu"),
        ("scope", ["Module.1.Relu.forward.0", "Module.2.Linear.forward.0"], "Module.1.ReLU"),
    ],
)
def test_filter_that_matches_nothing_names_the_nearest(rig, capfd, key, entries, nearest):
    assert one_step(rig, **{key: entries}) == {}
    unmatched = rig.read("manifest")["unmatched_filters"][0]
    assert (unmatched["key"], unmatched["entry"]) == (key, entries[0])
    assert unmatched["nearest"][0].startswith(nearest)
    said(capfd, entries[0], nearest)


def test_data_mode_chooses_direction_and_side(rig):
    records = one_step(rig, data_mode=["forward", "output"])
    assert not [name for name in records if "forward" not in name]
    assert set(records["Module.0.Linear.forward.0"]) == {
        "output",
        "parameters",
        "is_recompute",
        "tensortap",
    }


def test_token_range_counts_calls_of_the_model(rig):
    debugger, model = rig.debugger(), nn.Sequential(nn.ReLU())
    for _ in range(2):
        with debugger.record(model, token_range=[1, 2]):
            for token in range(5):
                model(torch.full((1,), float(token)))
    modules = {name: r for name, r in rig.records(step=1).items() if name.startswith("Module")}
    assert list(modules) == ["Module.0.ReLU.forward.1", "Module.0.ReLU.forward.2"]
    assert [record["output"][0]["Max"] for record in modules.values()] == [1, 2]


class Watched(torch.Tensor):
    """Counts the times that tensortap looks at it."""

    looks = 0

    @property
    def is_meta(self):
        Watched.looks += 1
        return False


def test_gate_spares_the_trainer_what_is_filtered_out(rig):
    x = torch.ones(2).as_subclass(Watched)
    with rig.debugger(level="L1", list=["cos"]).record():
        torch.sin(x)
        assert Watched.looks == 0
        torch.cos(x)
        assert Watched.looks > 0
