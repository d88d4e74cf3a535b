"""The Python tools keep a private dump's results private, and misread no value of a dump."""

import json
import os

import pytest
import torch

from support.pytorch.transformer import make_training, train
from tensortap._control.debugger import controlling
from tensortap._errors import UsageError
from tensortap._tools import monitor_output
from tensortap._tools.accuracy.calls import read_calls
from tensortap._tools.accuracy.inputs import Inputs
from tensortap._tools.accuracy.tables import Tables
from tensortap._tools.accuracy.values import SkipError
from tensortap.tools import GradComparator


def modes_in(folder):
    return {path.stat().st_mode & 0o777 for path in folder.rglob("*") if path.is_file()}


def make_private(folder):
    for path in folder.rglob("*"):
        if path.is_file():
            path.chmod(0o600)


@pytest.mark.parametrize("command", [["run_ut"], ["op_script", "-api_name", "Tensor.sin.0"]])
def test_the_accuracy_check_is_as_private_as_the_tensors(rig, command):
    os.umask(0o022)
    with rig.debugger(task="tensor", level="L1").record():
        torch.ones(2).sin()
    make_private(rig.rank_folder() / "dump_tensor_data")
    rig.command(*command, "-api_info", "dump", "-o", "out")
    assert modes_in(rig.folder / "out") == {0o600}


def test_comparing_gradients_follows_the_dumps_and_leaves_the_umask_as_it_was(rig):
    os.umask(0o002)
    model, optimizer = make_training()
    rig.debugger(task="grad_probe", param_list=["head.bias"]).monitor(model)
    train(model, optimizer)
    with controlling("pytorch") as controller:
        controller.close()
    GradComparator.compare_distributed(rig.dump_path, rig.dump_path, rig.folder / "out")
    assert (modes_in(rig.folder / "out"), os.umask(0)) == ({0o640}, 0o002)


def test_alerts_with_steps_saved_as_reals_are_listed_privately(rig):
    alert = {
        "step": 7.0,
        "micro_step": 0.0,
        "vpp_stage": 0,
        "pp_stage": 0,
        "call_id": "3",
        "message": "found",
    }
    path = rig.folder / "monitor/rank0/anomaly.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"a": alert}))
    make_private(rig.folder / "monitor")
    assert "found" in rig.command("alerts", "-d", "monitor", "-s", "[7]", "-o", "out").stdout
    assert modes_in(rig.folder / "out") == {0o600}


def test_an_empty_cell_of_a_monitors_table_is_not_a_nan(rig):
    table = rig.folder / "table.csv"
    table.write_text("vpp_stage,name,step,norm,max\n0,w,1200000.0,,2\n")
    assert list(monitor_output._scalars(table, 0, "x")) == [(1200000, "0:w/rank0/x_max", 2)]


def test_a_monitor_starts_at_a_step_of_a_resumed_run(rig):
    far = 2**60 + 1
    model, optimizer = make_training()
    rig.monitor(
        model, optimizer, {"start_iteration": far - 1}, wg_distribution=True, start_step=far
    )
    train(model, optimizer, 3)
    assert {row["step"] for row in rig.rows("grad_reduced", far)} == {str(far)}
    assert not list(rig.monitored().glob(f"*_{far - 1}-*"))


def arguments_of(rig, *described):
    record = {"input_args": list(described), "input_kwargs": {}, "output": []}
    (rig.folder / "dump.json").write_text(json.dumps({"data": {"Torch.f.0.forward": record}}))
    return Inputs(read_calls(rig.folder / "dump.json")[0]).arguments()[0]


def test_whole_numbers_saved_as_reals_are_replayed_as_they_were(rig):
    tensor = {
        "type": "torch.Tensor",
        "dtype": "torch.float32",
        "shape": [5.0, "8"],
        "Max": 1,
        "Min": 0,
    }
    others = [("int", 2.0), ("torch.Size", [4.0, 2.0]), ("slice", [None, 3.0, None]), ("float", 1)]
    array, *rest = arguments_of(rig, tensor, *({"type": t, "value": v} for t, v in others))
    assert (array.values.shape, repr(rest)) == ((5, 8), "[2, (4, 2), slice(None, 3, None), 1.0]")
    for damage in ({"shape": [5.5]}, {"shape": [True]}, {"requires_grad": "false"}):
        with pytest.raises(SkipError, match=next(iter(damage))):
            arguments_of(rig, tensor | damage)


def test_a_result_that_was_edited_is_not_taken_for_a_skip(rig):
    result = Tables.new(rig.folder, "1", "pytorch").result
    with result.open("a") as file:
        file.write("Torch.add.0,passed,pass,\n")
    with pytest.raises(UsageError, match=r"'passed' for Torch\.add\.0"):
        Tables.resumed(result, "pytorch")
