"""`compare` matches the bfloat16 checksums of msprobe 8.1.2 and 26, which sum different bytes."""

import json
import os
import re
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import pytest

from devtool import peers
from support.cli import tensortap, verdict
from support.synthetic_dumps import call, tensor, write_dump


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    """Returns each tool's dump of the same values, and one of ours with two elements moved."""
    root = tmp_path_factory.mktemp("bfloat16")
    script = Path(__file__).with_name("dump_in_bfloat16.py")
    versions = {"old": peers.COMPATIBLE, "new": peers.NEWEST, "ours": None, "moved": None}
    for name, version in versions.items():
        path = os.pathsep.join(map(str, peers.import_path(version) if version else []))
        command = [sys.executable, script, "msprobe" if version else "tensortap", root / name, name]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=True)
    found = {name: next(root.glob(f"{name}/step0/*/dump.json")) for name in versions}
    # Format 1 differs in these records only by lacking the raw checksum.
    records = json.loads(re.sub(r'"raw_crc32":"\w+",', "", found["ours"].read_text()))["data"]
    return found | {"format 1": write_dump(root / "format1", records)}


def workbook_results(tmp_path, good, bad):
    request = tmp_path / "compare.json"
    request.write_text(json.dumps({"npu_path": str(bad), "bench_path": str(good)}))
    tensortap("-f", "pytorch", "compare", "-i", request, "-o", tmp_path / "out", "-c", status=0)
    (path,) = tmp_path.glob("out/*.xlsx")
    with zipfile.ZipFile(path) as workbook:
        sheet = workbook.read("xl/worksheets/sheet1.xml").decode()
    return sheet.count(">pass<"), sheet.count(">Different<")


@pytest.mark.parametrize(
    "names",
    [("old", "ours"), ("new", "ours"), ("ours", "new"), ("old", "format 1"), ("ours", "format 1")],
)
def test_the_same_values_are_identical_under_either_kind(dumps, tmp_path, names):
    runs = [dumps[name] for name in names]
    for flags in ([], ["--exact"]):
        report = verdict("compare", *runs, *flags)
        assert (report["first"], report["dumps"][0]["identical"]) == (None, 3)
        assert "checksums" not in str(report)
    assert workbook_results(tmp_path, *runs) == (7, 0)


@pytest.mark.parametrize("good", ["old", "new"])
def test_moved_elements_differ_under_either_kind(dumps, tmp_path, good):
    report = verdict("compare", dumps[good], dumps["moved"], "--exact")
    assert report["first"]["name"] == "Torch.exp.0.forward"
    assert workbook_results(tmp_path, dumps[good], dumps["moved"]) == (5, 2)


@pytest.mark.parametrize("bad", ["format 1", "old"])
def test_checksums_of_different_kinds_show_neither_identity_nor_difference(dumps, tmp_path, bad):
    runs = dumps["new"], dumps[bad]
    plain, exact = verdict("compare", *runs), verdict("compare", *runs, "--exact")
    assert [plain["dumps"][0][key] for key in ("identical", "unconfirmed")] == [0, 3]
    assert (plain["first"], exact["first"], exact["diverged"]) == (None, None, None)
    assert "checksums can't be compared" in str(plain["notes"])
    assert workbook_results(tmp_path, *runs) == (0, 0)


def described(md5, *elements):
    return tensor(*elements, dtype="torch.bfloat16") | {"md5": md5}


@pytest.mark.parametrize(
    ("good", "bad", "diverged"),
    [
        (described("00000001", 1, 2), described("00000001", 1, 2), True),
        (*(described(f"{zlib.crc32(bytes([128, 63]) * n):08x}", *[1] * n) for n in (1, 2)), True),
        (described("00000001", 1, 2), described("00000002", 1, 2), None),
    ],
    ids=["a checksum in common", "constants", "no evidence"],
)
def test_two_dumps_of_msprobes_differ_only_if_they_are_seen_to_be_of_one_kind(
    tmp_path, good, bad, diverged
):
    runs = [
        write_dump(
            tmp_path / str(number),
            {
                "Torch.sin.0.forward": call([], described(f"{number + 5:08x}", 3, 4)),
                "Torch.cos.0.forward": call([], evidence),
            },
        )
        for number, evidence in enumerate((good, bad))
    ]
    report = verdict("compare", *runs, "--exact")
    assert report["diverged"] is diverged
    assert not diverged or report["first"]["name"] == "Torch.sin.0.forward"


def test_an_xor_checksum_is_not_taken_for_a_crc(tmp_path):
    crc = tensor(1, 2) | {"md5": "00000001"}
    xor = {key: crc[key] for key in ("type", "dtype", "shape")} | {"md5": "00000002"}
    runs = [
        write_dump(tmp_path / each["md5"], {"Torch.sin.0.forward": call([], each)})
        for each in (crc, xor)
    ]
    assert verdict("compare", *runs, "--exact")["diverged"] is None
