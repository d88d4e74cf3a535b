"""What state.json and the manifest say of a step that trains without an optimizer that we see."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn

from support.pytorch.rig import describes, mlp, torch_is_at_least, train_step
from support.pytorch.simulated_gpu import Gpu
from support.pytorch.updates import add_up_to, parameter_names, preload, snapshot, updates


def notes_update(rig, step=0, rank=""):
    return any("An update of the weights is not" in each for each in rig.unseen(step, rank))


def describes_parameters(entries, expected):
    assert parameter_names(entries) == list(expected)
    for name, (weight, gradient) in expected.items():
        entry = entries[f"Parameter.{name}.0"]
        assert list(entry) == ["weight", "gradient", "tensortap"]
        assert "micro_batch" not in entry["tensortap"]
        assert describes(entry["weight"], weight)
        found = entry["gradient"]
        assert found is None if gradient is None else describes(found, gradient)
    return True


def in_place(parameter):
    with torch.no_grad():
        parameter -= 0.1 * parameter.grad


def through_data(parameter):
    parameter.data.add_(parameter.grad, alpha=-0.1)


def by_replacing_data(parameter):
    parameter.data = parameter.detach() - 0.1 * parameter.grad


@pytest.mark.quick
@pytest.mark.parametrize("level", ["state", "mix"])
def test_a_step_without_an_optimizer_ends_with_the_accumulated_gradients(rig, level):
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 2))
    model[2].bias.requires_grad_(False)
    debugger = rig.debugger(level=level)
    debugger.start(model)
    train_step(model)
    debugger.stop()
    train_step(model)
    debugger.step()
    entries = updates(rig)
    assert describes_parameters(entries, snapshot(model))
    for name, buffer in model.named_buffers():
        assert describes(entries[f"Buffer.{name}.0"]["value"], buffer)
    kinds = {name.partition(".")[0] for name in rig.read("state")["data"]}
    assert kinds == {"Environment", "Input", "Output", "Loss", "Parameter", "Buffer"}
    assert not notes_update(rig)

    with debugger.record(model), torch.no_grad():
        model(torch.randn(3, 4))
    assert updates(rig, 1) == {}


@pytest.mark.parametrize("update", [in_place, through_data, by_replacing_data])
def test_an_update_by_hand_is_noted(rig, update):
    model, debugger = mlp(), rig.debugger(level="state")
    for step in range(2):
        debugger.start()
        train_step(model)
        debugger.stop()
        for parameter in model.parameters():
            update(parameter)
        expected = snapshot(model)
        model.zero_grad(set_to_none=step == 0)
        debugger.step()
        assert describes_parameters(updates(rig, step), expected)
        assert notes_update(rig, step)


def test_an_update_by_hand_is_noted_beside_an_optimizers(rig):
    model, debugger = mlp(), rig.debugger(level="state")
    optimizer = torch.optim.SGD(model[0].parameters(), 0.1)
    for step, is_updated_by_hand in enumerate((False, True, False)):
        with debugger.record(model):
            train_step(model)
            optimizer.step()
            if is_updated_by_hand:
                through_data(model[2].bias)
        assert len(parameter_names(updates(rig, step))) == 4
        assert notes_update(rig, step) == is_updated_by_hand


def test_the_preloaded_step_has_the_gradients_that_the_next_iteration_clears(rig):
    preload(rig.dump_path)
    model, expected = mlp(), []
    for _ in range(3):
        model.zero_grad()
        train_step(model)
        expected.append(snapshot(model))
    for step in range(2):
        assert describes_parameters(updates(rig, step), expected[step])
        assert not notes_update(rig, step)


def test_a_model_that_is_freed_before_the_step_ends_is_recorded_and_not_kept(rig):
    model, debugger = mlp(), rig.debugger(level="state")
    debugger.start(model)
    train_step(model)
    train_step(model)
    expected, weight = snapshot(model), weakref.ref(model[0].weight)
    del model
    gc.collect()
    assert weight() is None
    debugger.step()
    assert describes_parameters(updates(rig), expected)


def test_gradients_that_were_cleared_give_way_to_a_later_backward_pass(rig):
    model = mlp()
    with rig.debugger(level="state").record(model):
        train_step(model)
        model.zero_grad()
        train_step(model)
    assert describes_parameters(updates(rig), snapshot(model))


@pytest.mark.skipif(not torch_is_at_least(2, 4), reason="this torch can't compile such a step")
def test_a_step_that_is_wholly_inside_a_compiled_graph_is_noted(rig):
    model, debugger, batch = mlp(), rig.debugger(level="state"), torch.randn(3, 4)
    weights = dict(model.named_parameters())

    def loss_of(weights):
        return torch.func.functional_call(model, weights, batch).square().sum()

    @torch.compile(backend="aot_eager", fullgraph=True)
    def train():
        gradients = torch.func.grad(loss_of)({n: each.detach() for n, each in weights.items()})
        with torch.no_grad():
            for name, weight in weights.items():
                weight.sub_(0.1 * gradients[name])

    for step in range(2):
        with debugger.record(model):
            train()
        assert describes_parameters(updates(rig, step), snapshot(model))
        assert notes_update(rig, step)


def test_a_devices_weights_are_compared_without_waiting(rig, library):
    gpu, model = Gpu(library), mlp()
    debugger = gpu.debugger(rig, level="state")
    gpu.holds_tensors = True
    for step in (1, 2):
        debugger.start(model)
        loss = model(torch.randn(3, 4)).sum()
        waits = gpu["waits"]
        loss.backward()
        if step == 2:
            through_data(model[0].weight)
        expected = snapshot(model)
        model.zero_grad()
        assert gpu["waits"] == waits
        debugger.stop()
        debugger.step()
        assert describes_parameters(updates(rig, step), expected)
        assert notes_update(rig, step) == (step == 2)


@pytest.mark.parametrize("layout", ["ddp", "fsdp2"])
def test_ranks_end_with_the_reduced_gradients(rig, layout):
    if layout == "fsdp2" and not torch_is_at_least(2, 6):
        pytest.skip("this torch has no FSDP2")
    first, batch = mlp(), torch.linspace(-1, 1, 16).view(4, 4)

    def on_rank(rank):
        model = copy.deepcopy(first)
        if layout == "fsdp2":
            mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (2,))
            torch.distributed.fsdp.fully_shard(model, mesh=mesh)
        else:
            model = nn.parallel.DistributedDataParallel(model)
        with rig.debugger(level="state").record(model):
            model(batch.chunk(2)[rank]).square().mean().backward()

    rig.run_ranks(on_rank)
    ranks = [updates(rig, rank=rank) for rank in (0, 1)]
    assert not notes_update(rig, rank=0)
    rig.dump_path = rig.folder / "whole"
    with rig.debugger(level="state").record(first):
        first(batch).square().mean().backward()
    assert list(ranks[0]) == list(updates(rig))
    for name, whole in updates(rig).items():
        parts = [each[name]["gradient"] for each in ranks]
        assert add_up_to(parts if layout == "fsdp2" else parts[1:], whole["gradient"])
