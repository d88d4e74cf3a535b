"""Tests the tasks in docs/guides/mindspore.md that the tests of records and graphs leave out."""

import json

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn, ops

from support.ascend.host import Host
from support.ascend.ops import add, cast
from support.ascend.rig import KernelRig, same
from support.mindspore.rig import mlp, train_step, use_graph_mode
from support.mindspore.scenarios import numbers
from support.waiting import eventually, said
from tensortap import ConfigError
from tensortap.mindspore.graph import _mode

MODES = [(False, "L0"), (False, "L1"), (False, "mix"), (True, "L0")]


class Root(nn.Cell):
    def construct(self, x):
        return ops.sqrt(x)


def root_call(level):
    return "Cell.0.Root.forward.0" if level == "L0" else "Functional.sqrt.0.forward"


@pytest.mark.parametrize(("is_graph", "level"), MODES)
def test_flight_writes_nothing_until_a_nan_and_then_its_window(rig, is_graph, level):
    if is_graph:
        use_graph_mode()
    debugger, model = rig.debugger(task="flight", level=level, window=2), nn.SequentialCell(Root())
    for step in range(6):
        assert rig.folders() == []
        with debugger.record(model):
            model(numbers(3, 4).abs() * (-1 if step == 5 else 1)).asnumpy()
    eventually(lambda: rig.folders() == [f"step{step}/rank" for step in (3, 4, 5)])
    cause = rig.read("manifest", 5)["flight"]
    assert (cause["kind"], cause["step"], cause["call"]) == ("nan", 5, root_call(level))
    assert rig.records(3)[root_call(level)]["output"][0]["Min"] >= 0


@pytest.mark.parametrize("level", ["L0", "L1", "mix"])
def test_overflow_check_keeps_the_call_that_made_the_nan(rig, level):
    model, x = nn.SequentialCell(Root(), nn.Tanh()), numbers(3, 4).abs() * -1
    with rig.debugger(task="overflow_check", level=level).record(model):
        model(x)
    assert list(rig.records()) == [root_call(level)]
    assert np.array_equal(rig.saved(rig.records()[root_call(level)]["input_args"][0]), x.asnumpy())


@pytest.mark.parametrize(("is_graph", "level"), [*MODES, (False, "L2"), (False, "debug")])
def test_structure_gives_the_tree_and_no_record(rig, is_graph, level):
    if is_graph:
        use_graph_mode()
    model = nn.SequentialCell(mlp())
    with rig.debugger(task="structure", level=level).record(model):
        train_step(model)
    parents = rig.read("construct")
    assert parents["Cell.0.1.ReLU.forward.0"] == "Cell.0.SequentialCell.forward.0"
    assert any(not name.startswith("Cell.") for name in parents) == (level != "L0")
    assert rig.records() == {}


def test_overflow_check_at_level_debug_warns(rig, capfd):
    debugger = rig.debugger(task="overflow_check", level="debug")
    with debugger.record():
        debugger.save(numbers(3), "x")
    said(capfd, "save() does nothing", "task is statistics or tensor")


@pytest.mark.parametrize(
    ("is_graph", "task", "level", "named"),
    [
        (False, "flight", "debug", "flight"),
        (False, "flight", "L2", "flight"),
        (False, "overflow_check", "L2", "overflow_check at level L2"),
        (True, "structure", "L2", "graph mode"),
    ],
)
def test_task_that_a_level_cannot_do_is_refused(rig, is_graph, task, level, named):
    if is_graph:
        use_graph_mode()
    with pytest.raises(ConfigError, match=named):
        rig.debugger(task=task, level=level)


def test_async_dump_clears_the_end_to_end_switch(rig):
    use_graph_mode()
    with rig.debugger(level="L2", async_dump=True).record():
        Root()(numbers(3, 4).abs())
    settings = json.loads((rig.dump_path / "kernel_kbyk_dump.json").read_text())
    assert not settings["e2e_dump_settings"]["enable"]
    assert next(iter(rig.records())).startswith("Kernel.Sqrt")


def test_overflow_check_at_o2_keeps_the_kernel_that_overflowed(rig, cann, monkeypatch):
    monkeypatch.setattr(_mode, "device", lambda: "Ascend")
    use_graph_mode("O2")
    debugger, large = rig.debugger(level="L2", task="overflow_check"), np.float32([1, 1e6])
    host = Host.in_process("mindspore", cann)
    host.start()
    with debugger.record():
        host.step([cast(large / 1e3, np.float16, "Cast-op0"), cast(large, np.float16, "Cast-op1")])
    assert same(KernelRig(rig.folder).tensors("input_args"), [large])


def test_one_api_call_has_only_its_own_kernels(rig, cann, monkeypatch):
    monkeypatch.setattr(_mode, "device", lambda: "Ascend")
    host = Host.in_process("mindspore", cann)
    host.start()

    def double(x):
        host.launch(add(x.asnumpy(), x.asnumpy()))
        return x * 2

    holder = type("Holder", (), {"double": staticmethod(double)})
    debugger = rig.debugger(level="L2", task="tensor", list=["Functional.double.1.forward"])
    debugger.register_custom_api(holder, "double", "Functional")
    with debugger.record():
        for scale in (1, 2, 3):
            holder.double(ms.Tensor(np.float32([scale, 0])))
    assert same(KernelRig(rig.folder).tensors("output", of="_L0"), [np.float32([4, 0])])
