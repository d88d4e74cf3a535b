"""run_ut and its relatives, on dumps of a real model."""

import json
import os
import pickle
import random
import re
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from support.pytorch.transformer import loss_of, make_training
from support.waiting import eventually
from tensortap._tools.accuracy import tensor_files
from tensortap._tools.accuracy.calls import read_calls
from tensortap._tools.accuracy.grading import Status, grade
from tensortap._tools.accuracy.inputs import Inputs
from tensortap._tools.accuracy.replay import Options, check
from tensortap._tools.accuracy.values import Array, SkipError, rounded

DUMP = "dump/step0/rank/dump.json"
GELUS = ["Functional.gelu.0", "Functional.gelu.1"]


def faulty(kind="approximates"):
    folder = Path(__file__).with_name("wrong_kernel")
    return os.environ | {"PYTHONPATH": str(folder), "WRONG_KERNEL": kind}


def dump(rig, task="tensor", dtype=torch.float32):
    model, _ = make_training(dropout=0.1)
    model.to(dtype)
    with rig.debugger(task=task, level="L1").record():
        loss_of(model).backward()


@pytest.mark.parametrize("task", ["tensor", "statistics"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_sound_kernels_pass(rig, task, dtype):
    dump(rig, task, dtype)
    verdicts = [check(call, Options()) for call in read_calls(rig.folder / DUMP)]
    assert [(each.name, each.message) for each in verdicts if each.forward != Status.PASS] == []
    # torch's CPU kernel sums these two gradients in the half type, so it is rightly reported.
    lossy = r"Functional\.layer_norm\.\d+\.backward\.output\.[12]"
    failed = [d.name for each in verdicts for d in each.details if d.grade.status != Status.PASS]
    assert [n for n in failed if dtype == torch.float32 or not re.fullmatch(lossy, n)] == []
    assert [each.backward for each in verdicts].count(Status.PASS) > 30


@pytest.mark.parametrize("grades_recorded", [False, True])
def test_calls_under_autocast_are_replayed_in_the_dtype_that_they_ran_in(rig, grades_recorded):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(288, 4))
    with rig.debugger(task="tensor", level="L1").record(), torch.autocast("cpu"):
        nn.functional.cross_entropy(model(torch.randn(4, 3, 8, 8)), torch.arange(4)).backward()
    options = Options(grades_recorded=grades_recorded)
    verdicts = {call.bare_name: check(call, options) for call in read_calls(rig.folder / DUMP)}
    dtypes = dict.fromkeys(("conv2d", "batch_norm", "linear"), "bfloat16")
    for name, dtype in (dtypes | {"cross_entropy": "float32"}).items():
        verdict = verdicts[name]
        assert (verdict.forward, verdict.message) == (Status.PASS, "")
        assert verdict.details[0].tested_dtype == f"torch.{dtype}"


def test_ignored_labels_are_made_up_among_valid_ones(rig):
    with rig.debugger(level="L1").record():
        nn.functional.cross_entropy(torch.randn(50, 7), torch.tensor([-100, 6] * 25))
    (call,) = (each for each in read_calls(rig.folder / DUMP) if "entropy" in each.name)
    assert check(call, Options()).forward == Status.PASS


def test_what_was_not_checked_does_not_pass_for_sound(rig):
    with rig.debugger(level="L1").record():
        torch.ones(3).div(torch.tensor([-1.0, 0, 1]))
    said = rig.command("run_overflow_check", "-api_info", DUMP).stdout
    assert "Tensor.div.0: The call overflows in the dump, but not in the replay" in said
    said = rig.command("run_ut", "-api_info", DUMP, "--recorded", "-o", "out", status=2).stderr
    assert "No call could be checked" in said and "task tensor" in said

    (result,) = rig.folder.glob("out/*result*")
    result.write_text(result.read_text().replace("Tensor.div", "Tensor.mul"))
    said = rig.command("run_ut", "-api_info", DUMP, "-csv_path", result, status=2).stderr
    assert "Tensor.mul.0, which this dump lacks" in said


def test_a_wrong_kernel_is_found_and_its_script_reproduces_it(rig):
    dump(rig, "statistics")
    rig.command("-f", "pytorch", "run_ut", "-api_info", DUMP, "-o", "good")
    flags = ["-api_info", "dump", "-o", "out", "-n", "2", "-save_error_data", "--strict"]
    said = rig.command("multi_acc_check", *flags, env=faulty(), status=1).stdout

    assert (rig.failed("good"), rig.failed()) == ([], GELUS)
    assert list(rig.graded()) == list(rig.graded("good"))
    assert said.startswith("error   Functional.gelu.0: forward.output.0: Only")
    (saved,) = rig.folder.glob("out/ut_error_data*/Functional.gelu.0.forward.input.0.pt")
    assert torch.load(saved).shape == (4, 8, 64)
    (script,) = rig.folder.glob("out/reproduce*/Functional.gelu.0.py")
    assert "tensortap" not in script.read_text()
    for variables, status in ((faulty(), 1), (None, 0)):
        result = subprocess.run(
            [sys.executable, script], env=variables, capture_output=True, text=True, check=False
        )
        assert (result.returncode, result.stdout.count("off by")) == (status, 2), result.stderr

    bad, good = (next(rig.folder.glob(f"{run}/*details*")) for run in ("out", "good"))
    rig.command("api_precision_compare", "-npu", bad, "-gpu", good, "-o", "second")
    assert rig.failed("second", "api_precision_compare_result") == GELUS
    details = rig.graded("second", "api_precision_compare_details")
    names = ("Functional.gelu", "Functional.linear", "Tensor.transpose", "Tensor.__add__")
    assert [details[f"{name}.0.forward.output.0"]["比对算法"] for name in names] == [
        "标杆比对法",
        "ULP误差比对法",
        "二进制一致法",
        "绝对阈值法",
    ]


def test_an_interrupted_run_resumes_to_the_same_tables(rig):
    dump(rig)
    command = ["tensortap", "run_ut", "-api_info", DUMP, "-o", "out"]
    with subprocess.Popen(command, cwd=rig.folder, stderr=subprocess.PIPE, text=True) as first:
        eventually(lambda: any(p.stat().st_size > 200 for p in rig.folder.glob("out/acc*result*")))
        first.send_signal(signal.SIGINT)
    (result,), (details,) = (
        list(rig.folder.glob(f"out/*{kind}*")) for kind in ("result", "details")
    )
    lines = result.read_text().splitlines(keepends=True)
    result.write_text("".join(lines[:4]) + lines[4][:9])  # This mimics a death during a write.
    rig.command("run_ut", "-api_info", DUMP, "-csv_path", result)

    assert list(rig.graded()) == [call.name for call in read_calls(rig.folder / DUMP)]
    names = [line.partition(",")[0] for line in details.read_text().splitlines()]
    assert len(names) == len(set(names)) > len(rig.graded())


@pytest.mark.quick
@pytest.mark.parametrize("section", ["run_ut", "acc_check"])
def test_lists_choose_calls_and_a_crash_costs_only_its_own(rig, section):
    dump(rig)
    config = rig.folder / "checker.json"
    config.write_text(
        json.dumps(
            {section: {"white_list": ["gelu", "linear", "softmax"], "black_list": ["softmax"]}}
        )
    )
    rig.command(
        "acc_check", "-api_info", DUMP, "-o", "out", "-f", "-config", config, env=faulty("crashes")
    )

    assert list(rig.graded()) == [
        *(f"Functional.linear.{n}" for n in range(3)),
        GELUS[0],
        "Functional.linear.3",
        "Functional.linear.8",
    ]
    assert rig.failed() == GELUS[:1]
    assert "Aborted" in rig.graded()[GELUS[0]]["Message"]
    config.write_text('{"run_ut": {"white_list": ["gleu"]}}')
    assert "gelu" in rig.command("run_ut", "-api_info", DUMP, "-config", config, status=2).stderr


def test_each_overflow_gets_its_cause(rig):
    with rig.debugger(task="tensor", level="L1").record():
        torch.nn.functional.gelu(torch.ones(2))
        large = torch.exp(torch.tensor([20.0]).half())
        torch.neg(large)
        torch.log(torch.zeros(1))
    rig.command("run_overflow_check", "-api_info", DUMP, "-o", "out", env=faulty("overflows"))
    causes = {
        name: row["Cause"] for name, row in rig.graded("out", "overflow_check_result").items()
    }
    assert causes == {
        "Functional.gelu.0": "device",
        "Tensor.half.0": "none",
        "Torch.exp.0": "dtype",
        "Torch.neg.0": "inputs",
        "Torch.log.0": "arithmetic",
    }


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_dump_is_only_data(rig):
    mark, tensors = rig.folder / "ran", rig.folder / "dump_tensor_data"
    tensors.mkdir()
    with zipfile.ZipFile(tensors / "trap.pt", "w") as archive:
        archive.writestr("x/data.pkl", pickle.dumps(Trap(mark)))
        archive.writestr("x/data/0", bytes(4))
    np.save(tensors / "trap.npy", np.array([Trap(mark)], object))
    torch.save(torch.ones(1), rig.folder / "outside.pt")

    def tensor(**fields):
        return {
            "type": "torch.Tensor",
            "dtype": "torch.float32",
            "shape": [1],
            "Min": 0,
            "Max": 1,
        } | fields

    text = {"type": "str", "value": str(mark)}
    cases = {
        "Torch.save.0": [tensor(), text],
        "Torch.from_file.0": [text, {"type": "bool", "value": True}],
        "Torch.os.system.0": [text],
        "=cmd.0": [],
        "Torch.neg.0": [tensor(data_name="trap.pt")],
        "Torch.neg.1": [tensor(data_name="trap.npy")],
        "Torch.neg.2": [tensor(data_name="../outside.pt")],
        "Torch.neg.3": [tensor(dtype=f"open({str(mark)!r}, 'w')")],
        "Torch.neg.4": [tensor(shape=[1 << 20, 1 << 20])],
    }
    data = {
        f"{name}.forward": {"input_args": args, "input_kwargs": {}} for name, args in cases.items()
    }
    (rig.folder / "dump.json").write_text(json.dumps({"data": data}), encoding="utf-8-sig")
    rig.command("run_ut", "-api_info", "dump.json", "-o", "out", status=2)

    assert [row["Forward Test Success"] for row in rig.graded().values()] == ["SKIP"] * len(cases)
    assert "'=cmd.0" in rig.graded()
    assert not mark.exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "not valid JSON"),
        ("[" * 10**5, "not valid JSON"),
        ("{}", 'no "data"'),
        ('{"data": {}}', "no API call"),
    ],
    ids=["empty", "deep", "other", "no calls"],
)
def test_a_file_that_is_no_dump_is_refused(rig, text, words):
    (rig.folder / "dump.json").write_text(text)
    assert words in rig.command("run_ut", "-api_info", "dump.json", status=2).stderr


