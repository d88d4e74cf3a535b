"""The task free_benchmark."""

import os

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from support.pytorch.transformer import bits, loss_of, make_training, train
from support.waiting import said
from tensortap._checks.perturbation.preheat import Preheat

MODES = ["improve_precision", "add_noise", "bit_noise", "change_value", "no_change", "to_cpu"]


def debugger(rig, **settings):
    return rig.debugger(task="free_benchmark", level="L1", **settings)


def calls_rerun():
    from tensortap._control.debugger import controlling

    with controlling("pytorch") as controller:
        return controller._perturbation._calls_rerun


@pytest.mark.parametrize("stage", ["forward", "backward"])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_healthy_run_raises_nothing_and_keeps_its_bits(rig, mode, stage, dtype):
    def step(model, optimizer):
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
            loss = loss_of(model)
        loss.backward()
        optimizer.step()

    plain = make_training(dropout=0.1)
    step(*plain)
    expected = bits(plain[0])
    model, optimizer = make_training(dropout=0.1)
    with debugger(rig, pert_mode=mode, fuzz_stage=stage).record():
        step(model, optimizer)

    assert bits(model) == expected
    assert (rig.fragile(), rig.unseen(), rig.read("manifest")["complete"]) == ([], [], True)
    assert (calls_rerun() > 20) == ((mode, dtype) != ("improve_precision", torch.float32))


def test_what_writes_to_its_arguments_or_draws_numbers_does_so_once(rig):
    def run():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), nn.ReLU(inplace=True))
        x = model(torch.randn(4, 2, 3))
        nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5).sum().backward()
        return bits(model)

    expected = run()
    with debugger(rig, pert_mode="no_change").record():
        assert run() == expected
    assert (rig.fragile(), calls_rerun() >= 4) == ([], True)


@pytest.mark.quick
@pytest.mark.parametrize("device_path", ["", "always"])
@pytest.mark.parametrize("stage", ["forward", "backward"])
@pytest.mark.parametrize("mode", ["add_noise", "bit_noise"])
def test_an_ill_conditioned_operator_is_found_once(rig, capfd, mode, stage, device_path):
    os.environ["TENSORTAP_DEVICE_PATH"] = device_path
    model, optimizer = make_training()
    angles = torch.linspace(1e5, 2e5, 8, requires_grad=True)
    with debugger(rig, pert_mode=mode, fuzz_stage=stage, list=["sin", "linear"]).record():
        train(model, optimizer)
        torch.sin(angles).sum().backward()

    (row,) = rig.fragile()
    assert float(row.pop("max_rel")) > 1e-3
    assert row == {
        "rank": "0",
        "pert_mode": mode,
        "stage": stage,
        "step": "0",
        "api_name": f"Torch.sin.0.{stage}",
        "dtype": "torch.float32",
        "shape": "torch.Size([8])",
        "output_index": "" if stage == "forward" else "0",
    }
    said(capfd, "The first fragile call is Torch.sin.0")


class Kernels:
    calls, step = 0, 1e-6

    def variance(self, x):
        return (x * x).mean(-1) - x.mean(-1) ** 2

    def racy(self, x):
        self.calls += 1
        return x + self.calls * self.step

    def gap(self, x):
        return 1 / (x[0] - 1)


def with_kernels(rig, **settings):
    kernels, made = Kernels(), debugger(rig, **settings)
    for name in ("variance", "racy", "gap"):
        made.register_custom_api(kernels, name, "Mine")
    return kernels, made


@pytest.mark.quick
def test_lost_precision_is_found(rig):
    kernels, made = with_kernels(rig)
    with made.record():
        kernels.variance(torch.randn(4, 64).bfloat16())
        kernels.variance((torch.randn(4, 64) + 50).bfloat16())
    assert [row["api_name"] for row in rig.fragile()] == ["Mine.variance.1.forward"]


def test_nondeterminism_is_found(rig):
    kernels, made = with_kernels(rig, pert_mode="no_change")
    with made.record():
        kernels.racy(torch.ones(3))
    assert [row["api_name"] for row in rig.fragile()] == ["Mine.racy.0.forward"]


def test_a_kernel_that_disagrees_with_the_cpu_is_found(rig):
    kernels, made = with_kernels(rig, pert_mode="to_cpu", fuzz_device="cpu")
    with made.record():
        kernels.racy(torch.ones(3))  # This error is within the tolerance.
        kernels.step = 1e-3
        kernels.racy(torch.ones(3))
    assert [row["api_name"] for row in rig.fragile()] == ["Mine.racy.1.forward"]


def test_a_changed_sign_is_named(rig):
    kernels, made = with_kernels(rig, pert_mode="change_value")
    with made.record():
        kernels.gap(torch.tensor([0.9, 5, 1.001]))
    assert [row["max_rel"] for row in rig.fragile()] == ["symbol_flipping"]


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_fix_gives_the_model_the_precise_result_and_its_gradient(rig, is_checkpointed):
    x = (torch.randn(4, 64) + 50).bfloat16().requires_grad_()
    expected = Kernels().variance(x.float()).bfloat16()
    (gradient,) = torch.autograd.grad(expected.sum(), x)
    kernels, made = with_kernels(rig, handler_type="fix")
    with made.record():
        run = kernels.variance
        found = checkpoint(run, x, use_reentrant=False) if is_checkpointed else run(x)
        found.sum().backward()
        base = torch.zeros(2, 2).bfloat16()
        base.transpose(0, 1).add_(1)

    assert (found.dtype, found.tolist()) == (torch.bfloat16, expected.tolist())
    assert torch.equal(x.grad, gradient)
    assert (base.sum(), rig.fragile(), rig.unseen()) == (4, [], [])


def test_preheating_forgives_what_agrees_with_the_cpu(rig):
    made = debugger(rig, pert_mode="bit_noise", if_preheat=True, preheat_step=30)
    for _ in range(30):
        with made.record():
            torch.sin(torch.linspace(1e5, 2e5, 8))
    found = [step for step in range(30) if rig.fragile(step)]
    assert len(found) < 15
    assert not rig.fragile(0)


@pytest.mark.quick
def test_preheating_freezes_at_the_lowest_ratio_that_disagrees():
    preheat = Preheat(steps=9, max_samples=2)
    wanted = []
    for samples in ([], [(1.1, True)], [(1.6, True)], [(1.2, True), (1.4, False)], [(9, True)]):
        wanted.append([preheat.wants_sample("f") for _ in range(4)])
        for ratio, agrees in samples:
            preheat.add("f", "float32", ratio, agrees)
        preheat.end_step()
        wanted[-1].append(round(preheat.threshold("f", "float32", 1.0002), 4))
    assert [each[-1] for each in wanted] == [2.05, 1.525, 2.05, 1.4, 1.4]
    assert [each[:4] for each in wanted[:2]] == [[False] * 4, [True, False, True, False]]
