"""The keys that msprobe 26 added to config.json."""

import functools
import json
import math
import operator
import os
import struct
import sys
import types

import pytest
import torch
import torch.nn.functional as F

from support.pytorch.rig import describes, mlp, train_step
from tensortap import ConfigError, UsageError

FIRST = "Module.0.Linear.forward.0"


@pytest.fixture(params=["", "always"], ids=["host", "device"])
def path(request):
    return request.param


def forward_operators(rig):
    names = (name for name in (*rig.records(), *rig.extra_calls()) if name.endswith(".forward"))
    return {name.split(".")[-3] for name in names}


def files(rig, step=0):
    return sorted(each.name for each in (rig.rank_folder(step) / "dump_tensor_data").iterdir())


def named_files(rig, step=0):
    text = json.dumps([rig.records(step), rig.extra_calls(step)])
    return sorted(part.partition('"')[0] for part in text.split('"data_name": "')[1:])


@pytest.mark.quick
def test_request_id_keeps_one_requests_rows(rig, path, capfd):
    os.environ["TENSORTAP_DEVICE_PATH"] = path
    debugger, model = rig.debugger(level="L0", task="tensor", request_id="b"), mlp()
    batch = torch.randn(7, 4)
    for tokens in ({"a": 2, "b": 3, "c": 2}, {"a": 7}, {"b": 3}):
        debugger.start(model, scheduled_tokens=tokens)
        train_step(model, batch[2:5] if len(tokens) == 1 and "b" in tokens else batch)
        debugger.step()
    assert rig.folders() == ["step0/rank", "step2/rank"]
    assert "lacks the request b" in capfd.readouterr().err
    batched, alone = (rig.records(step)[FIRST]["input_args"][0] for step in (0, 2))
    assert describes(batched, batch[2:5])
    assert torch.equal(rig.saved(batched), batch[2:5])
    assert batched["tensortap"]["sketch"] == alone["tensortap"]["sketch"]
    assert batched["tensortap"]["sliced_from"] == [7, 4]
    assert describes(rig.records()[FIRST]["parameters"]["weight"], model[0].weight)
    assert rig.records()["Module.2.Linear.backward.0"]["input"][0]["shape"] == [3, 2]
    assert rig.read("manifest")["filters"] == {"request_id": "b"}
    with pytest.raises(UsageError, match="scheduled_tokens"):
        debugger.start(model, scheduled_tokens=["b"])


def test_slices_apply_by_axis_and_length(rig):
    rules = [{"dim": 0, "size": 6, "begin": 1, "end": 4}, {"dim": 1, "begin": -2}, {}, {"dim": 5}]
    x, y, model = torch.randn(6, 5, requires_grad=True), torch.randn(4), mlp()
    with rig.debugger(level="L1", slice=rules).record():
        x.neg().view(2, 15), y.abs(), model(y)
    (cut,) = rig.records()["Tensor.neg.0.forward"]["input_args"]
    assert describes(cut, x[1:4, -2:])
    assert cut["requires_grad"]
    assert describes(rig.records()["Tensor.abs.0.forward"]["input_args"][0], y)
    assert rig.extra_calls()["Op.Tensor.view.0.forward"]["output"][0]["shape"] == [2, 2]


def test_slices_leave_the_training_state_whole(rig):
    model, batch = mlp(), torch.randn(3, 4)
    with rig.debugger(slice=[{"end": 1}]).record(model):
        train_step(model, batch)
    assert describes(rig.state()["Input.Sequential.0"]["args"][0], batch)
    assert describes(rig.records()[FIRST]["input_args"][0], batch[:1])


