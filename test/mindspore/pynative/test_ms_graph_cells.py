"""Level L0 inside compiled graphs. msprobe's needs Ascend, so PyNative mode is the reference."""

import os

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn, ops

from support.descriptions import sketch_of
from support.forks import in_fork
from support.mindspore.rig import describes, mlp, train_step, use_graph_mode
from support.mindspore.scenarios import Block, Mlp, numbers, with_fixed_weights
from tensortap import ConfigError
from tensortap import mindspore as tensortap

MASK = np.triu(np.ones((5, 5), bool), 1)
MODELS = {
    "mlp": lambda: (Mlp(), numbers(3, 4), numbers(3, 2, seed=1)),
    "attention": lambda: (Block(), numbers(2, 5, 8), ms.Tensor(MASK)),
}


def gradients_of(model):
    return ms.value_and_grad(with_fixed_weights(model), 0, model.trainable_params())


@pytest.mark.parametrize("name", MODELS)
def test_graph_keeps_its_bits_and_its_records_are_those_of_pynative_mode(rig, name):
    def run(is_graph, is_dumped):
        if is_graph:
            use_graph_mode()
        model, *inputs = MODELS[name]()
        step = gradients_of(model)
        if not is_dumped:
            loss, (of_input, others) = step(*inputs)
        else:
            rig.dump_path = rig.folder / str(is_graph)
            with rig.debugger(level="L0").record(model):
                loss, (of_input, others) = step(*inputs)
        return [each.asnumpy().tobytes() for each in (loss, of_input, *others)]

    assert in_fork(run, True, True) == in_fork(run, True, False)
    in_fork(run, False, True)
    rig.dump_path = rig.folder / "False"
    eager, parents = rig.records(), rig.read("construct")
    rig.dump_path = rig.folder / "True"
    graph = rig.records()
    assert set(graph) == {key for key in eager if not key.endswith("parameters_grad")}
    assert rig.read("construct") == parents
    assert rig.read("manifest")["complete"]
    for key, record in graph.items():
        for section in record.keys() & {"input_args", "input", "output"}:
            for ours, theirs in zip(record[section], eager[key][section], strict=True):
                if ours is None and theirs is not None:
                    assert any(key.rsplit(".", 2)[0] in line for line in rig.unseen()), key
                elif ours is not None:
                    assert (ours["dtype"], ours["shape"]) == (theirs["dtype"], theirs["shape"])
                    assert ours["Max"] == pytest.approx(theirs["Max"], 1e-4, 1e-6), key
                    assert np.allclose(sketch_of(ours), sketch_of(theirs), 1e-4, 1e-5), key


@pytest.mark.quick
def test_steps_filters_and_tensor_files_apply_to_one_compiled_graph(rig):
    use_graph_mode()
    debugger, model = rig.debugger(level="L0", task="tensor", step=[1], list=["2.Dense"]), mlp()
    for step in range(3):
        with debugger.record(model):
            result = model(numbers(3, 4, seed=step))
        if step == 1:
            expected = result.asnumpy()
    assert rig.folders() == ["step1/rank"]
    (record,) = rig.records(1).values()
    assert np.array_equal(rig.saved(record["output"][0], 1), expected)


def test_model_train_names_the_first_nan_under_overflow_check(rig):
    class Root(nn.Cell):
        def construct(self, x):
            return ops.sqrt(x - 100)

    use_graph_mode()
    net = nn.SequentialCell(nn.Dense(4, 2), Root(), nn.Tanh())
    columns = {"x": numbers(4, 4).asnumpy(), "y": numbers(4, 2).asnumpy()}
    batches = ms.dataset.NumpySlicesDataset(columns, shuffle=False).batch(2)
    callback = tensortap.MsprobeStep(rig.debugger(level="L0", task="overflow_check"))
    ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params())).train(1, batches, [callback])
    assert list(rig.records()) == ["Cell.1.Root.forward.0"]
    assert np.isnan(rig.saved(rig.records()["Cell.1.Root.forward.0"]["output"][0])).all()


def test_cells_inside_a_jit_cell_join_the_same_tree(rig):
    class Compiled(nn.Cell):
        def __init__(self):
            super().__init__()
            self.inner = nn.Dense(4, 4)

        @ms.jit
        def construct(self, x):
            return ops.tanh(self.inner(x))

    model, x = nn.SequentialCell(Compiled(), nn.Dense(4, 2)), numbers(3, 4)
    with rig.debugger(level="L0").record(model):
        _, (of_input, _) = train_step(model, x)
    records = rig.records()
    assert describes(records["Cell.0.inner.Dense.forward.0"]["output"][0], model[0].inner(x))
    assert describes(records["Cell.0.inner.Dense.backward.0"]["output"][0], of_input)
    assert rig.read("construct")["Cell.0.inner.Dense.forward.0"] == "Cell.0.Compiled.forward.0"


def test_graph_that_was_compiled_too_early_is_reported(rig):
    use_graph_mode()
    model, x = mlp(), numbers(3, 4)
    model(x)
    with rig.debugger(level="L0").record(model):
        model(x)
    (gap,) = rig.read("manifest")["missing"]
    assert "before each model's first call" in gap["detail"]


@pytest.mark.parametrize(
    ("is_graph", "settings", "named"),
    [
        (True, {"level": "L1"}, "Level L1 records API calls, and graph mode"),
        (True, {"level": "mix"}, "Level mix records API calls, and graph mode"),
        (True, {"level": "debug"}, "Level debug .* graph mode"),
        (True, {"level": "L0", "scope": ["Cell.0.Dense.forward.0"] * 2}, '"scope" .* graph mode'),
        (True, {"level": "L2", "task": "overflow_check"}, "overflow_check at level L2"),
        (True, {"level": "L2", "list": ["Functional.relu.0.forward"]}, "graph mode makes none"),
        (False, {"level": "L2", "list": ["Functional.relu.0.forward"]}, "needs an Ascend NPU"),
    ],
)
def test_what_cannot_work_is_refused_by_name(rig, is_graph, settings, named):
    if is_graph:
        use_graph_mode()
    with pytest.raises(ConfigError, match=named):
        rig.debugger(**settings)
    assert rig.folders() == []


def test_mode_that_is_set_after_the_debugger_is_refused_at_start(rig):
    debugger = rig.debugger(level="L1")
    use_graph_mode()
    with pytest.raises(ConfigError, match="graph mode"):
        debugger.start()


@pytest.mark.parametrize("is_graph", [False, True])
def test_save_and_save_grad_need_no_debugger(rig, is_graph):
    folder = os.fspath(rig.dump_path)

    class Saving(nn.Cell):
        def construct(self, x):
            tensortap.save(folder, "pair", (x, x * 2))
            return (tensortap.save_grad(folder, "x", x * 1) * x).sum()

    if is_graph:
        use_graph_mode()
    x, gradient_of = numbers(2, 3), ms.grad(Saving())
    for _ in range(2):
        assert np.array_equal(gradient_of(x).asnumpy(), 2 * x.asnumpy())
        tensortap.step()
    for step in range(2):
        files = (rig.dump_path / f"step{step}/rank0").iterdir()
        saved = {file.name.rpartition("_")[0]: np.load(file) for file in files}
        expected = {"pair.0_float32": 1, "pair.1_float32": 2, "x_grad_float32": 1}
        assert saved.keys() == expected.keys()
        assert all(np.array_equal(saved[key], x.asnumpy() * expected[key]) for key in saved)
