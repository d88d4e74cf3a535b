"""msprobe's own invocations, beside msprobe 8.1.2 on the same dumps."""

import json
import os
import subprocess
import sys

import pytest

from support.cli import tensortap
from support.paths import import_path
from support.pytorch.planted import FAULTS
from support.synthetic_dumps import chain, write_dump

pytestmark = pytest.mark.xdist_group("planted")

READ_SHEET = """
import json, sys, openpyxl
titles, *rows = openpyxl.load_workbook(sys.argv[1]).active.rows
print(json.dumps([
    {"fill": row[0].fill.fgColor.rgb[2:], "formulas": sum(c.data_type == "f" for c in row)}
    | {title.value: cell.value for title, cell in zip(titles, row)} for row in rows]))
"""


@pytest.fixture
def table(request, tmp_path, peer_path):
    """Returns a function that runs either program's `compare`, and reads the workbook's rows."""

    def command_of(program):
        if program == "tensortap":
            return program
        return request.getfixturevalue("peer_tools_python").with_name(program)

    def make(program, good, bad, *flags):
        paths, out = tmp_path / "compare.json", tmp_path / f"{program}{''.join(flags)}"
        paths.write_text(json.dumps({"npu_path": str(bad), "bench_path": str(good)}))
        words = ["-f", "pytorch", "compare", "-i", paths, "-o", out, *flags]
        subprocess.run([command_of(program), *words], check=True, capture_output=True)
        reader = [sys.executable, "-c", READ_SHEET, min(out.glob("compare_result*.xlsx"))]
        return json.loads(subprocess.check_output(reader, env=os.environ | import_path(*peer_path)))

    return make


def number_in(cell):
    try:
        return float(cell.removesuffix("%") if isinstance(cell, str) else cell)
    except (TypeError, ValueError):
        return cell


@pytest.mark.release
@pytest.mark.parametrize("task", ["statistics", "md5", "tensor"])
def test_workbook_is_msprobes(plant, table, task):
    runs = [run / "step0/rank0/dump.json" for run in plant(f"mish@0@mix@{task}")]
    # The build of 8.1.2 on PyPI has no -hl, and always colours.
    ours, theirs = table("tensortap", *runs, "-hl"), table("msprobe", *runs)
    assert len(ours) > 1000
    assert [row["NPU Name"] for row in ours] == [row["NPU Name"] for row in theirs]
    differences = []
    for mine, expected in zip(ours, theirs, strict=True):
        assert list(mine) == list(expected)
        if mine["NPU Name"].endswith(".memory_format"):  # msprobe loses its value.
            continue
        for column in expected.keys() - {"Err_message"}:  # The words are our own.
            wanted = number_in(expected[column])
            if isinstance(wanted, float):
                wanted = pytest.approx(wanted, rel=1e-4, abs=2e-6, nan_ok=True)
            if number_in(mine[column]) != wanted:
                differences.append((mine["NPU Name"], column, mine[column], expected[column]))
    assert not differences


def test_step_folders_give_a_table_and_advice_for_each_rank(plant, table, tmp_path):
    table("tensortap", *(run / "step1" for run in plant("reversed_batch")))
    assert len(list((tmp_path / "tensortap").glob("compare_result_rank[01]_*.xlsx"))) == 2
    (advice,) = (tmp_path / "tensortap").glob("advisor_rank1_*.txt")
    assert f"Suspect Nodes: {FAULTS['reversed_batch'][4]}\n" in advice.read_text()


def test_fuzzy_match_pairs_by_structure_and_names_stay_text(table, tmp_path):
    names = ["=HYPERLINK(1)<&\x01.0.forward", "Torch.tanh.0.forward"]
    good = write_dump(tmp_path / "good", chain(names))
    bad = write_dump(tmp_path / "bad", chain([names[0], "Torch.tanh.5.forward"]))
    rows = table("tensortap", good, bad, "-c")
    assert rows[0]["NPU Name"].startswith("=HYPERLINK(1)<&") and rows[0]["formulas"] == 0
    assert rows[-1]["Bench Name"] == "N/A"
    assert table("tensortap", good, bad, "-f")[-1]["Bench Name"] == f"{names[1]}.output.0"


@pytest.mark.quick
def test_nan_analyze(plant, tmp_path):
    good, bad = plant("hidden_overflow")
    tensortap("-f", "pytorch", "nan_analyze", "-i", good / "step3", "-o", tmp_path, status=0)
    assert not list(tmp_path.iterdir())
    tensortap("-f", "pytorch", "nan_analyze", "-i", bad / "step3", "-o", tmp_path, status=0)
    (path,) = tmp_path.glob("anomaly_analyze_*.json")
    (node,) = json.loads(path.read_text())["rank_1"]
    assert node["op_name"] == node["construct_info"][-1] == FAULTS["hidden_overflow"][4]
    assert list(node["data_info"]) == ["input", "output"]
    assert any("planted.py" in frame for frame in node["stack_info"])


@pytest.mark.quick
def test_mistakes(tmp_path):
    request = tmp_path / "compare.json"
    request.write_text("{}")
    words = ("-f", "pytorch", "compare", "-i", request)
    assert "npu_path" in tensortap(*words, status=2).stderr
    assert "-x" in tensortap(*words, "-x", status=2).stderr
    assert "pytorch or mindspore" in tensortap("-f", "jax", status=2).stderr
