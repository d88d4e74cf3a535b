"""The Environment, Input, Output and Loss entries of MindSpore, and the labels of its records."""

import mindspore as ms
import pytest
from mindspore import nn, ops

from support.mindspore.rig import describes, mlp, train_step, use_graph_mode
from support.mindspore.scenarios import numbers


def passes(rig):
    kinds = ("Input.", "Output.", "Loss.")
    return {name: each for name, each in rig.state().items() if name.startswith(kinds)}


def label(record):
    return record["tensortap"].get("micro_batch"), record["tensortap"]["mode"]


@pytest.mark.parametrize("level", ["state", "L1"])
def test_accumulation_and_evaluation_without_a_model_passed(rig, level):
    ms.set_deterministic(True)
    model, batches = mlp(), [numbers(3, 4, seed=seed) for seed in range(2)]
    _, (_, plain) = train_step(model, batches[1])

    with rig.debugger(level=level).record():
        results = [train_step(model, batch) for batch in batches]
        output = model(batches[0])

    entries, environment = passes(rig), rig.state()["Environment.0"]
    assert len(entries) == 8
    for n, (loss, _) in enumerate(results):
        assert describes(entries[f"Input.SequentialCell.{n}"]["args"][0], batches[n])
        assert describes(entries[f"Loss.{n}"]["value"], loss)
        assert label(entries[f"Loss.{n}"]) == (n, "training")
    assert describes(entries["Output.SequentialCell.2"]["output"], output)
    assert label(entries["Output.SequentialCell.2"]) == (0, "evaluation")
    for ours, theirs in zip(results[1][1][1], plain, strict=True):
        assert ours.asnumpy().tobytes() == theirs.asnumpy().tobytes()
    assert environment["versions"]["mindspore"] == ms.__version__
    assert environment["switches"]["deterministic"] is True
    assert rig.read("manifest")["complete"]


def test_auxiliary_results_and_recomputation_are_no_losses_and_a_sensitivity_is_kept(rig):
    model, batch, sensitivity = mlp(), numbers(3, 4), numbers(3, 2)

    def loss_and_output(given):
        output = ms.recompute(model, given)
        return output.sum(), output

    with rig.debugger(level="state").record(model):
        (loss, output), _ = ms.value_and_grad(loss_and_output, 0, has_aux=True)(batch)
        ops.GradOperation(sens_param=True)(model)(batch, sensitivity)

    first, second = (each for name, each in passes(rig).items() if name.startswith("Loss"))
    assert describes(first["value"], loss)
    assert describes(second["value"], output)
    assert describes(second["gradient"], sensitivity)
    assert [label(each) for name, each in passes(rig).items() if name.startswith("Input")] == [
        (0, "training"),
        (1, "training"),
    ]


@pytest.mark.parametrize("is_graph", [False, True])
def test_a_training_cell_gives_its_loss_in_either_mode(rig, is_graph):
    if is_graph:
        use_graph_mode()
    model = mlp()
    optimizer = nn.SGD(model.trainable_params(), 0.1)
    step = nn.TrainOneStepCell(nn.WithLossCell(model, nn.MSELoss()), optimizer)

    with rig.debugger(level="state").record():
        loss = step(numbers(3, 4), numbers(3, 2))

    name = "TrainOneStepCell" if is_graph else "SequentialCell"
    entries = passes(rig)
    assert list(entries) == [f"Input.{name}.0", f"Output.{name}.0", "Loss.0"]
    assert describes(entries["Loss.0"]["value"], loss)
    assert label(entries["Loss.0"]) == (0, "training")
    assert rig.state()["Environment.0"]["switches"]["graph_mode"] is is_graph


def test_a_jit_function_that_holds_a_model_has_the_entries(rig):
    model, batch = mlp().set_train(False), numbers(3, 4)

    @ms.jit
    def predict(given):
        return model(given) * 2

    with rig.debugger(level="state").record():
        output = predict(batch)

    assert describes(passes(rig)["Input.predict.0"]["args"][0], batch)
    assert describes(passes(rig)["Output.predict.0"]["output"], output)
    assert label(passes(rig)["Output.predict.0"]) == (0, "evaluation")
