"""Real training runs with known faults, and without, judged with the default settings."""

import json
import shutil
import subprocess
import sys

import pytest

from support.cli import place, tensortap, verdict
from support.pytorch.planted import CONTROLS, FAULTS

pytestmark = pytest.mark.xdist_group("planted")

SEEDS = [0, 1, *(pytest.param(seed, marks=pytest.mark.release) for seed in (2, 3, 4))]
NON_FINITE = ("corrupt_image", "hidden_overflow")
VARIANTS = [
    *(f"{name}@1@{level}" for name in ("float32", "bfloat16") for level in ("L0", "L1")),
    *(f"{name}@0@{level}" for name in ("padding", "dead_channel") for level in ("L0", "L1")),
    *(f"{name}@0@mix@{task}" for name in ("float32", "mish") for task in ("md5", "tensor")),
]


@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_located(plant, name):
    good, bad = plant(name)
    assert place(verdict("compare", good, bad)) == FAULTS[name][2:]
    assert place(verdict("nan", bad)) == (FAULTS[name][2:] if name in NON_FINITE else None)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", CONTROLS)
def test_control_raises_no_alarm(plant, name, seed):
    good, bad = plant(f"{name}@{seed}")
    for runs in ((good, bad), (bad, good)):
        report = verdict("compare", *runs)
        assert report["diverged"] is False, report["first"]
        assert report["dumps"][-1]["identical"] < report["dumps"][-1]["compared"] / 2
    assert verdict("compare", good, bad, "--step", 3)["diverged"] is False


@pytest.mark.parametrize("case", [case for case in VARIANTS if case.split("@")[0] in CONTROLS])
def test_other_levels_and_tasks_raise_no_alarm(plant, case):
    assert place(verdict("compare", *plant(case))) is None


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("padding@0@L1", (0, 0, "Functional.pad.0.forward")),
        ("padding@0@L0", (0, 0, "Module.block.conv.Conv2d.forward.0")),
        ("dead_channel@0@L1", (1, 0, "Functional.silu.0.forward")),
        ("dead_channel@0@L0", (1, 0, "Module.block.conv.Conv2d.forward.0")),
        ("mish@0@mix@md5", FAULTS["mish"][2:]),
        ("mish@0@mix@tensor", FAULTS["mish"][2:]),
    ],
)
def test_other_levels_and_tasks_locate_it(plant, case, expected):
    assert place(verdict("compare", *plant(case))) == expected


@pytest.mark.quick
def test_terminal_gives_the_source_the_module_and_the_numbers(plant):
    text = tensortap("compare", *plant("padding"), status=1).stdout
    assert text.startswith("The runs diverge at Functional.pad.0.forward, in step 0 on rank 0.\n")
    for part in ("planted.py:", "F.pad(y", "block (Residual)", "reflect", "replicate", "rounding"):
        assert part in text


@pytest.mark.parametrize(
    ("name", "cause", "pattern"),
    [
        ("no_residual", "missing", None),
        ("temperature", "extra", "the good tensor times 0.95"),
        ("mish", "replaced", None),
        ("epsilon", "arguments", None),
        ("checkpoint", "parameter", None),
        ("detached", "no_gradient", None),
        ("miswired", "input", None),
        ("reversed_batch", "output", "the same elements in other places"),
    ],
)
def test_it_says_how_they_part(plant, name, cause, pattern):
    first = verdict("compare", *plant(name))["first"]
    assert first["cause"] == cause
    assert pattern in (None, first["evidence"][-1]["pattern"])


def test_calls_without_a_partner_are_listed(plant):
    dump = verdict("compare", *plant("rewritten@0"))["dumps"][0]
    assert "Torch.sigmoid.0.forward" in dump["only_bad"]["names"]
    assert "Torch.rsqrt.0.forward" in dump["only_good"]["names"]


@pytest.mark.quick
def test_exact_allows_no_rounding(plant):
    good, bad = plant("float32@0")
    assert place(verdict("compare", good, bad, "--exact")) == (0, 0, "Functional.conv2d.0.forward")
    assert "All are identical" in tensortap("compare", good, good, "--exact", status=0).stdout


def test_another_precision_is_a_difference_unless_it_is_meant(plant):
    wide, narrow = plant("float32@0")[0], plant("bfloat16@0")[0]
    assert place(verdict("compare", wide, narrow)) == (0, 0, "Functional.conv2d.0.forward")
    assert place(verdict("compare", wide, narrow, "--ignore-dtypes")) is None


def test_baseline_excuses_what_two_good_runs_do_and_no_more(plant):
    good, varying = plant("padding")
    excused = verdict("compare", good, varying, "--baseline", varying)
    assert place(excused) is None
    assert any("can hide faults" in note for note in excused["notes"])
    second = plant("float32@0")[1]
    assert place(verdict("compare", good, varying, "--baseline", second)) == FAULTS["padding"][2:]


@pytest.mark.quick
def test_steps_ranks_and_files_can_be_given(plant):
    good, bad = plant("reversed_batch")
    for part in ("step1", "step1/rank1", "step1/rank1/dump.json"):
        assert place(verdict("compare", good / part, bad / part)) == FAULTS["reversed_batch"][2:]
    assert place(verdict("compare", good, bad, "--step", 0, "--rank", 1)) is None


@pytest.mark.quick
def test_incomplete_step_is_never_equal(plant, tmp_path):
    good = plant("float32@0")[0]
    copy = shutil.copytree(good, tmp_path / "copy")
    path = copy / "step2/rank0/manifest.json"
    gap = {"reason": "dropped_records", "detail": "The ring was full."}
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"complete": False, "missing": [gap]})
    )
    for report in (verdict("compare", good, copy), verdict("nan", copy)):
        assert report.get("diverged", report.get("found")) is None
        assert "step2" in report["gaps"][0] and "The ring was full." in report["gaps"][0]
    shutil.rmtree(copy / "step2")
    assert verdict("compare", good, copy)["gaps"] == ["Only the good run has step 2."]


@pytest.mark.release
def test_shared_faults(shared, tmp_path):
    subprocess.run([sys.executable, shared / "faults/faults.py", tmp_path], check=True)
    truths = json.loads((shared / "faults/truth.json").read_text())
    assert truths
    for case, truth in truths.items():
        good, suspect = tmp_path / case / "good", tmp_path / case / "suspect"
        answers = {"compare": place(verdict("compare", good, suspect))}
        answers["nan"] = place(verdict("nan", suspect))
        for command, answer in answers.items():
            if truth is None or (command == "nan" and not truth.get("nonfinite")):
                assert answer is None, (case, command)
                continue
            assert answer, (case, command)
            assert answer[0] == truth["step"] and answer[1] in truth["ranks"], (case, command)
            assert answer[2] in truth["records"] + truth.get("absent", []), (case, command)
