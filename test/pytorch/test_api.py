"""The debugger's methods, its arguments, and what it says about bad ones."""

import gc
import json
import os
import random
import sys
import threading
import types
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support.pytorch.rig import describes, mlp, train_step
from support.waiting import said
from tensortap import ConfigError, UsageError
from tensortap.pytorch import PrecisionDebugger, module_dump, module_dump_end, seed_all


@pytest.mark.quick
def test_arguments_replace_the_file_and_there_is_one_debugger(rig, capfd):
    debugger = PrecisionDebugger(rig.config(step=[9]), level="l1", step=range(1, 3))
    assert PrecisionDebugger() is debugger
    assert capfd.readouterr().err == ""
    assert PrecisionDebugger(level="L0") is debugger
    said(capfd, "already has", "ignored")
    for _ in range(4):
        with debugger.record():
            torch.tanh(torch.ones(1))
    assert rig.folders() == ["step1/rank", "step2/rank"]
    assert rig.read("dump", step=1)["level"] == "L1"


def test_without_a_config_it_dumps_apis_into_the_working_folder(rig):
    os.chdir(rig.folder)
    with PrecisionDebugger().record():
        torch.tanh(torch.ones(1))
    rig.dump_path = rig.folder / "dump_path"
    assert list(rig.records()) == ["Torch.tanh.0.forward"]


@pytest.mark.quick
def test_config_as_people_write_it(rig, capfd):
    os.environ["HOME"] = str(rig.folder)
    text = '// Mine\r\n{"Level": "l1", "step": "1", "dump_path": "~/dump", "tsak": "tensor",}\r\n'
    (rig.folder / "my config.json").write_bytes(text.encode("utf-16"))
    debugger = PrecisionDebugger("~/my config.json")
    said(capfd, "tsak", "task")
    debugger.set_init_step(1)
    with debugger.record():
        torch.tanh(torch.ones(1))
    assert list(rig.records(step=1)) == ["Torch.tanh.0.forward"]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("settings", "phrases"),
    [
        ({"level": "L7"}, ["level", "L7", "mix"]),
        ({"step": ["5-3"]}, ["step", "5-3"]),
        ({"dump_path": "/proc/tensortap"}, ["dump_path", "/proc/tensortap", "write"]),
    ],
)
def test_bad_config_is_refused_and_can_be_corrected(rig, settings, phrases):
    with pytest.raises(ConfigError) as refusal:
        rig.debugger(**settings)
    assert all(phrase in str(refusal.value) for phrase in phrases), refusal.value
    with rig.debugger(level="L1").record():
        pass
    assert rig.folders() == ["step0/rank"]


@pytest.mark.quick
def test_misuse_names_the_remedy(rig):
    with pytest.raises(UsageError, match="Make one first"):
        PrecisionDebugger.start()
    debugger = rig.debugger()
    for call, remedy in [
        (debugger.start, r"start\(model\)"),
        (lambda: debugger.start([mlp(), 3]), "Pass a Module"),
        (lambda: debugger.start(mlp(), token_range=[2, 1]), "first <= last"),
        (lambda: debugger.set_init_step(-1), "0 or more"),
        (lambda: debugger.register_custom_api(torch, "no_such"), "no callable attribute"),
        (lambda: seed_all(2**32), "Pass an integer"),
    ]:
        with pytest.raises(UsageError, match=remedy):
            call()


def test_record_finishes_the_step_when_its_body_raises(rig):
    debugger, model = rig.debugger(), mlp()
    with pytest.raises(RuntimeError, match="shapes"), debugger.record(model):
        model(torch.ones(3, 5))
    record = rig.records()["Functional.linear.0.forward"]
    assert record["input_args"][0]["shape"] == [3, 5]
    assert "output" not in record
    (gap,) = rig.read("manifest")["missing"]
    assert (gap["reason"], "RuntimeError" in gap["detail"]) == ("cut_short", True)
    with debugger.record():
        train_step(model)
    assert rig.read("construct", step=1)["Module.0.Linear.forward.0"] is None
    assert rig.read("manifest", step=1)["complete"]


def test_models_in_a_list_are_numbered_and_each_start_is_honoured(rig):
    debugger, first, second = rig.debugger(level="L0"), mlp(), mlp()
    for models in ([first, second], second):
        with debugger.record(models):
            first(torch.ones(4))
            second(torch.ones(4))
    assert {"Module.0.1.ReLU.forward.0", "Module.1.1.ReLU.forward.0"} <= set(rig.records())
    assert len(rig.records(step=1)) == 3


def test_model_with_no_submodule_is_pointed_out(rig, capfd):
    rig.debugger(level="L0").start(nn.Linear(1, 1))
    said(capfd, "no submodule")


def test_deleted_model_is_freed(rig):
    debugger, model = rig.debugger(), mlp()
    with debugger.record(model):
        train_step(model)
    references = [weakref.ref(each) for each in (model, model[0], model[0].weight)]
    del model
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


@pytest.mark.quick
def test_module_dump_records_one_unit_in_place_of_its_apis(rig):
    debugger, model = rig.debugger(level="L1"), mlp()
    with debugger.record():
        module_dump(model, "block")
        output = model(torch.ones(4, requires_grad=True))
        module_dump_end()
        output.sum().backward()
    records = rig.records()
    assert describes(records["Module.block.Sequential.forward.0"]["output"][0], output)
    assert {"Module.block.Sequential.backward.0", "Tensor.sum.0.forward"} <= set(records)
    assert not [name for name in records if "linear" in name]


