"""What state.json says of MindSpore's optimizers."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import amp, nn, ops
from mindspore.experimental import optim

from support.mindspore.rig import describes, mlp, train_step, use_graph_mode


def entries_of(rig, step=0):
    manifest = rig.read("manifest", step)
    assert manifest["missing"] == []
    return rig.read("state", step)["data"]


def values_of(model):
    return {name: each.asnumpy().copy() for name, each in model.parameters_and_names()}


def test_both_families_of_optimizers(rig):
    model = nn.SequentialCell(nn.Dense(4, 8), nn.BatchNorm1d(8), nn.Dense(8, 2))
    trained = model.trainable_params()
    groups = [{"params": trained[:4], "weight_decay": 0.25}, {"params": trained[4:], "lr": 0.5}]
    optimizers = [
        nn.Adam([dict(each) for each in groups], [0.125, 0.0625], loss_scale=4),
        optim.AdamW([dict(each) for each in groups], 0.125, weight_decay=0.0),
    ]
    names = [name for name, each in model.parameters_and_names() if each.requires_grad]
    debugger = rig.debugger(level="state")
    for step, (optimizer, scale) in enumerate(zip(optimizers, (4, 1), strict=True)):
        with debugger.record(model):
            _, (_, gradients) = train_step(model)
            clipped = (ops.clip_by_norm if step else ops.clip_by_global_norm)(gradients, 0.5)
            before, given = values_of(model), [each.asnumpy() / scale for each in clipped]
            optimizer(tuple(clipped))

        entries, kind = entries_of(rig, step), type(optimizer).__name__
        norm = np.linalg.norm(np.concatenate([each.asnumpy().ravel() for each in gradients]))
        assert entries["Clipping.0"]["norm"]["Max"] == pytest.approx(norm, 1e-5)
        assert entries["Clipping.0"]["max_norm"] == 0.5
        settings = entries[f"Optimizer.{kind}.0"]
        assert settings["loss_scale"] == (4 if scale == 4 else None)
        found = [
            [g[key] for key in ("lr", "weight_decay", "parameters")] for g in settings["groups"]
        ]
        assert found == [[0.125, 0.25, names[:4]], [0.5, 0, names[4:]]]
        assert settings["groups"][0]["betas"] == pytest.approx([0.9, 0.999])
        assert entries[f"Step.{kind}.0"]["skipped"] is False
        assert not notes_update(rig, step)
        assert describes(entries["Buffer.1.moving_mean.0"]["value"], model[1].moving_mean)
        moments = optimizer.exp_avg if step else optimizer.moment1
        for name, parameter, gradient, moment in zip(names, trained, given, moments, strict=True):
            entry = entries[f"Parameter.{name}.0"]
            assert describes(entry["weight"], before[name])
            assert describes(entry["gradient"], gradient)
            assert describes(entry["new_weight"], parameter)
            assert list(entry["state"])[:2] == ["exp_avg", "exp_avg_sq"]
            assert describes(entry["state"]["exp_avg"], moment)


class ScaledStepOnCpu(nn.TrainOneStepWithLossScaleCell):
    """MindSpore's own check for an overflow needs a GPU or an NPU."""

    def get_overflow_status(self, _status, gradients):
        return ms.Tensor(not all(each.isfinite().all() for each in gradients))


def test_loss_scalers(rig):
    model = mlp()
    optimizer = nn.Momentum(model.trainable_params(), 0.1, 0.9)
    scaling = nn.DynamicLossScaleUpdateCell(1024, 2, 1000)
    cell = ScaledStepOnCpu(nn.WithLossCell(model, nn.MSELoss()), optimizer, scaling)
    debugger = rig.debugger(level="state")
    for step, target in enumerate((np.inf, 1.0)):
        with debugger.record(model):
            cell(ops.ones((3, 4)), ops.full((3, 2), target, dtype=ms.float32))
        entries = entries_of(rig, step)
        assert entries["Optimizer.Momentum.0"]["loss_scale"]["Max"] == 1024 >> step
        assert entries["Step.Momentum.0"]["skipped"] is (step == 0)
        assert (entries["Parameter.2.bias.0"]["update"]["estimated_norm"] > 0) == (step == 1)

    with debugger.record(model):
        optimizer(amp.StaticLossScaler(8).unscale(train_step(model)[1][1]))
    assert entries_of(rig, 2)["Optimizer.Momentum.0"]["loss_scale"]["Max"] == 8


def test_the_run_keeps_its_bits(rig):
    first, debugger, results = mlp(), rig.debugger(level="state"), []
    for is_recorded in (False, True):
        model = mlp()
        for copy, each in zip(model.trainable_params(), first.trainable_params(), strict=True):
            copy.set_data(ms.Tensor(each.asnumpy().copy()))
        optimizer = nn.AdamWeightDecay(model.trainable_params(), nn.ExponentialDecayLR(0.1, 0.5, 1))
        if is_recorded:
            debugger.start(model)
        for _ in range(2):
            optimizer(train_step(model)[1][1])
        results.append([each.tobytes() for each in values_of(model).values()])
    debugger.step()
    assert results[0] == results[1]
    (group,) = entries_of(rig)["Optimizer.AdamWeightDecay.1"]["groups"]
    assert group["lr"] == pytest.approx(0.05)


def notes_update(rig, step):
    return any("An update of the weights is not" in each for each in rig.unseen(step))


def ends_with_parameters_of(model, entries):
    for name, parameter in model.parameters_and_names():
        entry = entries[f"Parameter.{name}.0"]
        assert describes(entry["weight"], parameter)
        assert entry["gradient"] is None and "new_weight" not in entry
    return True


def test_an_update_by_hand_is_noted(rig):
    model, debugger = mlp(), rig.debugger(level="state")
    for step in range(2):
        with debugger.record(model):
            gradients = train_step(model)[1][1]
            if step == 1:
                ops.assign_sub(model[0].weight, gradients[0])
        assert ends_with_parameters_of(model, entries_of(rig, step))
        assert notes_update(rig, step) == (step == 1)


@pytest.mark.parametrize("compiler", ["graph mode", "jit"])
def test_an_optimizer_inside_a_compiled_graph_is_noted(rig, compiler):
    if compiler == "graph mode":
        use_graph_mode()
    model, debugger = mlp(), rig.debugger(level="state")
    optimizer = nn.Momentum(model.trainable_params(), 0.1, 0.9)
    with_loss = nn.WithLossCell(model, nn.MSELoss())
    differentiate = ms.value_and_grad(with_loss, None, optimizer.parameters)

    @ms.jit
    def train(x, y):
        loss, gradients = differentiate(x, y)
        optimizer(gradients)
        return loss

    step_once = train if compiler == "jit" else nn.TrainOneStepCell(with_loss, optimizer)
    for step in range(2):
        with debugger.record(model):
            step_once(ms.Tensor(np.ones((3, 4), "f")), ms.Tensor(np.ones((3, 2), "f")))
        assert ends_with_parameters_of(model, entries_of(rig, step))
        assert notes_update(rig, step)
