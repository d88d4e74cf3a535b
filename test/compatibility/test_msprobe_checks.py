"""The training checks of msprobe 8.1.2 and of tensortap, on the same runs."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from support.dump_files import table

pytestmark = pytest.mark.xdist_group("msprobe-checks")


def run(folder, path, *arguments):
    result = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(path)},
        cwd=folder,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]


@pytest.fixture(scope="module")
def runs(tmp_path_factory, peer_path):
    folder = tmp_path_factory.mktemp("checks")
    for package, path in (("tensortap", []), ("msprobe", peer_path)):
        run(folder, path, Path(__file__).with_name("run_the_checks.py"), package, package)
    return folder / "tensortap", folder / "msprobe"


def cells(row):
    def read(text):
        try:
            return float(text)
        except ValueError:
            return text.strip()

    return [(key, read(text or "")) for key, text in row.items()]


def assert_same_rows(ours, theirs, rel=1e-5, tiny=1e-7):
    assert len(ours) == len(theirs) > 0
    for our, their in zip(ours, theirs, strict=True):
        assert list(our) == list(their)
        assert dict(cells(our)) == approx(dict(cells(their)), rel, tiny)


def test_the_monitors_tables_and_alerts(runs):
    ours, theirs = ({p.name: table(p) for p in run.glob("monitor_output/*/*.csv")} for run in runs)
    assert ours.keys() == theirs.keys()
    for name, rows in ours.items():
        if name.startswith("actv"):  # Our rows are in running order, and msprobe's by module.
            for each in (rows, theirs[name]):
                each.sort(key=lambda row: (row["micro_step"], row["name"]))
        assert_same_rows(rows, theirs[name])

    path = "monitor_output/anomaly_detected/rank0/anomaly.json"
    ours, theirs = (list(json.loads((run / path).read_text()).values()) for run in runs)
    assert {tuple(alert) for alert in ours} == {tuple(alert) for alert in theirs}
    theirs = [alert for alert in theirs if not alert["message"].endswith("history mean 0.0.")]
    assert {(a["tag_name"], a["step"]) for a in ours} == {
        (a["tag_name"], a["step"]) for a in theirs
    }


@pytest.mark.parametrize("level", ["L0", "L2"])
def test_the_probes_tables_and_signs(runs, level):
    ours, theirs = (
        {p.relative_to(r): p for p in (r / level).glob("[!.]*/**/[!.]*.*")} for r in runs
    )
    assert ours.keys() == theirs.keys()
    assert len(ours) == (3 if level == "L0" else 21)
    for name, path in ours.items():
        if name.suffix == ".npy":
            assert np.array_equal(np.load(path), np.load(theirs[name]))
        else:
            assert_same_rows(table(path), table(theirs[name]))


@pytest.mark.release
def test_the_similarities_of_two_probes(runs, peer_path, tmp_path):
    for name, step in (("a", "step0"), ("b", "step1")):
        shutil.copytree(runs[0] / "L2/rank0" / step, tmp_path / name / "rank0/step0")
        shutil.copy(runs[0] / "L2/rank0/grad_summary_0.csv", tmp_path / name / "rank0")
    code = "from {} import GradComparator; GradComparator.compare_distributed('a', 'b', '{}')"
    run(tmp_path, [], "-c", code.format("tensortap.tools", "ours"))
    run(tmp_path, peer_path, "-c", code.format("msprobe.core.grad_probe.grad_compare", "theirs"))
    ours, theirs = (
        {row["step"]: float(row["0"]) for row in table(tmp_path / each / "rank0/similarities.csv")}
        for each in ("ours", "theirs")
    )
    assert ours == approx(theirs)
    assert 0 < ours["summary"] < 1


def test_the_fragile_calls(runs):
    ours, theirs = (table(run / "perturbed/step0/rank0/free_benchmark.csv") for run in runs)
    assert_same_rows(ours, theirs)


@pytest.mark.release
def test_the_graders_verdicts_and_metrics(peer_path, tmp_path):
    run(tmp_path, peer_path, Path(__file__).with_name("grade_both_ways.py"))

    def both(pattern):
        return (table(*tmp_path.glob(f"{tool}/{pattern}")) for tool in ("tensortap", "msprobe"))

    for pattern in ("tested/*result*", "compared/*result*"):
        ours, theirs = ([cells(row)[:2] for row in rows] for rows in both(pattern))
        assert ours == theirs
        assert {"pass", "error"} <= {verdict for _, (_, verdict) in ours}
    ours, theirs = both("tested/*details*")
    for our, their in zip(ours, theirs, strict=True):
        assert list(our) == list(their)
        # msprobe fills only the columns that the API's standard needs.
        filled = {key: cell for key, cell in cells(their) if cell != "" and key != "Message"}
        assert {key: dict(cells(our))[key] for key in filled} == approx(filled, 1e-3, 1e-3)
