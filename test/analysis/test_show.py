import csv
import json

import pytest

from support.cli import tensortap
from support.synthetic_dumps import call, tensor, write_dump

pytestmark = pytest.mark.quick


NAN = float("nan")


@pytest.fixture
def run(tmp_path):
    inner, outer = "Module.body.fc.Linear.forward.0", "Module.body.Block.forward.0"
    records = {
        "Functional.linear.0.forward": call([tensor(3, 4)], tensor(300, 400)),
        inner: call([tensor(3, 4)], tensor(300, 400)),
        outer: call([tensor(3, 4)], tensor(NAN, 1, dtype="torch.float16")),
        "=cmd|\x1b[2J.0.forward": call([], tensor(1)),
    }
    parents = {"Functional.linear.0.forward": inner, inner: outer}
    for step in range(2):
        write_dump(tmp_path, records, step, level="mix", construct=parents)
    return tmp_path


def rows(*words):
    return json.loads(tensortap("show", *words, "--json", status=0).stdout)


def test_summary(run):
    assert [(r["step"], r["records"], r["nonfinite"]) for r in rows(run)] == [(0, 4, 1), (1, 4, 1)]
    assert tensortap("show", run, status=0).stdout.split()[:3] == ["STEP", "RANK", "FRAMEWORK"]


def test_tree(run):
    found = [(r["depth"], r["module"], r["output_norm"]) for r in rows(run, "--tree", "--step", 1)]
    assert found == [(0, "body", "nan"), (1, "body.fc", 500)]


def test_tree_of_a_graph_whose_cells_begin_after_their_children(tmp_path):
    inner, outer = "Cell.body.fc.Dense.forward.0", "Cell.body.Block.forward.0"
    records = {
        name: call([], tensor(1)) | {"tensortap": {"begin": at, "end": at + 2}}
        for at, name in enumerate((inner, outer))
    }
    write_dump(tmp_path, records, level="L0", construct={inner: outer})
    found = [(r["depth"], r["module"]) for r in rows(tmp_path, "--tree")]
    assert found == [(0, "body"), (1, "body.fc")]


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        (["--records"], 7),
        (["--name", "LINEAR"], 4),
        (["--name", "Module.*"], 4),
        (["--where", "nan"], 1),
        (["--where", "norm > 100,api"], 1),
        (["--where", "norm<=5", "--where", "input"], 3),
        (["--where", "dtype=Float16"], 1),
        (["--where", "backward"], 0),
        (["--records", "--limit", 2], 2),
    ],
)
def test_filters(run, flags, count):
    assert len(rows(run, "--step", 0, *flags)) == count


def test_names_stay_text(run):
    assert "\x1b" not in tensortap("show", run, "--records").stdout
    table = csv.DictReader(tensortap("show", run, "--name", "cmd", "--csv").stdout.splitlines())
    assert next(table)["name"].startswith("'=cmd")


def test_mistakes(run):
    assert (
        "is not a valid condition" in tensortap("show", run, "--where", "nrom>1", status=2).stderr
    )
    assert "--step" in tensortap("show", run, "--step", "x", status=2).stderr
    assert "no dump of rank 3" in tensortap("show", run, "--rank", 3, status=2).stderr
