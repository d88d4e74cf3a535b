"""`tensortap adump` on trees, on names of every kind and on bad files."""

import contextlib
import csv
import json
import os
import pty
import re
import resource
import signal
import struct
import subprocess

import numpy as np
import pytest

from support.ascend.adump_reference import (
    FLOAT,
    STEM,
    adump,
    dump,
    message,
    show,
    tensor,
    tiled,
    write,
)

pytestmark = pytest.mark.quick


ARRAY = np.arange(6, dtype=np.float32).reshape(2, 3)
GOOD = dump([tensor(ARRAY)], [tiled(-ARRAY, FLOAT, "FRACTAL_NZ")])
GOOD_FILES = [f"{STEM}.input.0.ND.FLOAT.npy", f"{STEM}.output.0.ND.FLOAT.npy"]
STATISTICS = (
    b"Input/Output,Index,Data Size,Data Type,Format,Shape,Max Value,Count\n"
    b"Input,0,24,DT_FLOAT,ND,2x3,5,6\n\0Output,0,4,DT_FLOAT,ND,-,inf,1\n"
)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_converted_files_are_as_private_as_their_sources(tmp_path):
    for folder, mode in (("open", 0o644), ("private", 0o600)):
        write(tmp_path / "dump" / folder / STEM, GOOD)
        (tmp_path / "dump" / folder / STEM).chmod(mode)

    subprocess.run(
        ["tensortap", "adump", "convert", "dump", "--out", "out"],
        cwd=tmp_path,
        umask=0o022,
        check=True,
    )

    for folder, mode in (("open", 0o640), ("private", 0o600)):
        assert {path.stat().st_mode & 0o777 for path in (tmp_path / "out" / folder).iterdir()} == {
            mode
        }


def test_a_tree_is_converted_into_the_same_folders(tmp_path):
    device = tmp_path / "dump/20260101120000/3"
    extra = [(6, b"Default/\xff\x1b[2J"), (7, message((1, b"key"), (2, b"value"))), (99, 1)]
    write(device / "net/1/0" / STEM, GOOD)
    write(device / STEM, dump([tensor(ARRAY)], buffers=[b"abc"], workspaces=[b"de"], extra=extra))
    write(device / f"{STEM}.csv", STATISTICS)
    write(tmp_path / "dump/acl.json", b"{}")
    (device / "loop").symlink_to(tmp_path)
    out = tmp_path / "dump/out"

    for _ in range(2):
        result = adump("convert", "dump", device / STEM, "--out", "dump/out", cwd=tmp_path)

    own = ["buffer.0.bin", "csv", "input.0.ND.FLOAT.npy", "workspace.0.bin"]
    expected = [f"{STEM}.{end}" for end in own] + [f"net/1/0/{name}" for name in GOOD_FILES]
    assert files_in(out) == [f"20260101120000/3/{name}" for name in expected]
    assert (out / f"20260101120000/3/{STEM}.workspace.0.bin").read_bytes() == b"de"
    assert result.stdout == f"Converted 3 dumps into 6 files in {out}\n"
    assert "Passed over 2 files" in result.stderr

    eager, statistics, graph = show(device)
    assert eager["op_name"] == "Default/\ufffd\x1b[2J"
    assert eager["attributes"] == [{"name": "key", "value": "value"}]
    assert [row["max"] for row in statistics["tensors"]] == [5, "Infinity"]
    assert [graph[key] for key in ("device", "model_name", "iteration")] == [3, "net", 0]
    text = adump("show", device).stdout
    assert "\x1b" not in text
    assert re.search(
        r"output 0 +FLOAT +2x3 +FRACTAL_NZ 1x1x16x16 +1024 +-0 +-5 +-2.5 +7.4162 ", text
    )
    assert "max" not in show(device / STEM, "--no-statistics")[0]["tensors"][0]


def test_linked_folders_are_read_once_and_kernels_come_as_they_ran(tmp_path):
    names = ["Mul.m.1.2.1798236850002031", "Add.a.2.2.1798236850002032"]
    for name in names:
        write(tmp_path / "elsewhere" / name, GOOD)
    (tmp_path / "top").mkdir()
    for link in ("rank0", "same"):
        (tmp_path / "top" / link).symlink_to("../elsewhere")

    lines = adump("show", "top", cwd=tmp_path).stdout.splitlines()

    assert [line for line in lines if "top/" in line] == [f"top/rank0/{name}" for name in names]


