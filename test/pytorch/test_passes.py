"""The Input, Output and Loss entries, and the labels of micro-batches and modes."""

import collections
import copy
import random

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from support.pytorch.rig import describes, mlp, torch_is_at_least, train_step
from tensortap._state import micro_batches, model_values

PASSES = ("Input.", "Output.", "Loss.")


def passes(rig, step=0):
    return {name: each for name, each in rig.state(step).items() if name.startswith(PASSES)}


def label(record):
    return record["tensortap"].get("micro_batch"), record["tensortap"]["mode"]


def numbers(rig, prefix):
    return [label(each)[0] for name, each in passes(rig).items() if name.startswith(prefix)]


class Echo(nn.Linear):
    def __init__(self):
        super().__init__(1, 1)

    def forward(self, *args, **kwargs):
        return args[0]


@pytest.mark.quick
@pytest.mark.parametrize("level", ["state", "L1", "mix"])
def test_a_step_has_its_inputs_outputs_and_losses_and_keeps_its_bits(rig, level):
    model, batches = mlp(), torch.randn(2, 3, 4)
    plain = copy.deepcopy(model)
    for batch in batches:
        train_step(plain, batch)

    with rig.debugger(level=level).record(model if level == "mix" else None):
        losses = [train_step(model, batch) for batch in batches]

    entries = passes(rig)
    kinds = ("Input.Sequential", "Output.Sequential", "Loss")
    assert list(entries) == [f"{kind}.{n}" for n in range(2) for kind in kinds]
    for n, batch in enumerate(batches):
        given, result, loss = (entries[f"{kind}.{n}"] for kind in kinds)
        assert describes(given["args"][0], batch)
        assert (given["kwargs"], given["autocast"], given["training"]) == ({}, {}, True)
        assert describes(result["output"], plain(batch))
        assert describes(loss["value"], losses[n])
        assert "gradient" not in loss
        assert label(given) == label(result) == label(loss) == (n, "training")
    stack = rig.read("state")["stacks"][str(loss["tensortap"]["stack"])]
    assert any("loss.backward()" in frame for frame in stack)
    assert bool(rig.records()) == (level != "state")
    assert rig.read("manifest")["complete"]
    for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
        assert torch.equal(ours.grad, theirs.grad)


def test_each_way_to_start_a_backward_pass_gives_a_loss(rig):
    weight, gradient = torch.randn(3, requires_grad=True), torch.randn(3)
    vector, scalar, other, freed = weight * 2, weight.sum(), weight.prod(), weight * 3
    freed.data = torch.empty(1)  # Megatron does this, and then calls the engine itself.

    with rig.debugger(level="state").record():
        torch.autograd.backward([vector, scalar], [gradient, None])
        torch.autograd.grad(other, weight, retain_graph=True)
        other.backward(torch.tensor(1.0))
        torch.autograd.Variable._execution_engine.run_backward(
            tensors=(freed,),
            grad_tensors=(gradient,),
            keep_graph=False,
            create_graph=False,
            inputs=(),
            allow_unreachable=True,
            accumulate_grad=True,
        )

    losses = list(passes(rig).values())
    assert ["gradient" in each for each in losses] == [True, False, False, True, True]
    assert describes(losses[0]["gradient"], gradient)
    for loss, tensor in zip(losses, (vector, scalar, other, other), strict=False):
        assert describes(loss["value"], tensor)
    assert losses[4]["value"] is None
    assert numbers(rig, "Loss") == [0, 0, 1, 1, 2]


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpointing_is_recomputation_and_adds_no_entry(rig, is_reentrant):
    model = mlp()

    with rig.debugger(level="mix").record(model):
        batches = [torch.randn(3, 4, requires_grad=True) for _ in range(2)]
        losses = [checkpoint(model, each, use_reentrant=is_reentrant).sum() for each in batches]
        for loss in losses:
            loss.backward()

    assert len(passes(rig)) == 6
    assert numbers(rig, "Loss") == [0, 1]
    assert [label(rig.records()[f"Module.0.Linear.forward.{n}"]) for n in range(4)] == [
        (0, "training"),
        (1, "training"),
        (0, "recomputation"),
        (1, "recomputation"),
    ]