SUMS = {"linear", "matmul", "layer_norm", "conv1d", "embedding", "mine"}
ARITHMETIC = {"softmax", "__add__", "clamp", "norm", "sum", "cumsum", "nonzero"}
MOVES = {"reshape", "half", "cat", "zeros", "view", "transpose", "__getitem__"}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, SUMS | ARITHMETIC | MOVES),
        ({"risk_level": "FOCUS"}, SUMS | ARITHMETIC),
        ({"risk_level": "CORE"}, SUMS),
        ({"risk_level": "CORE", "list": ["half", "view"]}, {"half", "view"}),
    ],
    ids=["default", "focus", "core", "listed"],
)
def test_risk_level(rig, settings, expected):
    debugger, x, model = rig.debugger(**settings), torch.randn(4, 4), mlp()[:1]
    owner, ids, signal = types.SimpleNamespace(mine=abs), torch.arange(2), x[None]
    debugger.register_custom_api(owner, "mine")
    with debugger.record(model):
        model(x), x.matmul(x), F.layer_norm(x, [4]), F.conv1d(signal, signal), F.embedding(ids, x)
        x.softmax(0), x + x, x.clamp(0), x.norm(), x.sum(), x.cumsum(0), x.nonzero(), owner.mine(1)
        x.reshape(-1), x.half(), torch.cat([x]), torch.zeros(1), x.view(-1), x.transpose(0, 1), x[0]
    has_extras = (rig.rank_folder() / "calls.json").exists()
    rig.extra_calls = rig.extra_calls if has_extras else dict
    assert forward_operators(rig) == expected
    assert (FIRST in rig.records()) == ("list" not in settings)
    level = None if "list" in settings else settings.get("risk_level")
    assert rig.read("manifest")["filters"].get("risk_level") == level


def test_without_extra_info_there_are_no_stacks_and_no_tree(rig):
    model = mlp()
    with rig.debugger(extra_info=False).record(model):
        train_step(model)
    written = {each.name for each in rig.rank_folder().glob("*.json")}
    assert written == {"dump.json", "calls.json", "state.json", "manifest.json"}
    rig.command("verify", rig.dump_path)
    rig.command("compare", rig.dump_path, rig.dump_path)


def xor_of(tensor):
    data = tensor.contiguous().view(torch.uint8).numpy().tobytes()
    words = struct.iter_unpack("<Q", data + bytes(-len(data) % 8))
    return f"0x{functools.reduce(operator.xor, (word for (word,) in words)):016x}"


def test_xor(rig, path):
    os.environ["TENSORTAP_DEVICE_PATH"] = path
    x = torch.randn(99, 67)
    tensors = [x, x.t(), x.bfloat16()[1:, ::3], x[0, :1].half(), x > 0, x.double()[:, 5]]
    scalars = {torch.tensor(1.5): 1.5, torch.tensor(-2, dtype=torch.int32): f"0x{2**64 - 2:x}"}
    with rig.debugger(level="L1", summary_mode="xor", async_dump=True).record():
        for tensor in (*tensors, *scalars):
            tensor.flip([])
    found = [record["input_args"][0] for record in rig.records().values()]
    assert [each["md5"] for each in found] == [*map(xor_of, tensors), *scalars.values()]
    assert describes(found[0], x)


def test_equal_xors_do_not_hide_a_difference(rig):
    debugger = rig.debugger(level="L1", summary_mode="xor")
    for value in (1.0, 2.0):
        debugger.service.config.dump_path = rig.folder / str(value)
        x = torch.full((8,), value)
        debugger.start()
        x.neg()
        debugger.stop()
    rig.command("compare", "1.0", "2.0", status=1)


def test_nan_check_marks_calls_and_saves_the_listed_ones(rig, path):
    os.environ["TENSORTAP_DEVICE_PATH"] = path
    x = torch.tensor([1.0, -1.0])
    with rig.debugger(task="nan_check", level="L1", tensor_list=["log", "view"]).record():
        x.masked_fill(x < 0, -math.inf), x.abs().log(), x.log().nan_to_num().view(2)
    marked = [name for name, record in rig.records().items() if record["is_nan"]]
    assert marked == ["Tensor.log.1.forward"]
    expected = [f"Tensor.log.1.forward.{part}.0.pt" for part in ("input", "output")]
    assert files(rig) == named_files(rig) == expected
    assert (rig.read("dump")["task"], rig.read("manifest")["complete"]) == ("nan_check", True)
    assert "Tensor.log.1.forward" in rig.command("nan", rig.dump_path).stdout


