"""`tensortap run` on unmodified scripts for the Hugging Face Trainer, TRL and Lightning."""

import csv
import json
import sys
from collections import defaultdict

import pytest

from devtool import peers
from support.dump_files import read_dump, steps_by_rank
from support.paths import PROGRAMS

pytestmark = pytest.mark.release

MONITOR = {"wg_distribution": True, "param_distribution": True}


def micro_batches_by_mode(folder):
    labels = defaultdict(set)
    for name, record in read_dump(folder)["data"].items():
        if name.startswith("Module.") and ".forward." in name:
            labels[record["tensortap"]["mode"]].add(record["tensortap"]["micro_batch"])
    return labels


def entries(folder, kind):
    state = json.loads((folder / "state.json").read_text())["data"]
    return {name: entry for name, entry in state.items() if name.startswith(f"{kind}.")}


@pytest.mark.parametrize("trainer", ["trainer", "sft", "dpo", "lightning"])
def test_steps_are_the_trainers_and_evaluation_has_its_own_label(rig, trainer):
    script = [sys.executable, PROGRAMS / "fine_tune.py", trainer]
    options = {"variables": {"PYTHONPATH": str(peers.hugging_face_path())}, "timeout": 900}
    (rig.folder / "monitor.json").write_text(json.dumps(MONITOR))

    plain = rig.run(*script, **options)
    result = rig.run(
        "tensortap", "run", "--out", "out", "--monitor", "monitor.json", "--", *script, **options
    )

    assert (plain.returncode, result.returncode) == (0, 0), plain.stderr + result.stderr
    assert result.stdout.split()[-1] == plain.stdout.split()[-1]
    assert "Recorded 2 steps of 1 process" in result.stderr
    assert "The folder step2 holds only the evaluation" in result.stderr
    assert "The monitor measured 2 steps" in result.stderr
    assert steps_by_rank(rig.folder / "out") == {"rank": [0, 1, 2]}
    *trained, last = (rig.folder / f"out/step{step}/rank" for step in range(3))
    for step, folder in enumerate(trained):
        labels = micro_batches_by_mode(folder)
        assert labels["training"] == {0, 1}
        assert labels["evaluation"] >= {0, 1}
        assert (len(entries(folder, "Loss")), len(entries(folder, "Optimizer"))) == (2, 1)
        for kind in ("grad_unreduced", "grad_reduced", "param_updated"):
            (table,) = rig.folder.glob(f"monitor_output/*/{kind}_{step}-{step}.csv")
            with table.open() as file:
                names = [row["name"] for row in csv.DictReader(file)]
            assert len(names) == (105 if trainer == "lightning" else 12)
    assert (micro_batches_by_mode(last).keys(), entries(last, "Optimizer")) == ({"evaluation"}, {})
    for command in (["verify", "out"], ["nan", "out"], ["compare", "out", "out"]):
        check = rig.run("tensortap", *command, timeout=300)
        assert check.returncode == 0, check.stdout + check.stderr