def test_any_pipeline_schedule_gives_each_record_its_own_micro_batch(rig):
    """Each micro-batch has its own number of rows, so a record's shape tells its true number."""
    stages = [nn.Sequential(nn.Linear(4, 4)), nn.Sequential(nn.Linear(4, 4))]
    debugger, count = rig.debugger(level="L0"), 4
    for seed in range(20):
        choose, done, results = random.Random(seed).choice, [0, 0], {}
        awaiting_backward = []
        with debugger.record(stages):
            while done[1] < count or awaiting_backward:
                ready = [s for s, limit in enumerate((count, done[0])) if done[s] < limit]
                stage = choose(ready + [None] * bool(awaiting_backward))
                if stage is None:
                    awaiting_backward.remove(n := choose(awaiting_backward))
                    results[n].tanh().backward(torch.ones(n + 1, 4))
                    continue
                n = done[stage]
                done[stage] += 1
                given = results[n] if stage else torch.randn(n + 1, 4)
                results[n] = stages[stage](given.detach() if seed % 2 else given)
                awaiting_backward += [n] * stage

        records = rig.records(seed) | passes(rig, seed)
        for name, record in records.items():
            if not name.endswith("parameters_grad"):
                keys = ("input_args", "input", "args", "output", "value")
                value = next(record[key] for key in keys if key in record)
                tensor = value[0] if isinstance(value, list) else value
                assert label(record) == (tensor["shape"][0] - 1, "training"), (seed, name)


def test_a_teacher_a_loss_module_and_an_evaluation_stay_out_of_the_count(rig):
    student, teacher, criterion = mlp().eval(), mlp(), nn.MSELoss()

    with rig.debugger(level="L1").record(student):
        for _ in range(2):
            result = student(torch.randn(3, 4))
            with torch.no_grad():
                target = teacher(torch.randn(3, 4))
            criterion(result, target).backward()
            result.abs()
            with torch.inference_mode():
                student(torch.randn(3, 4)).argmax()

    entries, records = passes(rig), rig.records()
    assert [(name, *label(each)) for name, each in entries.items() if "Input" in name] == [
        ("Input.Sequential.0", 0, "training"),
        ("Input.1.Sequential.0", 0, "evaluation"),
        ("Input.Sequential.1", 0, "evaluation"),
        ("Input.Sequential.2", 1, "training"),
        ("Input.1.Sequential.1", 1, "evaluation"),
        ("Input.Sequential.3", 1, "evaluation"),
    ]
    assert entries["Input.Sequential.0"]["training"] is False
    assert label(records["Functional.mse_loss.1.forward"]) == (1, "training")
    assert label(records["Tensor.abs.0.forward"]) == (None, "training")
    assert label(records["Tensor.argmax.0.forward"]) == (0, "evaluation")


def test_calls_in_a_chain_share_a_micro_batch_and_independent_calls_do_not(rig):
    model = nn.ModuleDict({"cell": nn.Linear(4, 4), "head": nn.Bilinear(4, 4, 1)})
    x = torch.randn(3, 4)

    with rig.debugger(level="state").record():
        chained = model.cell(model.cell(x).view(3, 4))
        model.head(chained, chained).sum().backward()
        model.head(model.cell(x), model.cell(x)).sum().backward()

    assert numbers(rig, "Input.cell.Linear") == [0, 0, 1, 2]
    assert numbers(rig, "Input.head.Bilinear") == numbers(rig, "Loss") == [0, 2]


def test_a_loss_far_from_its_model_belongs_to_the_latest_micro_batch(rig):
    model = mlp()

    with rig.debugger(level="state").record():
        loss, _ = model(torch.ones(4)).sum(), model(torch.ones(4))
        for _ in range(micro_batches._MAX_NODES + 1):
            loss = loss + 1
        loss.backward()

    assert numbers(rig, "Loss") == [1]


@pytest.mark.skipif(not torch_is_at_least(2, 5), reason="Dynamo's graphs still call the modules")
def test_a_compiled_model_has_its_entries_and_the_same_graphs(rig):
    graphs = []

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph.forward

    model, batch = mlp(), torch.randn(3, 4)
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    step = torch.compile(lambda: train_step(model, batch), backend=backend)
    debugger = rig.debugger(level="state", step=[1])
    counts = []
    for _ in range(3):
        with debugger.record(model):
            loss = train_step(compiled, batch)
            step()
        counts.append(len(graphs))

    entries = passes(rig, 1)
    assert list(entries) == ["Input.Sequential.0", "Output.Sequential.0", "Loss.0", "Loss.1"]
    assert describes(entries["Output.Sequential.0"]["output"], model(batch))
    assert describes(entries["Loss.1"]["value"], loss)
    assert counts == [counts[0]] * 3