def run_with_flaky_calls(rig, seed, **settings):
    source = f"""
        torch.manual_seed(0)
        model, x = torch.nn.Linear(4, 4).bfloat16(), torch.randn(8, 4).bfloat16()
        torch.manual_seed({seed})
        for _ in range(2):
            with debugger.record():
                for _ in range(40):
                    model(x).view(-1).sum().backward()
                torch.nn.functional.dropout(x).tanh()
                torch.nn.functional.dropout(x, 0.4)
    """
    return rig.run_script(source, level="L1", **settings).stderr


@pytest.mark.parametrize("diff_nums", [1, -1])
def test_bench_path_saves_only_the_calls_that_differ_by_themselves(rig, diff_nums):
    run_with_flaky_calls(rig, 1, summary_mode="md5", step=[0])
    bench = rig.dump_path.rename(rig.folder / "bench")
    errors = run_with_flaky_calls(rig, 2, task="tensor", bench_path=str(bench), diff_nums=diff_nums)
    assert '"Functional.dropout.0.forward" has the same inputs' in errors
    calls = range(1 if diff_nums == 1 else 2)
    parts = ("input", "output")
    expected = [f"Functional.dropout.{n}.forward.{part}.0.pt" for n in calls for part in parts]
    assert files(rig) == named_files(rig) == expected
    assert not list(rig.rank_folder().glob(".payload*"))
    if diff_nums == 1:
        assert rig.folders() == ["step0/rank"]
        assert "diff_nums" in rig.read("manifest")["missing"][0]["detail"]
    else:
        assert rig.read("manifest")["complete"]
        assert files(rig, 1) == named_files(rig, 1) == []
        assert "bench_path" in rig.read("manifest", 1)["missing"][0]["detail"]


def test_a_bench_path_must_exist(rig):
    with pytest.raises(ConfigError, match="bench_path"):
        rig.debugger(task="tensor", bench_path=str(rig.folder / "absent"))


def test_custom_api_names_functions_in_the_config(rig):
    kernels = sys.modules["kernels"] = types.ModuleType("kernels")
    kernels.twice = lambda x: x * 2
    with rig.debugger(level="L1", custom_api=["kernels.twice", "kernels.absent"]).record():
        kernels.twice(torch.ones(1))
    assert list(rig.records()) == ["kernels.twice.0.forward"]
    assert "kernels.absent" in rig.unseen()[0]


@pytest.mark.quick
def test_operators_of_the_chosen_namespaces_count_as_apis(rig):
    debugger = rig.debugger(level="L1", dump_enable=True)
    debugger.start()
    # They are registered only now, as an engine may load its kernels late.
    inner, outer = (torch.library.Library(name, "FRAGMENT") for name in ("_C_ascend", "engine"))
    inner.define("double_(Tensor(a!) x) -> ()")
    inner.impl("double_", lambda x: x.mul_(2) is None or None, "CPU")
    outer.define("attend(Tensor(a!) x) -> ()")
    outer.impl("attend", torch.ops._C_ascend.double_, "CPU")
    x = torch.tensor([1.0])
    torch.ops.engine.attend(x)
    torch.ops._C_ascend.double_.default(x)
    debugger.step()
    rig.config(level="L1", dump_enable=True, custom_op_namespaces=["engine"])
    debugger.start()
    torch.ops.engine.attend(x)
    torch.ops._C_ascend.double_(x)
    debugger.step()

    outputs = {name: record["output"][0]["Max"] for name, record in rig.records().items()}
    assert outputs == {"_C_ascend.double_.0.forward": 2, "_C_ascend.double_.1.forward": 4}
    assert "Op.engine.attend.0.forward" in rig.extra_calls()
    assert list(rig.records(1)) == ["engine.attend.0.forward", "Tensor.mul_.0.forward"]
    assert list(rig.extra_calls(1)) == ["Op._C_ascend.double_.0.forward"]
