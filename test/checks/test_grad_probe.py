"""The task grad_probe, and the comparison of two of its runs."""

import itertools
import os
import zlib

import numpy as np
import pytest
import torch
from pytest import approx

from support.dump_files import column, table
from support.pytorch.transformer import bits, gradient_norms, make_training, train
from support.waiting import said
from tensortap import UsageError
from tensortap.pytorch import PrecisionDebugger
from tensortap.tools import GradComparator


def probed(rig, steps=1, prepare=None, **settings):
    model, optimizer = make_training(dropout=0.1)
    rig.debugger(task="grad_probe", **settings).monitor(model)
    if prepare:
        prepare(model)
    train(model, optimizer, steps)
    return model


def in_fork(function, *arguments, **options):
    if (child := os.fork()) == 0:
        try:
            function(*arguments, **options)
            from tensortap._control.debugger import controlling

            with controlling("pytorch") as controller:
                controller.close()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def summary(rig, step=0):
    return table(rig.dump_path / f"rank0/grad_summary_{step}.csv")


@pytest.mark.quick
@pytest.mark.parametrize("device_path", ["", "always"])
def test_l2_has_intervals_and_signs_and_training_keeps_its_bits(rig, device_path):
    os.environ["TENSORTAP_DEVICE_PATH"] = device_path
    plain = make_training(dropout=0.1)
    train(*plain, 2)
    expected = bits(plain[0])
    model = probed(rig, 2, grad_level="L2", bounds=[-0.001, 0, 1e-3], step=[1])

    assert bits(model) == expected
    assert sorted(os.listdir(rig.dump_path / "rank0")) == ["grad_summary_1.csv", "step1"]
    rows = summary(rig, 1)
    assert [row["param_name"] for row in rows] == list(gradient_norms(model))
    assert column(rows, "norm", "param_name") == approx(gradient_norms(model), 1e-5)
    gradient = model.embed.weight.grad
    edges = [-torch.inf, -0.001, 0, 0.001, torch.inf]
    shares = [
        ((gradient > a) & (gradient <= b)).double().mean() for a, b in itertools.pairwise(edges)
    ]
    headings = ["(-inf, -0.001]", "(-0.001, 0]", "(0, 0.001]", "(0.001, inf)"]
    assert [float(rows[0][heading]) for heading in headings] == shares
    assert float(rows[0]["=0"]) == approx((gradient == 0).double().mean())
    assert rows[0]["shape"] == "[32, 16]"
    signs = np.load(rig.dump_path / "rank0/step1/embed.weight.npy")
    assert (signs.dtype, signs.tolist()) == (bool, (gradient > 0).tolist())


def test_l0_has_the_checksum_of_float32_bytes(rig, capfd):
    model = probed(
        rig, prepare=lambda m: m.half(), grad_level="L0", param_list=["head.bias", "haed.weight"]
    )
    (row,) = summary(rig)
    assert list(row) == ["param_name", "MD5", "max", "min", "norm", "shape"]
    assert row["MD5"] == f"{zlib.crc32(model.head.bias.grad.float().numpy().tobytes()):08x}"
    assert os.listdir(rig.dump_path / "rank0") == ["grad_summary_0.csv"]
    said(capfd, '"haed.weight" in param_list matches nothing', "head.weight")


def test_another_optimizer_and_the_debuggers_own_steps_do_not_count(rig):
    model, optimizer = make_training()
    other = torch.optim.SGD(torch.nn.Linear(1, 1).parameters(), 1)
    rig.debugger(task="grad_probe").monitor(model)
    for _ in range(2):
        other.step()
        with PrecisionDebugger.record():
            train(model, optimizer)
    assert sorted(p.name for p in rig.dump_path.glob("rank0/step*")) == ["step0", "step1"]


@pytest.mark.quick
def test_a_flipped_gradient_is_found_and_a_twin_run_agrees(rig):
    def flip(model):
        model.blocks[0].proj.weight.register_hook(torch.neg)

    chosen = ["embed.weight", "blocks.0.proj.weight", "head.weight"]
    for prepare in (None, None, flip):
        in_fork(probed, rig, 2, prepare, param_list=chosen)
    good, twin = (rig.dump_path / f"earlier_runs/{number}" for number in (1, 2))

    (same,) = GradComparator.compare_distributed(good, twin, rig.folder / "same").values()
    assert {share for row in same.values() for share in row.values()} == {1}
    said = rig.command("grad_compare", good, rig.dump_path, "-o", "out").stdout
    assert "The lowest agreement is in blocks.0.proj.weight, with 0.00% at step 0" in said
    rows = table(rig.folder / "out/rank0/similarities.csv")
    assert column(rows, "0", "step") == dict(zip([*chosen, "summary"], [1, 0, 1, 0.8], strict=True))
    picture = rig.folder / "out/rank0/similarities_picture/summary_similarities.png"
    assert picture.read_bytes().startswith(b"\x89PNG")
    for mistaken in (("show", good), ("compare", good / "rank0", twin / "rank0")):
        assert "tensortap grad_compare" in rig.command(*mistaken, status=2).stderr


def test_runs_that_cannot_be_compared_are_refused(rig):
    for run, shape in (("a", 2), ("b", 3)):
        (rig.folder / run / "step0").mkdir(parents=True)
        np.save(rig.folder / run / "step0/w.npy", np.zeros(shape, bool))
    a, b = rig.folder / "a", rig.folder / "b"

    def refused(words, compare=GradComparator.compare):
        with pytest.raises(UsageError, match=words):
            compare(a, b, rig.folder / "out")

    refused("no rank folder in common", GradComparator.compare_distributed)
    refused("has the shape")
    np.save(b / "step0/w.npy", np.array([print], object))
    refused("not a valid file of gradient signs")
    np.save(b / "step0/v.npy", np.zeros(2, bool))
    refused("lacks v.npy")