def test_any_tensor_that_torch_saves_is_read_and_a_damaged_file_is_refused(rig):
    chance, path = random.Random(1), rig.folder / "x.pt"
    for _ in range(150):
        dtype = chance.choice(
            ["bfloat16", "float16", "float32", "float64", "int8", "int64", "bool", "complex64"]
        )
        shape = [chance.choice([1, 2, 5, 300]) for _ in range(chance.randrange(3))]
        tensor = (torch.randn(shape) * 9).to(getattr(torch, dtype))
        tensor = tensor.transpose(0, -1)[chance.randrange(2) :] if shape else tensor
        torch.save(tensor, path)
        found = tensor_files.read(rig.folder, "x.pt", dtype, tuple(tensor.shape))
        assert found.tolist() == tensor.tolist()

        damaged = bytearray(path.read_bytes())
        damaged[chance.randrange(len(damaged))] ^= 1 << chance.randrange(8)
        path.write_bytes(damaged)
        try:
            found = tensor_files.read(rig.folder, "x.pt", dtype, tuple(tensor.shape))
        except SkipError:
            continue
        assert found.tolist() == tensor.tolist()


@pytest.mark.quick
def test_generated_inputs_fit_the_statistics(rig):
    with rig.debugger(level="L1").record():
        torch.where(
            torch.arange(50) > 9,
            torch.linspace(-3, 7, 50).bfloat16(),
            torch.full((50,), -torch.inf),
        )
    *_, call = read_calls(rig.folder / DUMP)
    (mask, values, infinite), _ = Inputs(call).arguments()
    assert (mask.dtype, mask.values.min(), mask.values.max()) == ("bool", False, True)
    assert (values.values[0], values.values[-1], np.abs(values.values - 2).max()) == (-3, 7, 5)
    assert np.array_equal(values.values, rounded(values.values, "bfloat16"))
    assert np.isinf(infinite.values).any()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("scale", "change", "status"),
    [
        (100, 1 + 1e-6, Status.PASS),
        (100, 1 + 5e-4, Status.WARNING),
        (100, 1 + 5e-3, Status.ERROR),
        (1e-5, 2, Status.ERROR),
        (1, 0, Status.ERROR),
        (1, np.nan, Status.ERROR),
    ],
)
def test_grades(scale, change, status):
    values = np.linspace(1, 2, 100) * scale
    tested = Array(rounded(values * change, "float32"), "float32")
    assert grade(Array(values, "float64"), tested, False, lambda: 0).status == status
