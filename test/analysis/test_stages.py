"""`compare` and `show` on folders of stages, as verl writes them."""

import json
import os

import pytest

from support.cli import tensortap, verdict
from support.synthetic_dumps import chain, write_dump

pytestmark = pytest.mark.quick

NAMES = ["Torch.add.0.forward", "Torch.tanh.0.forward", "Torch.abs.0.forward"]
# These are in the order of execution, which is not that of their names.
STAGES = [f"step_{step}/{stage}" for step in (9, 10) for stage in ("ref_log_prob", "actor_update")]


def write_run(root, stages=STAGES, wrong=()):
    for at, stage in enumerate(stages):
        file = write_dump(root / stage, chain(NAMES, wrong_from=1 if stage in wrong else None))
        os.utime(file, (at, at))
    return root


def test_the_first_stage_that_diverges_is_named(tmp_path):
    good, bad = write_run(tmp_path / "good"), write_run(tmp_path / "bad", wrong=STAGES[2:])

    report = verdict("compare", good, bad)
    text = tensortap("compare", good, bad, "--html", tmp_path / "page.html", status=1).stdout

    assert [(each["stage"], each["diverged"]) for each in report["stages"]] == list(
        zip(STAGES, [False, False, True, True], strict=True)
    )
    assert (report["first"]["stage"], report["first"]["name"]) == (STAGES[2], NAMES[1])
    assert text.startswith(f"The runs first diverge in the stage {STAGES[2]}.")
    assert f"bad/{STAGES[2]}" in (tmp_path / "page.html").read_text()


def test_a_copy_that_has_other_times_keeps_the_update_after_its_inputs(tmp_path):
    good = write_run(tmp_path / "good")
    bad = write_run(tmp_path / "bad", sorted(STAGES), wrong=STAGES[2:])

    assert verdict("compare", good, bad)["first"]["stage"] == STAGES[2]


def test_one_step_is_chosen_by_its_number_or_its_folder(tmp_path):
    good, bad = write_run(tmp_path / "good"), write_run(tmp_path / "bad", wrong=STAGES[2:])

    assert "agree in 2 stages" in tensortap("compare", good, bad, "--step", 9, status=0).stdout
    assert verdict("compare", good / "step_10", bad / "step_10")["first"]["stage"] == "ref_log_prob"
    assert "--step" in tensortap("compare", good, bad, "--step", 3, status=2).stderr


def test_a_stage_that_is_missing_or_unreadable_leaves_no_verdict(tmp_path):
    good, short = write_run(tmp_path / "good"), write_run(tmp_path / "short", STAGES[:3])
    broken = write_run(tmp_path / "broken")
    (broken / STAGES[1] / "step0/rank0/dump.json").write_text("{")

    lacking, unreadable = verdict("compare", good, short), verdict("compare", good, broken)

    assert (lacking["diverged"], lacking["only_good"]) == (None, STAGES[3:])
    assert [each["diverged"] for each in unreadable["stages"]] == [False, None, False, False]
    assert unreadable["diverged"] is None


def test_msprobes_flags_give_each_stage_a_folder_of_tables(tmp_path):
    good, bad = write_run(tmp_path / "good"), write_run(tmp_path / "bad")

    tensortap("compare", "-tp", bad, "-gp", good, "-o", tmp_path / "out", status=0)

    tables = (tmp_path / "out").rglob("compare_result_rank0_*.csv")
    assert {str(path.parent.relative_to(tmp_path / "out")) for path in tables} == set(STAGES)


def test_show_names_each_rows_stage(tmp_path):
    root = write_run(tmp_path / "run")

    summary = json.loads(tensortap("show", root, "--json", status=0).stdout)
    table = tensortap("show", root, "--step", 10, "--name", "tanh", "--csv", status=0).stdout

    assert [row["stage"] for row in summary] == STAGES
    assert {line.split(",")[0] for line in table.splitlines()} == {"stage", *STAGES[2:]}