def with_length(length):
    return struct.pack("<Q", length) + GOOD[8:]


BAD = {
    "empty": (b"", "only 0 bytes"),
    "cut_in_header": (GOOD[:20], "only 12 follow"),
    "cut_in_payload": (GOOD[:-1], "lists 1048 bytes of tensors, but only 1047"),
    "too_long": (GOOD + b"x", "but 1049 follow"),
    "huge_length": (with_length(2**64 - 1), "18446744073709551615 bytes"),
    "short_length": (with_length(10), "can't be parsed"),
    "zeros": (bytes(100), "can't be parsed"),
    "huge_header": (struct.pack("<Q", 2**22 + 1) + bytes(2**22 + 1), "the limit is 4194304"),
    "huge_size": (dump([tensor(ARRAY, size=2**63)] * 2), "input 0 is said to have"),
    "large_shape": (
        dump([], [tensor(ARRAY, shape=[3, 3])]),
        "output 0 has 24 bytes, but its shape 3x3 of FLOAT takes 36",
    ),
    "small_shape": (dump([tensor(ARRAY, shape=[2, 2])]), "takes 16"),
    "wrapping_shape": (dump([tensor(ARRAY, shape=[2**62 + 3, 2])]), "more than any tensor"),
    "many_axes": (dump([tensor(ARRAY, shape=[1] * 64 + [6])]), "65 axes"),
    "many_tensors": (dump(extra=[(4, b"")] * 65537), "65537 tensors"),
}


def test_each_bad_file_gets_an_error_and_the_others_are_kept(tmp_path):
    for name, (data, _) in BAD.items():
        write(tmp_path / f"dump/Add.{name}.1.2.3", data)
    write(tmp_path / "dump/Add.table.1.2.3.csv", b"Input,0\n")
    write(tmp_path / "dump/Opdebug.Node_OpDebug.1.2.3", GOOD)
    write(tmp_path / "dump" / STEM, GOOD)
    os.mkfifo(tmp_path / "dump/Add.pipe.1.2.3")
    expected = {f"dump/Add.{name}.1.2.3": why for name, (_, why) in BAD.items()}
    expected["dump/Add.table.1.2.3.csv"] = "before any header"
    expected["dump/Opdebug.Node_OpDebug.1.2.3"] = "overflow record has 1024 bytes"

    result = adump("convert", "dump", "missing", "--out", "out", status=1, cwd=tmp_path)
    reports = show("dump", status=1, cwd=tmp_path)

    for path, why in {**expected, "missing": "No such file", "dump/Add.pipe.1.2.3": ""}.items():
        assert re.search(f"^tensortap: {path}: .*{why}", result.stderr, re.MULTILINE)
    assert [name for name in files_in(tmp_path / "out") if "Opdebug" not in name] == GOOD_FILES
    np.testing.assert_array_equal(np.load(tmp_path / "out" / GOOD_FILES[1]), -ARRAY)
    assert {report["path"] for report in reports if "error" in report} == set(expected)
    assert [report["path"] for report in reports if "tensors" in report] == [f"dump/{STEM}"]


def test_a_tensor_at_address_0_has_no_payload_only_if_the_length_says_so(tmp_path):
    absent = tensor(ARRAY, address=0, payload=b"", size=24)
    write(tmp_path / "Add.absent.1.2.3", dump([absent, tensor(ARRAY + 1)]))
    write(tmp_path / "Add.older.1.2.3", dump([tensor(ARRAY, address=None)] * 2))

    absent, older = show(tmp_path)

    assert [entry.get("max") for entry in absent["tensors"]] == [None, 6]
    assert "address 0" in absent["tensors"][0]["note"]
    assert [entry["max"] for entry in older["tensors"]] == [5, 5]


def test_long_names_go_through_mapping_csv_both_ways(tmp_path):
    fits = "Add." + "a" * (255 - len("Add..1.2.3.input.0.ND.FLOAT.npy")) + ".1.2.3"
    long = "=Add.a," + "b" * 300 + ".1.2.3"
    write(tmp_path / "dump" / fits, dump([tensor(ARRAY)]))
    write(tmp_path / "dump/123", dump([tensor(ARRAY + 1)]))
    write(tmp_path / "dump/mapping.csv", f'123,"{long}"\r\n'.encode())

    for _ in range(2):
        adump("convert", tmp_path / "dump", "--out", tmp_path / "out")

    with open(tmp_path / "out/mapping.csv") as file:
        ((digits, original),) = csv.reader(file)
    assert re.fullmatch(r"\d{32}\.npy", digits)
    assert original == f"'{long}.input.0.ND.FLOAT.npy"
    assert files_in(tmp_path / "out") == [digits, f"{fits}.input.0.ND.FLOAT.npy", "mapping.csv"]
    np.testing.assert_array_equal(np.load(tmp_path / "out" / digits), ARRAY + 1)


