"""A report follows the umask, and lets nobody in who can't read the dumps that it shows."""

import json
import os
import struct
import subprocess
from pathlib import Path

import pytest

from support.synthetic_dumps import call, chain, tensor, write_dump
from tensortap._tools import permissions

pytestmark = pytest.mark.quick


NAMES = [f"Torch.tanh.{n}.forward" for n in range(3)]
# An access list of version 2 has entries for the owner, user 12345, the group, the mask and others.
ENTRIES = [(1, 7, -1), (2, 7, 12345), (4, 7, -1), (16, 7, -1), (32, 5, -1)]
ACCESS_LIST = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in ENTRIES)


@pytest.fixture
def dumps(tmp_path):
    """Returns two dumps that anyone may read."""
    broken = chain(NAMES) | {"Torch.log.0.forward": call([tensor(1, 2)], tensor(1, float("nan")))}
    with permissions.using_umask(0o022):
        (tmp_path / "out").mkdir()
        return write_dump(tmp_path / "good", chain(NAMES), stack={}), write_dump(
            tmp_path / "bad", broken
        )


def modes_of_reports(good, bad, umask):
    """Returns the modes of the page, workbook, advice, NaN report and a Python tool's file."""
    out = good.parents[3] / "out"
    request = out.with_name("compare.json")
    request.write_text(json.dumps({"npu_path": str(bad), "bench_path": str(good)}))
    for words in (
        ["compare", good, bad, "--html", out / "report.html"],
        ["-f", "pytorch", "compare", "-i", request, "-o", out],
        ["-f", "pytorch", "nan_analyze", "-i", bad, "-o", out],
    ):
        subprocess.run(["tensortap", *words], capture_output=True, umask=umask, check=False)
    with permissions.using_umask(umask), permissions.narrowed([good, bad], out):
        permissions.restricted(out / "table.csv").write_text("")
    modes = [path.stat().st_mode & 0o777 for path in out.iterdir()]
    assert len(modes) == 5
    return set(modes)


@pytest.mark.parametrize(
    ("changed", "mode", "umask", "expected"),
    [
        ("step0/rank0/dump.json", 0o644, 0o022, 0o644),
        ("step0/rank0/dump.json", 0o644, 0o000, 0o644),
        ("step0/rank0/dump.json", 0o644, 0o077, 0o600),
        ("step0/rank0/dump.json", 0o640, 0o022, 0o640),
        ("step0/rank0/dump.json", 0o600, 0o002, 0o600),
        ("step0", 0o750, 0o022, 0o640),
        (".", 0o700, 0o022, 0o600),
    ],
)
def test_the_least_readable_source_and_the_umask_decide(
    dumps, tmp_path, changed, mode, umask, expected
):
    (tmp_path / "bad" / changed).chmod(mode)
    assert modes_of_reports(*dumps, umask) == {expected}


def test_private_stacks_make_a_private_page(dumps):
    good, bad = dumps
    good.with_name("stack.json").chmod(0o600)
    assert 0o600 in modes_of_reports(good, bad, 0o022)
    assert (good.parents[3] / "out/report.html").stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give a file to another group")
def test_a_report_of_another_group_than_the_dumps_is_closed_to_its_group(dumps):
    dumps[1].chmod(0o640)
    os.chown(dumps[1], -1, 12345)
    assert modes_of_reports(*dumps, 0o022) == {0o600}


def test_an_earlier_file_that_a_link_leads_to_is_narrowed(dumps, tmp_path):
    dumps[1].chmod(0o600)
    for name in ("report.html", "table.csv"):
        (tmp_path / name).touch()
        (tmp_path / name).chmod(0o666)
        (tmp_path / "out" / name).symlink_to(tmp_path / name)
    assert modes_of_reports(*dumps, 0o022) == {0o600}


@pytest.mark.parametrize("kind", ["default", "access"])
def test_an_access_list_opens_no_report(dumps, tmp_path, kind):
    """A folder's default list takes the place of the umask, and a dump's own hides its group."""
    holder: Path = tmp_path / "out" if kind == "default" else dumps[1]
    try:
        os.setxattr(holder, f"system.posix_acl_{kind}", ACCESS_LIST)
    except OSError:
        pytest.skip("this file system has no access lists")
    dumps[1].chmod(0o600 if kind == "default" else 0o640)
    assert modes_of_reports(*dumps, 0o022) == {0o600}
