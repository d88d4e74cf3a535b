"""The monitor under what training scripts do: freeze, copy, compile and miscount."""

import copy
import io

import pytest
import torch
from pytest import approx

from support.dump_files import column
from support.pytorch.transformer import gradient_norms, loss_of, make_training, train
from support.waiting import said


def test_a_layer_is_watched_once_it_is_unfrozen(rig):
    model, optimizer = make_training()
    model.head.requires_grad_(False)
    rig.monitor(model, optimizer, wg_distribution=True)
    train(model, optimizer)
    model.head.requires_grad_(True)
    train(model, optimizer, 2)
    assert "head.weight" not in column(rig.rows("grad_reduced", 0), "norm")
    assert "head.weight" in column(rig.rows("grad_reduced", 1), "norm")
    assert column(rig.rows("grad_unreduced", 2), "norm") == approx(gradient_norms(model), 1e-4)


def test_pickles_and_copies_have_the_users_hooks_alone(rig):
    model, optimizer = make_training()
    model.head.register_forward_hook(print)
    rig.monitor(model, optimizer, xy_distribution=True)
    torch.save(model, file := io.BytesIO())
    file.seek(0)
    for twin in (torch.load(file, weights_only=False), copy.deepcopy(model)):
        assert list(twin.head._forward_hooks.values()) == [print]
        assert not twin.head._forward_pre_hooks and not twin.head._forward_pre_hooks_with_kwargs
    train(model, optimizer)
    assert "head.output" in column(rig.rows("actv"), "norm")


@pytest.mark.parametrize(("declared", "real"), [(1, 2), (4, 2), (2, 2)])
@pytest.mark.parametrize("switch", ["wg_distribution", "xy_distribution"])
def test_a_wrong_number_of_micro_batches_gets_one_warning(rig, capfd, switch, declared, real):
    model, optimizer = make_training()
    rig.monitor(model, optimizer, {"grad_acc_steps": declared}, **{switch: True})
    for _ in range(5):
        for _ in range(real):
            loss_of(model).backward()
        optimizer.step()
    assert capfd.readouterr().err.count(f"had {real} micro-batches") == (declared != real)


def test_an_optimizer_without_moments_gets_a_warning_and_no_direction(rig, capfd):
    model, _ = make_training()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    rig.monitor(model, optimizer, mg_direction=True)
    train(model, optimizer, 2)
    said(capfd, "no Adam moments")
    assert not list(rig.monitored().glob("other_1-*"))


def test_a_compiled_model_has_its_plain_names_and_a_warning(rig, capfd):
    model, optimizer = make_training()
    compiled = torch.compile(model, backend="eager")
    rig.monitor(compiled, optimizer, wg_distribution=True, xy_distribution=True, targets=["head"])
    train(compiled, optimizer)
    said(capfd, "compiled model")
    assert set(column(rig.rows("grad_reduced"), "norm")) == {"head.weight", "head.bias"}
    assert set(column(rig.rows("actv"), "norm")) == {"head.input", "head.output"}