def test_a_name_cannot_lead_out_of_the_folder(tmp_path):
    write(tmp_path / "20260101120000/0/123", GOOD)
    write(tmp_path / "20260101120000/0/mapping.csv", b"123,Add.../../../x.0.1.2.3\n")
    write(tmp_path / "20260101120000/0" / STEM, GOOD)

    result = adump("convert", tmp_path / "20260101120000/0", "--out", tmp_path / "a/b", status=1)

    assert 'name holds "../"' in result.stderr
    assert files_in(tmp_path / "a") == [f"b/{name}" for name in GOOD_FILES]


def test_a_renamed_file_is_read_if_it_is_named(tmp_path):
    path = write(tmp_path / "dump/saved, at last", GOOD)

    assert "Found no kernel dump among 1 file" in adump("show", path.parent, status=1).stderr
    adump("convert", path, "--out", tmp_path / "out")
    assert files_in(tmp_path / "out")[0] == "saved, at last.input.0.ND.FLOAT.npy"


def test_one_dump_never_replaces_anothers_files(tmp_path):
    first = write(tmp_path / "a" / STEM, GOOD)
    second = write(tmp_path / "b" / STEM, dump([tensor(ARRAY + 1)]))

    result = adump("convert", first, second, "--out", tmp_path / "out", status=1)

    assert f"{second}: its files would replace those of {first}" in result.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "out" / GOOD_FILES[0]), ARRAY)


def test_a_failed_write_leaves_no_part_of_a_file(tmp_path):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    path = write(tmp_path / STEM, dump([tensor(ARRAY)], [tensor(np.zeros(1000, np.float32))]))

    result = adump("convert", path, "--out", tmp_path / "out", status=1, preexec_fn=limit_files)

    assert "cannot write" in result.stderr
    assert files_in(tmp_path / "out") == GOOD_FILES[:1]


def test_mistakes_on_the_command_line(tmp_path):
    path = write(tmp_path / STEM, GOOD)

    assert "--out DIR" in adump("convert", path, status=2).stderr
    assert "PATH is required" in adump("show", status=2).stderr
    assert "cannot open" in adump("convert", path, "--out", path, status=1).stderr


def test_overflow_records_become_json(tmp_path):
    old = np.arange(256, dtype="<u8").view(np.uint8)
    new = struct.pack("<6I14Q", 0x5A5A5A5A, 1, 1, 1, 0, 112, *range(10, 24))
    records = [tensor(old, 4), tensor(np.frombuffer(new, np.uint8), 4)]
    path = write(tmp_path / "Opdebug.Node_OpDebug.1.2.3", dump([], records))

    adump("convert", path, "--out", tmp_path)

    found = [json.loads(path.with_name(f"{path.name}.output.{n}.json").read_text()) for n in (0, 1)]
    assert found == show(path)[0]["overflows"]
    assert [block["status"] for block in found[0].values()] == [64, 96, 130]
    assert found[0]["AI Core"]["pc_start"] == "0x24"
    assert found[1]["acc_list"]["acc_type"] == "AIV"
    assert found[1]["acc_list"]["data"]["status"] == [20, 21, 22, 23]


def test_a_large_tree_shows_progress(tmp_path):
    for number in range(1000):
        write(tmp_path / f"Add.a.{number}.2.3", GOOD)
    screen, terminal = pty.openpty()

    logged = adump("show", tmp_path).stderr.splitlines()
    command = ["tensortap", "adump", "show", tmp_path]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True)

    os.close(terminal)
    assert len(logged) == 10
    assert logged[-1].startswith("tensortap: 100%, 1000 of 1000 files")
    with contextlib.closing(open(screen, "rb", buffering=0)) as reader:
        drawn = reader.read(4096)
    assert b"\rtensortap: 0%, 0 of 1000 files" in drawn
    assert drawn.endswith(b"\r\x1b[K")
    assert adump("show", tmp_path / "Add.a.0.2.3").stderr == ""
