"""Level L2: MindSpore's own dumper on the CPU, and the simulated CANN in place of an NPU."""

import csv
import json
import os
import subprocess
import tempfile

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn, ops

from support.ascend.host import Host
from support.ascend.rig import KernelRig, network, same
from support.mindspore.rig import describes, use_graph_mode
from support.mindspore.scenarios import numbers
from support.waiting import eventually
from tensortap import ConfigError
from tensortap.mindspore.graph import _mode


class Net(nn.Cell):
    def construct(self, x, w):
        return ops.log(ops.matmul(x, w))


def kinds(records):
    return [name.split(".")[1] for name in records]


@pytest.mark.parametrize(("level", "is_graph"), [("mix", False), ("L0", True), ("L2", True)])
def test_a_disabled_dump_records_nothing(rig, level, is_graph):
    if is_graph:
        use_graph_mode()
    debugger, net = rig.debugger(level=level, dump_enable=False), Net()
    for _ in range(2):
        with debugger.record(net):
            net(numbers(3, 4), numbers(4, 5)).asnumpy()
    assert not rig.dump_path.exists()


@pytest.mark.quick
def test_kernels_of_the_selected_step_are_recorded_between_start_and_stop(rig):
    use_graph_mode()
    debugger, net, w = rig.debugger(level="L2", step=[1]), Net(), numbers(4, 5).abs()
    for step in range(3):
        x = numbers(3, 4, seed=step).abs()
        net(x * 2, w)
        debugger.start()
        net(x, w)
        debugger.stop()
        net(x * 3, w)
        debugger.step()
    assert rig.folders() == ["step1/rank"]
    assert rig.read("manifest", 1)["complete"]
    records = rig.records(1)
    assert kinds(records) == ["MatMul", "Log", "Parameter", "Parameter"]
    product = np.abs(numbers(3, 4, seed=1).asnumpy()) @ w.asnumpy()
    first, second, *_ = records.values()
    assert describes(first["input_args"][1], w)
    assert describes(first["output"][0], product)
    assert describes(second["output"][0], np.log(product))

    (table,) = rig.dump_path.glob("rank_0/Net/*/1/statistic.csv")
    last = [
        row for row in csv.DictReader(table.read_text().splitlines()) if row["Op Type"] == "Log"
    ][-1]
    assert (last["IO"], last["Shape"]) == ("output", "(3,5)")
    assert float(last["Max Value"]) == pytest.approx(np.log(product).max())
    settings = json.loads((rig.dump_path / "kernel_kbyk_dump.json").read_text())
    assert settings["e2e_dump_settings"] == {"enable": True, "trans_flag": True}


@pytest.mark.parametrize("entry", ["matmul", "name-regex(.*MatMul.*)"])
def test_listed_kernels_tensors_are_saved_exactly(rig, entry):
    use_graph_mode()
    x, w = ms.Tensor(np.arange(12.0).reshape(3, 4), ms.float32), ms.Tensor(np.ones((4, 5), "f"))
    with rig.debugger(level="L2", task="tensor", list=[entry], data_mode=["output"]).record():
        Net()(x, w)
    (record,) = rig.records().values()
    (own_file,) = rig.dump_path.glob("rank_0/Net/*/0/MatMul.*.output.0.*.npy")
    expected = x.asnumpy() @ w.asnumpy()
    assert same([rig.saved(record["output"][0]), np.load(own_file)], [expected] * 2)


@pytest.mark.parametrize("name", ["plain", "a name.the dumper refuses"])
def test_the_dumpers_folder_is_reached_without_a_descriptor(rig, monkeypatch, name):
    (temporary := rig.folder / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    use_graph_mode()
    debugger = rig.debugger(level="L2")
    for number in os.listdir("/proc/self/fd"):
        assert not os.path.realpath(f"/proc/self/fd/{number}").startswith(str(temporary))
    with debugger.record():
        Net()(numbers(3, 4).abs(), numbers(4, 5).abs())
    assert kinds(rig.records())[:2] == ["MatMul", "Log"]


def test_status_shows_a_jit_kernels_nan_while_recording_is_on(rig):
    def first_nan():
        status = subprocess.check_output(["tensortap", "status", "--json"])
        own = (p for p in json.loads(status)["processes"] if p["dump_path"] == str(rig.dump_path))
        return next(own)["first_nan"]

    with rig.debugger(level="L2").record():
        ms.jit(Net())(-numbers(3, 4).abs(), numbers(4, 5).abs()).asnumpy()
        eventually(first_nan)
        assert first_nan()["call"].startswith("Kernel.Log")


def test_step_without_a_graph_says_why_it_is_empty(rig):
    with rig.debugger(level="L2").record():
        ops.tanh(numbers(3))
    (gap,) = rig.read("manifest")["missing"]
    assert "only the kernels of compiled graphs" in gap["detail"]


def test_debugger_that_comes_after_a_compile_is_refused(rig):
    use_graph_mode()
    Net()(numbers(3, 4), numbers(4, 5))
    with pytest.raises(ConfigError, match="before MindSpore compiles its first graph"):
        rig.debugger(level="L2")


def test_graphs_at_o2_go_through_the_hooks_and_follow_the_debuggers_steps(rig, cann, monkeypatch):
    monkeypatch.setattr(_mode, "device", lambda: "Ascend")
    use_graph_mode("O2")
    with pytest.raises(ConfigError, match=r"Level L0 .* O2"):
        rig.debugger(level="L0")
    debugger = rig.debugger(level="L2", task="tensor", step=[6])
    host = Host.in_process("mindspore", cann)
    host.start()
    debugger.set_init_step(5)
    for seed in range(3):
        with debugger.record():
            host.step(network(seed)[0])
    dump = KernelRig(rig.folder)
    assert (dump.folders(), dump.missing(6)) == (["step6/rank"], [])
    assert same(dump.tensors("output", 6), network(1)[1])
