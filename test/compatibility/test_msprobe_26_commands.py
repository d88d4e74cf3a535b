"""Our commands write the files of msprobe 26.2's, and its viewers' commands accept our dumps."""

import contextlib
import csv
import json
import os
import sqlite3
import subprocess
import sys

import pytest

from devtool import peers
from support.cli import tensortap
from support.warm_python import warm_python

pytestmark = [pytest.mark.release, pytest.mark.xdist_group("msprobe 26")]

RECORD = """
import json, sys, torch
from torch import nn
from tensortap.pytorch import PrecisionDebugger

class Head(nn.Linear):
    def forward(self, batch):
        result = super().forward(batch).mul(3 if is_bad else 1)
        with torch.set_grad_enabled(not is_bad):
            result.double() if is_bad else result.half()
            result.narrow(0, 0, 2 + is_bad).abs().sub(result.abs().max() * 9 * is_bad).sqrt()
        if is_bad:
            result.tanh()
        return result

is_bad = sys.argv[2] == "bad"
debugger = PrecisionDebugger(sys.argv[1])
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), Head(16, 4))
for _ in range(2):
    batch, labels = torch.randn(5, 8), torch.randint(4, (5,))
    with debugger.record(model):
        nn.functional.cross_entropy(model(batch), labels).backward()
"""
# One process runs all of msprobe's commands, because importing it takes long.
RUN_COMMANDS = """
import json, sys
from msprobe.msprobe import main
for words in json.loads(sys.argv[1]):
    sys.argv = ["msprobe", *words]
    main()
"""
TASKS = {
    "statistics": {"task": "statistics"},
    "md5": {"task": "statistics", "statistics": {"summary_mode": "md5"}},
    "tensor": {"task": "tensor"},
}


def compare(folder, task, out, *flags):
    runs = ["-tp", folder / task / "bad/step0", "-gp", folder / task / "good/step0"]
    return ["compare", *map(str, runs), "-o", str(folder / task / out), *flags]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Returns a folder with our dumps of each task, and what msprobe's commands made of them."""
    folder = tmp_path_factory.mktemp("msprobe")
    (folder / "record.py").write_text(RECORD)
    for task, settings in TASKS.items():
        for side in ("good", "bad"):
            config = folder / f"{task}-{side}.json"
            path = str(folder / task / side)
            config.write_text(
                json.dumps({"dump_path": path, "level": "mix", "rank": [0], **settings})
            )
            rank = {"RANK": "0", "WORLD_SIZE": "2", "SLURM_JOB_ID": "7"}
            subprocess.run(
                [*warm_python(), folder / "record.py", config, side],
                env=os.environ | rank,
                check=True,
            )
    good, bad = (str(folder / "statistics" / side) for side in ("good", "bad"))
    commands = [
        *(compare(folder, task, "theirs") for task in TASKS),
        compare(folder, "statistics", "their_first", "-da"),
        ["graph_visualize", "-tp", bad, "-gp", good, "-o", str(folder / "graphs")],
        ["graph_visualize", "-tp", good, "-o", str(folder / "graph")],
        ["graph_visualize", "-tp", f"{good}/step0", "-o", str(folder / "step")],
        ["graph_visualize", "-tp", f"{good}/step0/rank0", "-o", str(folder / "rank")],
        ["data2db", "--data", good, "--db", str(folder / "trend")],
    ]
    path = os.pathsep.join(map(str, peers.import_path(peers.NEWEST)))
    command = [sys.executable, "-c", RUN_COMMANDS, json.dumps(commands)]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=True)
    return folder


def rows_of(folder):
    (path,) = folder.glob("compare_result_rank0_*.csv")
    with path.open() as file:
        return list(csv.DictReader(file))


def is_alike(ours, theirs):
    try:
        mine, expected = (float(cell.removesuffix("%")) for cell in (ours, theirs))
    except ValueError:
        return ours == theirs
    return mine == pytest.approx(expected, rel=1e-4, abs=2e-6, nan_ok=True)


@pytest.mark.parametrize("task", TASKS)
def test_the_csv_is_msprobes(folder, task):
    tensortap(*compare(folder, task, "ours"), status=0)

    ours, theirs = rows_of(folder / task / "ours"), rows_of(folder / task / "theirs")
    assert [row["NPU Name"] for row in ours] == [row["NPU Name"] for row in theirs]
    assert {"pass", "error"} <= {row["Result"] for row in ours}
    differences = []
    for mine, expected in zip(ours, theirs, strict=True):
        assert list(mine) == list(expected)
        if mine["NPU Name"].endswith(".memory_format"):  # msprobe loses its value.
            continue
        for row in (mine, expected):  # The messages' words are our own.
            row["Err_message"] = str(
                sorted(m.split(":")[0] for m in json.loads(row["Err_message"]))
            )
        differences += [
            (mine["NPU Name"], column, mine[column], cell)
            for column, cell in expected.items()
            if not is_alike(mine[column], cell)
        ]
    assert not differences, "\n".join(map(str, differences))


def test_the_first_difference_is_msprobes(folder):
    tensortap(*compare(folder, "statistics", "our_first", "-da"), status=0)

    def without_peers(members):
        return {key: value for key, value in members.items() if "P2POp" not in key}

    def read(pattern):
        outs = (folder / "statistics" / out for out in ("our_first", "their_first"))
        return [
            json.loads(next(out.glob(pattern)).read_text(), object_hook=without_peers)
            for out in outs
        ]

    ours, theirs = read("diff_analyze_*.json")
    assert ours == theirs
    ours, theirs = read("compare_result_rank0_*.json")
    assert ours.keys() >= theirs.keys()
    for name in ("Functional.linear.1.forward", "Tensor.mul.0.forward"):
        assert ours[name]["is_same"] == theirs[name]["is_same"]
        assert ours[name]["op_items"][0].keys() == theirs[name]["op_items"][0].keys()


@pytest.mark.parametrize(
    ("output", "copies"), [("graphs", 4), ("graph", 2), ("step", 1), ("rank", 1)]
)
def test_graph_visualize_builds_and_compares_our_dumps(folder, output, copies):
    (path,) = (folder / output).glob("*.vis.db")

    parents = "SELECT up_node FROM tb_nodes WHERE node_name = 'Tensor.mul.0.forward'"
    with contextlib.closing(sqlite3.connect(path)) as database:
        assert database.execute(parents).fetchall() == [("Module.3.Head.forward.0",)] * copies


def test_data2db_imports_our_dumps(folder):
    with contextlib.closing(sqlite3.connect(folder / "trend/dump_data.trend.db")) as database:
        assert "Head" in "\n".join(database.iterdump())
