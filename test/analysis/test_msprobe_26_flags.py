"""The command lines of msprobe 26.2. test/compatibility/ compares their files with msprobe's."""

import csv
import json
import math
import zipfile

import pytest

from support.cli import tensortap
from support.synthetic_dumps import call, chain, tensor, write_dump

pytestmark = pytest.mark.quick

NAMES = ["=Torch.add.0.forward", "Torch.tanh.0.forward", "Torch.abs.0.forward"]


@pytest.fixture
def runs(tmp_path):
    """Returns the flags for two runs of two ranks, of which the target's rank 1 goes wrong."""
    for rank in (0, 1):
        write_dump(tmp_path / "good", chain(NAMES), rank=rank)
        write_dump(tmp_path / "bad", chain(NAMES, wrong_from=1 if rank else None), rank=rank)
    return ["-tp", tmp_path / "bad/step0", "-gp", tmp_path / "good/step0", "-o", tmp_path / "out"]


def only(folder, pattern):
    (path,) = folder.glob(pattern)
    return path


def test_compare_writes_a_csv_file_for_each_rank(runs, tmp_path):
    result = tensortap("compare", *runs, status=0)

    assert NAMES[1] in result.stdout
    for rank, errors in ((0, []), (1, [f"{NAMES[1]}.output.0"])):
        with only(tmp_path / "out", f"compare_result_rank{rank}_*.csv").open() as file:
            rows = list(csv.DictReader(file))
        assert [row["NPU Name"] for row in rows if row["Result"] == "error"] == errors
        assert all(
            bool(json.loads(row["Err_message"])) == (row["Result"] != "pass") for row in rows
        )
        assert rows[0]["NPU Name"].startswith("'=")  # A spreadsheet must not run the name.


def test_verls_spelling_a_workbook_and_one_rank(runs, tmp_path):
    paths = [f"--target-path={runs[1]}", "--golden-path", runs[3], "--output_path", runs[5]]

    tensortap("compare", *paths, "--xlsx", "--rank", "1", "-m", "auto", status=0)

    with zipfile.ZipFile(only(tmp_path / "out", "*")) as workbook:
        assert "compare_result_rank1_" in workbook.filename
        assert b"Requires_grad Consistent" in workbook.read("xl/worksheets/sheet1.xml")


def test_diff_analyze_names_the_first_call_that_differs(runs, tmp_path):
    tensortap("compare", *runs, "-da", status=0)

    (node,) = json.loads(only(tmp_path / "out", "diff_analyze_*.json").read_text())["rank_1"]
    records = json.loads(only(tmp_path / "out", "compare_result_rank1_*.json").read_text())
    assert node["op_name"] == NAMES[1]
    assert node["data_info"]["output"][f"{NAMES[1]}.output.0"]["NPU max"] == 12
    assert [records[name]["is_same"] for name in NAMES[:2]] == [True, False]


def test_diff_analyze_finds_a_checksum_that_differs(tmp_path):
    for side, checksum in (("good", "0000000a"), ("bad", "0000000b")):
        value = tensor(1, 2) | {"md5": "00000001"}
        write_dump(tmp_path / side, {NAMES[1]: call([value], value | {"md5": checksum})})

    tensortap(
        "compare",
        "-tp",
        tmp_path / "bad",
        "-gp",
        tmp_path / "good",
        "-o",
        tmp_path,
        "-da",
        status=0,
    )

    (node,) = json.loads(only(tmp_path, "diff_analyze_*.json").read_text())["rank_0"]
    assert node["data_info"]["output"] == {f"{NAMES[1]}.output.0": {"NPU MD5": "0000000b"}}


def test_overflow_check_names_the_call_that_made_a_nan(tmp_path):
    write_dump(
        tmp_path / "run", {"Torch.log.0.forward": call([tensor(-1, 2)], tensor(math.nan, 1))}
    )

    tensortap("overflow_check", "-i", tmp_path / "run/step0", "-o", tmp_path, status=0)

    (node,) = json.loads(only(tmp_path, "anomaly_analyze_*.json").read_text())["rank_0"]
    assert node["op_name"] == "Torch.log.0.forward"


@pytest.mark.parametrize(
    "flags",
    [
        ["--consistent_check"],
        ["--backend", "fsdp"],
        ["--config", "a.yaml"],
        ["-m", "atb"],
        ["-tensor_log"],
    ],
)
def test_an_option_that_we_lack_is_refused_by_name(runs, tmp_path, flags):
    assert f"does not have {flags[0]}" in tensortap("compare", *runs, *flags, status=2).stderr
    assert not (tmp_path / "out").exists()


def test_mistakes_and_commands_that_we_lack(runs):
    assert "both -tp and -gp" in tensortap("compare", *runs[:2], status=2).stderr
    assert '"-hl"' in tensortap("compare", *runs, "-hl", status=2).stderr
    assert "--rank and --step" in tensortap("compare", *runs, "--rank", "7", status=2).stderr
    assert "needs -i" in tensortap("overflow_check", status=2).stderr
    assert "command graph_visualize" in tensortap("graph_visualize", *runs, status=2).stderr
