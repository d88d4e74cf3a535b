"""The Python tools keep a private dump's results private, and misread no value of a dump."""

import json
import os

import pytest
import torch

from support.pytorch.transformer import make_training, train
from tensortap._control.debugger import controlling
from tensortap._errors import UsageError
from tensortap._tools import dumps, files, monitor_output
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_is_read_in_utf8_and_in_utf16_with_a_mark(tmp_path, encoding):
    path = tmp_path / "file.json"
    path.write_text('{"名": 1}', encoding=encoding)
    assert files.read_object(path) == {"名": 1}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_table_is_read_in_utf8(tmp_path, encoding):
    path = tmp_path / "table.csv"
    path.write_bytes("名,b\r\n1,2\r\n".encode(encoding))
    assert files.read_table(path) == [{"名": "1", "b": "2"}]


@pytest.mark.parametrize(
    ("read", "data"),
    [
        (files.read_object, '{"名": 1}'.encode("gb18030")),
        (files.read_table, "名,b\n1,2\n".encode("gb18030")),
        (files.read_table, "a,b\n1,2\n".encode("utf-16")),
        (files.read_table, b"a;b\n1,5;2\n"),
    ],
)
def test_another_encoding_or_delimiter_is_refused_with_the_remedy(tmp_path, read, data):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(UsageError, match="Save the file as UTF-8"):
        read(tmp_path / "file")


def dump_with_manifest(folder, **manifest):
    (folder / "manifest.json").write_text(json.dumps(manifest))
    (folder / "dump.json").write_text('{"data": {"Torch.f.0.forward": {}}}')
    return folder / "dump.json"


def test_only_an_incomplete_dump_is_read_with_a_warning(tmp_path, capsys):
    whole = dumps.read(dump_with_manifest(tmp_path, format_version=1, complete=True, missing=[]))
    assert capsys.readouterr().err == ""
    missing = [{"reason": "cut_short", "detail": "The process ended."}]
    cut = dump_with_manifest(tmp_path, format_version=1, complete=False, missing=missing)
    assert dumps.read(cut).records == whole.records == {"Torch.f.0.forward": {}}
    warning = capsys.readouterr().err
    assert "is incomplete" in warning
    assert "cut_short: The process ended." in warning


def test_a_dump_of_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(UsageError, match="format_version 3"):
        dumps.read(dump_with_manifest(tmp_path, format_version=3, complete=True))
