import os
import random
import threading
import types

import mindspore as ms
import numpy as np
import pytest
from mindspore import mint, nn, ops

from support.mindspore.rig import describes, mlp, train_step
from support.mindspore.scenarios import numbers
from tensortap import UsageError
from tensortap.mindspore import MsprobeInitStep, MsprobeStep, PrecisionDebugger, seed_all


def test_fifth_argument_is_the_step_as_in_msprobe(rig):
    debugger = PrecisionDebugger(None, "statistics", rig.dump_path, "L1", [1])
    for _ in range(3):
        with debugger.record():
            ops.tanh(numbers(2))
    assert rig.folders() == ["step1/rank"]
    assert rig.read("dump", 1)["framework"] == "mindspore"


def test_bad_arguments_are_named(rig):
    with pytest.raises(UsageError, match="No PrecisionDebugger"):
        PrecisionDebugger.start()
    debugger = rig.debugger()
    with pytest.raises(UsageError, match="start\\(model\\)"):
        debugger.start()
    with pytest.raises(UsageError, match="Pass a Cell"):
        debugger.start(ops.tanh)
    with pytest.raises(UsageError, match="Pass a MindSpore PrecisionDebugger"):
        MsprobeStep("config.json")


def test_monitor_does_nothing_and_the_step_can_be_set(rig):
    debugger, model = rig.debugger(), mlp()
    debugger.monitor(opt=nn.SGD(model.trainable_params()))
    debugger.set_init_step(7)
    with debugger.record([model]):
        train_step(model)
    assert "Cell.0.0.Dense.forward.0" in rig.records(7)


def test_one_function_goes_by_the_name_it_was_called_by(rig):
    x = numbers(3)
    with rig.debugger(level="L1").record():
        ops.tanh(x), mint.tanh(x), mint.nn.functional.tanh(x), x.tanh(), -x, x[0]
    assert [name.removesuffix(".0.forward") for name in rig.records()] == [
        "Functional.tanh", "Mint.tanh", "MintFunctional.tanh", "Tensor.tanh", "Tensor.__neg__"
    ]  # fmt: skip


def test_custom_api_has_both_directions_until_it_is_restored(rig):
    owner = types.SimpleNamespace(cube=lambda x: x * x * x)
    debugger, x = rig.debugger(level="L1"), numbers(3)
    debugger.register_custom_api(owner, "cube", "Mine")
    with debugger.record():
        gradient = ms.grad(owner.cube)(x)
        debugger.restore_custom_api(owner, "cube")
        owner.cube(x)
    records = rig.records()
    assert list(records)[:3] == [
        "Mine.cube.0.forward",
        "Mine.cube.0.backward",
        "Tensor.__mul__.0.forward",
    ]
    assert describes(records["Mine.cube.0.backward"]["output"][0], gradient)


def test_threads_share_counters_and_keep_their_own_nesting(rig):
    all_inside, turn = threading.Barrier(3), threading.Lock()

    class Tanh(nn.Tanh):
        def construct(self, x):
            all_inside.wait()
            with turn:  # MindSpore itself may abort if two threads launch at the same moment.
                return super().construct(x)

    debugger, models = rig.debugger(), [nn.SequentialCell(Tanh()) for _ in range(3)]
    inputs = [ms.Tensor([float(index)]) for index in range(3)]
    ms.ops.tanh(inputs[0]).asnumpy()  # The first call starts MindSpore's own threads.

    def work(index):
        for _ in range(10):
            debugger.start(models)
            models[index](inputs[index])

    threads = [threading.Thread(target=work, args=(index,)) for index in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    debugger.step()
    records, parents = rig.records(), rig.read("construct")
    for number in range(30):
        name = f"Primitive.tanh.Tanh.{number}.forward"
        assert parents[name].startswith(f"Cell.{records[name]['input_args'][0]['Max']:.0f}.0.Tanh")


def test_saved_parameter_gets_its_gradient_and_the_optimizer_still_compiles(rig):
    debugger, model = rig.debugger(level="debug"), mlp()
    debugger.save(model[0].weight, "weight")
    _, (_, gradients) = train_step(model)
    nn.SGD(model.trainable_params())(gradients)
    debugger.step()
    assert describes(rig.read("debug")["data"]["weight_grad.0.debug"], gradients[0])


def test_model_train_records_the_models_network_from_the_step_it_resumes_at(rig):
    net = mlp()
    columns = {"x": numbers(4, 4).asnumpy(), "y": numbers(4, 2).asnumpy()}
    batches = ms.dataset.NumpySlicesDataset(columns, shuffle=False).batch(2)
    model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params()))

    def resume(context):
        context.original_args().cur_step_num = 4

    resuming = ms.train.LambdaCallback(on_train_begin=resume)
    model.train(1, batches, [resuming, MsprobeStep(rig.debugger()), MsprobeInitStep()])
    assert rig.folders() == ["step4/rank", "step5/rank"]
    assert {"Cell.0.Dense.backward.0", "Jit.SGD.0.forward"} <= rig.records(5).keys()

    other = nn.SequentialCell(nn.Tanh(), nn.Dense(4, 2))
    model = ms.Model(other, nn.MSELoss(), nn.SGD(other.trainable_params()))
    batches = ms.dataset.NumpySlicesDataset(columns, shuffle=False).batch(2)
    model.train(1, batches, [MsprobeStep(PrecisionDebugger)])
    assert "Cell.0.Tanh.forward.0" in rig.records(6)


def test_seed_all_repeats_draws_and_removes_dropout_only_if_asked(rig):
    ones, made_before = ms.Tensor(np.ones(100, np.float32)), nn.Dropout(p=0.5).set_train()
    debugger = rig.debugger(level="L1")

    def draws():
        seed_all(7)
        return random.random(), np.random.random(), nn.Dense(2, 2).weight.asnumpy().tolist()

    assert draws() == draws()
    assert os.environ["HCCL_DETERMINISTIC"] == "False"
    assert set(made_before(ones).asnumpy().tolist()) == {0, 2}
    seed_all(7, rm_dropout=True)
    with debugger.record():
        results = [
            made_before(ones),
            ops.dropout(ones, 0.5),
            mint.nn.functional.dropout(ones, p=0.5),
        ]
        results += [ops.Dropout(0.5)(ones)[0], ms.jit(made_before)(ones)]
    assert [result.asnumpy().tolist() for result in results] == [[1] * 100] * 5
    assert "MintFunctional.dropout.0.forward" in rig.records()
    with pytest.raises(UsageError, match="seed"):
        seed_all(-1)
