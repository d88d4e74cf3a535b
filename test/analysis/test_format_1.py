"""Dumps and journals of the first release open, whole, for ever."""

import json
import shutil
from pathlib import Path

import pytest

from support.cli import place, tensortap, verdict

pytestmark = pytest.mark.quick


DATA = Path(__file__).parents[1] / "data/format1"


@pytest.mark.parametrize(("name", "folders"), [("two_ranks", 4), ("tensors", 1), ("nan", 2)])
def test_each_dump_is_whole(name, folders):
    assert f": {folders} whole." in tensortap("verify", DATA / name, status=0).stdout
    rows = json.loads(tensortap("show", DATA / name, "--json", status=0).stdout)
    assert [row["state"] for row in rows] == ["whole"] * folders
    assert verdict("compare", DATA / name, DATA / name)["diverged"] is False
    assert verdict("nan", DATA / name)["found"] is (name == "nan")


def test_its_nan_and_its_difference_are_found():
    expected = (1, 0, "Tensor.__mul__.0.forward")
    assert place(verdict("nan", DATA / "nan")) == expected
    assert place(verdict("compare", DATA / "two_ranks", DATA / "nan", "--rank", 0)) == expected


def test_nan_clears_all_but_the_last_update_of_a_foreach_optimizer(tmp_path):
    dump = shutil.copytree(DATA / "two_ranks", tmp_path / "dump")
    work = {"what": "Most of torch's foreach, fused and loss-scaling operators are not recorded."}
    for path in dump.glob("*/*/manifest.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"unseen": [work]}))
    text = tensortap("nan", dump, status=2).stdout
    assert text.startswith("No verdict on the optimizer's last update. Before it, no NaN or Inf")
    (gap,) = verdict("nan", dump)["gaps"]
    assert "In step 1" in gap


def test_a_killed_step_is_rebuilt_from_its_journal(tmp_path):
    dump = shutil.copytree(DATA / "killed", tmp_path / "dump")
    assert "step1/rank: unrecovered" in tensortap("verify", dump, status=1).stdout

    assert "step1/rank: rebuilt" in tensortap("recover", dump, status=0).stdout

    rebuilt, finished = (
        json.loads((dump / f"step{step}/rank/dump.json").read_text())["data"] for step in (1, 0)
    )
    forward = [name for name in rebuilt if "forward" in name]
    assert (len(forward), forward[-1]) == (4, "Tensor.sum.0.forward")
    assert [rebuilt[name] for name in forward] == [finished[name] for name in forward]
    assert "1 whole, 1 incomplete" in tensortap("verify", dump, status=3).stdout
    assert verdict("nan", dump)["found"] is None
    assert verdict("nan", dump, "--step", 0)["found"] is False