@pytest.mark.quick
def test_custom_api_is_one_call_until_restored(rig):
    class Kernels:
        def method(self, x):
            return torch.tanh(x)

        @staticmethod
        def static(x):
            return torch.tanh(x)

    library = types.ModuleType("library")
    library.fused = original = lambda x: torch.tanh(x) * 2
    debugger = rig.debugger(level="L1")
    debugger.register_custom_api(library, "fused")
    debugger.register_custom_api(Kernels, "method", "Mine")
    debugger.register_custom_api(Kernels, "static")
    x = torch.ones(1, requires_grad=True)
    with debugger.record():
        library.fused(x).backward(x)
        Kernels().method(x)
        Kernels().static(x)
        debugger.restore_custom_api(library, "fused")
        library.fused(x)
    assert library.fused is original
    assert list(rig.records()) == [
        "library.fused.0.forward",
        "library.fused.0.backward",
        "Mine.method.0.forward",
        "Kernels.static.0.forward",
        "Torch.tanh.0.forward",
        "Tensor.__mul__.0.forward",
    ]


@pytest.mark.quick
def test_enable_dataloader_makes_each_batch_a_step(rig):
    model = mlp()
    PrecisionDebugger(rig.config(enable_dataloader=True), model=model)
    rows = torch.arange(3.0).reshape(3, 1).expand(3, 4)
    for batch in torch.utils.data.DataLoader(rows):
        train_step(model, batch)
    for step in range(3):
        assert rig.records(step)["Module.0.Linear.forward.0"]["input_args"][0]["Max"] == step
    assert len(rig.folders()) == 3


@pytest.mark.quick
def test_seed_all_keeps_dropout_and_repeats_its_mask():
    outputs = []
    for _ in range(2):
        seed_all()
        outputs.append(nn.Dropout(0.5)(torch.ones(100)))
    assert set(outputs[0].tolist()) == {0, 2}
    assert torch.equal(*outputs)


@pytest.mark.parametrize("debugger_first", [False, True])
def test_seed_all_repeats_a_run_and_removes_dropout_if_asked(rig, debugger_first):
    if debugger_first:
        rig.debugger(level="L1")
    draws = []
    for _ in range(2):
        seed_all(7, rm_dropout=True)
        draws.append((random.random(), np.random.rand(), torch.rand(1).item()))
    assert draws[0] == draws[1]
    x = torch.ones(100)
    with rig.debugger(level="L1").record():
        outputs = [F.dropout(input=x), nn.Dropout(0.9)(x)]
    assert all(torch.equal(output, x) for output in outputs)
    assert list(rig.records()) == [f"Functional.dropout.{n}.forward" for n in range(2)]
    if hasattr(torch.jit, "script"):
        assert torch.equal(torch.jit.script(nn.Dropout(0.9))(x), x)


def test_enhanced_seeding_makes_each_draw_independent_of_the_earlier_ones():
    def draw():
        tensors = torch.randn(3), torch.empty(3).uniform_(), torch.rand_like(torch.ones(3))
        return random.random(), np.random.rand(), torch.cat(tensors).tolist()

    draws = []
    for seed in (1, 1, 2):
        seed_all(seed, False, False, True)
        draws.append(draw())
        assert draw() == draws[-1]
    assert draws[0] == draws[1]
    assert all(one != other for one, other in zip(draws[1], draws[2], strict=True))
    x = torch.ones(100)
    assert not torch.equal(F.dropout(x), F.dropout(x))


def test_threads_share_counters_but_not_parents(rig):
    debugger = rig.debugger()
    model = nn.ModuleList([nn.Sequential(nn.Linear(64, 64)) for _ in range(4)])
    sys.setswitchinterval(1e-5)

    def work(branch):
        PrecisionDebugger.start(model)
        for _ in range(50):
            train_step(branch, torch.randn(64, 64))

    debugger.start(model)
    threads = [threading.Thread(target=work, args=(branch,)) for branch in model]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    debugger.step()
    records, parents = rig.records(), rig.read("construct")
    for way in ("forward", "backward"):
        calls = [f"Functional.linear.{n}.{way}" for n in range(200)]
        assert all("output" in records[call] for call in calls)
        modules = {f"Module.{b}.0.Linear.{way}.{n}" for b in range(4) for n in range(50)}
        assert {parents[call] for call in calls} == modules
        assert modules <= set(records)
    assert rig.unseen() == []


def test_second_run_keeps_the_first_apart(rig):
    script = """
        for _ in range({steps}):
            with debugger.record():
                torch.{function}(torch.ones(1))
    """
    rig.run_script(script.format(steps=2, function="sin"), level="L1")
    assert "earlier" in rig.run_script(script.format(steps=1, function="cos"), level="L1").stderr
    assert (rig.folders(), list(rig.records())) == (["step0/rank"], ["Torch.cos.0.forward"])
    earlier = sorted(rig.dump_path.glob("earlier_runs/1/step*/rank/dump.json"))
    assert [list(json.loads(file.read_text())["data"]) for file in earlier] == [
        ["Torch.sin.0.forward"]
    ] * 2
