"""What `verify`, `nan` and `compare` say when PyTorch's values were not all seen."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from support.cli import place, tensortap, verdict
from support.forks import in_fork
from support.pytorch.rig import mlp, train_step
from support.waiting import said

pytestmark = pytest.mark.quick


def check_no_verdict(rig, phrase):
    dump = rig.dump_path
    assert phrase in tensortap("verify", dump, status=3).stdout
    assert phrase in tensortap("nan", dump, status=2).stdout
    assert phrase in tensortap("compare", dump, dump, status=2).stdout


def nested(value, depth):
    return nested([value], depth - 1) if depth else value


class Ignore(nn.Module):
    def forward(self, x, _unused):
        return x + 1


def record_call_with(rig, argument):
    model = nn.Sequential(Ignore())
    with rig.debugger().record(model):
        model[0](torch.ones(2), argument)


@pytest.mark.parametrize(
    "make",
    [
        lambda: [torch.ones(1)] * 200_000,
        lambda: [0] * (1 << 20) + [torch.ones(1)],
        lambda: nested(torch.ones(1), 60),
    ],
    ids=["bytes", "values", "depth"],
)
def test_inputs_that_are_lost_to_a_limit_make_the_manifest_incomplete(rig, make):
    record_call_with(rig, make())
    assert [gap["reason"] for gap in rig.read("manifest")["missing"]] == ["over_limit"]
    check_no_verdict(rig, "over_limit")


def test_a_dump_without_any_statistics_gives_no_verdict(rig):
    model = mlp().to("meta")
    with rig.debugger().record(model):
        train_step(model, torch.empty(3, 4, device="meta"))
    check_no_verdict(rig, "No tensor has statistics (it is on the meta device)")


def test_one_unreadable_tensor_gives_no_verdict_but_hides_no_nan_elsewhere(rig):
    record_call_with(rig, torch.ones([1] * 65))
    check_no_verdict(rig, "1 tensor could not be read (it has more than 64 axes), first in Module")
    with rig.debugger().record(mlp()):
        torch.log(-torch.ones(2))
    assert place(verdict("nan", rig.dump_path)) == (1, 0, "Torch.log.0.forward")


def test_tensors_that_hold_no_numbers_are_no_gap(rig):
    freed = torch.ones(8)
    freed.untyped_storage().resize_(0)
    record_call_with(rig, [torch.ones(0), torch.ones(2, device="meta"), freed, np.array(["a"])])
    with rig.debugger().record(mlp()):
        torch.empty(4).fill_(1)
    tensortap("verify", rig.dump_path, status=0)
    assert verdict("nan", rig.dump_path)["found"] is False
    assert verdict("compare", rig.dump_path, rig.dump_path)["diverged"] is False


def train_with_mask(rig, nan_at, **settings):
    model = nn.TransformerEncoderLayer(8, 2, 8, dropout=0.0, batch_first=True)
    debugger = rig.debugger(task="overflow_check", **settings)
    for step in range(3):
        with debugger.record(model):
            mask = torch.zeros(4, 4).masked_fill(torch.ones(4, 4).triu(1) > 0, -math.inf)
            loss = model(torch.randn(2, 4, 8), src_mask=mask).square().mean()
            (torch.log(-loss) if step == nan_at else loss).backward()


@pytest.mark.parametrize("level", ["L1", "mix"])
def test_overflow_check_does_not_spend_its_count_on_masks(rig, capfd, level):
    train_with_mask(rig, nan_at=2, level=level)
    assert [list(rig.records(step)) for step in range(3)] == [
        ["Tensor.masked_fill.0.forward"],
        [],
        ["Torch.log.0.forward"],
    ]
    said(capfd, "Tensor.masked_fill.0.forward", "taken for a mask")
    assert place(verdict("nan", rig.dump_path)) == (2, 0, "Torch.log.0.forward")


def test_overflow_check_clears_a_run_that_has_only_masks(rig):
    train_with_mask(rig, nan_at=None)
    assert rig.read("manifest", 2)["overflow_check"]["calls_checked"] > 10
    assert verdict("nan", rig.dump_path)["found"] is False


def test_a_recording_that_ended_at_overflow_nums_gives_no_verdict(rig):
    with rig.debugger(task="overflow_check", level="L1", overflow_nums=2).record():
        torch.nan_to_num(torch.log(torch.tensor([0.0, 1.0])))
    check_no_verdict(rig, "when it reached `overflow_nums`")


def test_a_loss_that_a_mask_makes_infinite_is_an_overflow(rig):
    with rig.debugger(task="overflow_check", level="L1").record():
        torch.full((2,), -math.inf).sum()
    assert list(rig.records())[-1] == "Tensor.sum.0.forward"
    assert rig.read("manifest")["overflow_check"]["reached_limit"]


def test_overflow_check_declares_the_tensors_that_it_could_not_check(rig):
    model = nn.Sequential(Ignore())
    with rig.debugger(task="overflow_check").record(model):
        model[0](torch.ones(2), torch.ones([1] * 65))
    assert "not checked for an overflow" in tensortap("nan", rig.dump_path, status=2).stdout


@pytest.mark.parametrize("broken_step", [None, 1, 2])
def test_a_foreach_optimizer_leaves_no_gap(rig, broken_step):
    model, debugger = mlp(), rig.debugger()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, foreach=True)
    for step in range(3):
        optimizer.param_groups[0]["lr"] = math.nan if step == broken_step else 0.01
        with debugger.record(model):
            train_step(model)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()
    report = verdict("nan", rig.dump_path)
    assert not report["gaps"]
    assert (report["first"]["step"] if report["found"] else None) == broken_step


def test_a_traced_region_is_searched_at_its_borders(rig):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has no TorchScript")
    root = torch.jit.trace(lambda x: x.sqrt(), torch.ones(2))
    with rig.debugger(level="L1").record():
        root(torch.ones(2) - 2)
    assert verdict("nan", rig.dump_path)["first"]["name"].startswith("Compiled.")


@pytest.mark.parametrize(("rate", "status"), [(0.1, 0), (0.2, 1)])
def test_the_level_l0_agrees_only_if_the_last_update_does(rig, rate, status):
    def train(name, rate):
        torch.manual_seed(0)
        model, rig.dump_path = mlp(), rig.folder / name
        optimizer = torch.optim.SGD(model.parameters(), rate)
        with rig.debugger(level="L0").record(model):
            train_step(model)
            optimizer.step()

    in_fork(train, "good", 0.1)
    in_fork(train, "bad", rate)
    result = tensortap("compare", rig.folder / "good", rig.folder / "bad", status=status)
    assert ("learning rate" in result.stdout) == (status == 1)


def test_a_result_that_is_nothing_but_rounding_does_not_agree(rig):
    # The scores share a large offset, as those of some pretrained models' attention do.
    model = nn.Sequential(nn.Linear(64, 64), nn.Softmax(-1), nn.Linear(64, 64))
    nn.init.constant_(model[0].bias, 4096)
    nn.init.constant_(model[2].bias, 100)
    debugger, x = rig.debugger(level="mix"), 3 * torch.randn(32, 64)
    for is_narrow in (True, False):
        with debugger.record(model), torch.autocast("cpu", enabled=is_narrow):
            model(x)
    narrow, wide = rig.rank_folder(0, ""), rig.rank_folder(1, "")

    output = tensortap("compare", narrow, wide, "--ignore-dtypes", status=2).stdout

    assert "Module.1.Softmax.forward.0 in step 1 on rank 0 differs by" in output


def test_outputs_that_are_unusually_far_apart_do_not_agree_at_the_level_state(rig):
    model = nn.Sequential(nn.Linear(64, 64), nn.Identity()).bfloat16()
    debugger, x = rig.debugger(level="state"), torch.randn(32, 64).bfloat16()
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    for error in (0, 0.005, 0.07):
        noise = (1 + error * torch.randn(32, 64)).bfloat16()
        model[1].forward = noise.mul
        optimizer.zero_grad()
        with debugger.record(model):
            model(x).square().mean().backward()
            optimizer.step()
    good, rounded, faulty = (rig.rank_folder(step, "") for step in range(3))

    tensortap("compare", good, rounded, status=0)
    assert "With equal weights" in tensortap("compare", good, faulty, status=2).stdout
