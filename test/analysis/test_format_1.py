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
