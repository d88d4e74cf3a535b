"""A value that another tool saved in another form is read as it was, or refused."""

import json

import pytest

from support.cli import tensortap, verdict
from support.synthetic_dumps import call, tensor, write_dump

pytestmark = pytest.mark.quick


NAME = "Torch.sin.0.forward"
TITLES = "Op Type,Op Name,Task ID,Stream ID,Timestamp,IO,Slot,Data Size,Data Type,Shape"


def dump_of(folder, **changes):
    return write_dump(folder, {NAME: call([], tensor(1, 2) | changes)})


def shown(path):
    (row,) = json.loads(tensortap("show", path, "--records", "--json", status=0).stdout)
    return row


@pytest.mark.parametrize("shape", [[5.0, 8.0], ["5", "8.0"], [5, 8e0]])
def test_a_shape_saved_as_reals_or_text_is_the_same_shape(tmp_path, shape):
    good, saved = dump_of(tmp_path / "good", shape=[5, 8]), dump_of(tmp_path / "bad", shape=shape)
    assert shown(saved)["shape"] == "[5, 8]"
    assert verdict("compare", good, saved)["dumps"][0]["identical"] == 1


def test_counts_saved_as_reals_are_the_same_counts(tmp_path):
    row = shown(dump_of(tmp_path, tensortap={"nan": 1.0, "inf": "2", "zeros": 3.0}))
    assert (row["nan"], row["inf"]) == (1, 2)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"shape": [5.5]}, '"shape" is [5.5]'),
        ({"shape": [None, 8]}, '"shape" is [null,8]'),
        ({"shape": [1e30]}, '"shape" is'),
        ({"shape": "5x8"}, '"shape" is "5x8"'),
        ({"shape": None}, '"shape" is missing'),
        ({"tensortap": {"nan": "many"}}, '"nan" is "many"'),
        ({"tensortap": {"nan": 0, "inf": -1}}, '"inf" is -1'),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_record(tmp_path, changes, said):
    path = dump_of(tmp_path, **changes)
    for words in (("show", path, "--records"), ("nan", path), ("compare", path, path)):
        message = tensortap(*words, status=2).stderr
        assert said in message and NAME in message


@pytest.mark.parametrize("unknown", [None, "n/a"])
def test_an_extreme_that_is_missing_is_not_shown_as_0(tmp_path, unknown):
    good, half = dump_of(tmp_path / "good"), dump_of(tmp_path / "half", Min=unknown)
    assert (shown(half)["max"], shown(half)["min"]) == (2, None)
    assert verdict("compare", good, half)["first"] is None
    assert verdict("nan", half)["found"] is None
    assert verdict("compare", dump_of(tmp_path / "other", Max=3), half)["diverged"]


TABLE = f'{TITLES},Max Value\nAdd,Default/Add-op1,0,0,1,output,0.0,8,float32,"(2.0, 3)",7\n,,,\n'


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_kernel_table_is_read_likewise(tmp_path, newline):
    table = tmp_path / "statistic.csv"
    table.write_text(TABLE, newline=newline)
    row = shown(table)
    assert [row[key] for key in ("slot", "shape", "max", "min")] == ["output.0", "[2, 3]", 7, None]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("2.0, 3", "2, ?", 'line 2 has the shape "(2, ?)"'),
        (",7", ',"1,234.5"', 'line 2 has the statistic "1,234.5"'),
        ("output", "", "line 2 has no IO cell"),
        ("Shape", "Form", 'no column "Shape"'),
        (",", ";", "with commas"),
    ],
)
def test_a_kernel_table_that_would_be_misread_is_refused(tmp_path, old, new, said):
    table = tmp_path / "statistic.csv"
    table.write_text(TABLE.replace(old, new))
    assert said in tensortap("show", table, status=2).stderr