def test_distributed_wrappers_leave_the_name_alone(rig):
    def body(_rank):
        wrapped = nn.parallel.DistributedDataParallel(mlp())
        with rig.debugger(level="state").record():
            train_step(wrapped)

    rig.run_ranks(body)

    assert "Output.Sequential.0" in rig.state(rank=1)
    assert rig.state(rank=1)["Environment.0"]["world_size"] == 2


def test_caches_and_very_long_lists_are_left_out(rig):
    model, x = Echo(), torch.randn(2)
    cache = ((torch.ones(1, 2, 3, 4),) * 2,) * 3
    longest = [0] * (model_values.MAX_VALUES - 1)
    loop = []
    loop.append(loop)

    with rig.debugger(level="state").record():
        model((x, cache), collections.UserDict(ids=x), kv_cache=x, use_cache=True)
        model(longest)
        model([*longest, 0])
        model(loop)

    entries = passes(rig)
    given, result = entries["Input.Echo.0"], entries["Output.Echo.0"]
    assert given["left_out"] == ["args.0.1", "kwargs.kv_cache"]
    assert given["kwargs"] == {"kv_cache": None, "use_cache": {"type": "bool", "value": True}}
    assert describes(given["args"][1]["ids"], x)
    assert describes(result["output"][0], x)
    assert (result["output"][1], result["left_out"]) == (None, ["output.1"])
    assert len(entries["Input.Echo.1"]["args"][0]) == len(longest)
    assert entries["Input.Echo.2"]["left_out"] == ["args.0"]
    assert entries["Input.Echo.3"]["left_out"] == ["args" + ".0" * 17]


def test_a_model_that_raises_has_only_its_input(rig):
    model = mlp()

    with rig.debugger(level="state").record():
        with pytest.raises(RuntimeError, match="shapes"):
            model(torch.ones(5))
        model(torch.ones(4))

    assert list(passes(rig)) == ["Input.Sequential.0", "Input.Sequential.1", "Output.Sequential.0"]


def test_a_stopped_step_takes_its_loss_from_a_device_but_no_new_pass(rig, monkeypatch):
    monkeypatch.setenv("TENSORTAP_DEVICE_PATH", "always")
    model, debugger = mlp(), rig.debugger(level="L1")

    debugger.start()
    loss = model(torch.ones(4)).sum()
    debugger.stop()
    loss.backward()
    train_step(model)
    debugger.step()

    assert list(passes(rig)) == ["Input.Sequential.0", "Output.Sequential.0", "Loss.0"]
    assert describes(passes(rig)["Loss.0"]["value"], loss)
    assert rig.read("manifest")["complete"]


def test_a_script_that_never_calls_step_records_only_the_update_after_its_stop(rig):
    model, debugger = mlp(), rig.debugger(level="L1")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    debugger.start()
    for _ in range(3):
        train_step(model)
        debugger.stop()
        optimizer.step()
    debugger.step()

    assert [name for name in rig.state() if name.startswith(("Loss", "Step"))] == [
        "Loss.0",
        "Step.SGD.0",
    ]


def test_an_optimizer_after_an_evaluation_trains_and_has_no_micro_batch(rig):
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)

    with rig.debugger(level="L1").record():
        train_step(model)
        with torch.no_grad():
            model(torch.ones(4))
        optimizer.step()

    assert label(rig.records()["Tensor.add_.0.forward"]) == (None, "training")
    assert label(rig.state()["Parameter.0.weight.0"]) == (None, "training")


def test_our_error_in_a_stopped_step_reaches_the_manifest_and_not_the_script(rig, monkeypatch):
    monkeypatch.setattr(micro_batches.MicroBatches, "of_loss", lambda *_: 1 / 0)
    model, debugger = mlp(), rig.debugger(level="state")

    debugger.start()
    loss = model(torch.ones(4)).sum()
    debugger.stop()
    loss.backward()
    debugger.step()

    assert model[0].weight.grad is not None
    assert "ZeroDivisionError" in rig.read("manifest")["missing"][0]["detail"]


def test_level_debug_records_the_state_only_after_a_save(rig):
    model, debugger = mlp(), rig.debugger(level="debug")

    for step in range(2):
        with debugger.record():
            loss = model(torch.ones(4)).sum()
            if step == 1:
                debugger.save(loss, "loss")
            loss.backward()

    assert rig.folders() == ["step1/rank"]
    assert describes(passes(rig, 1)["Loss.0"]["value"], loss)
