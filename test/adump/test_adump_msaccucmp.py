"""Huawei's own reader gets what we get from the simulated runtime's files."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from devtool import peers
from support.ascend.adump_reference import adump
from support.ascend.host import write_kernel_file, write_kernel_files
from support.ascend.ops import Op, Tensor, cast
from support.parts import part

pytestmark = [pytest.mark.release, pytest.mark.xdist_group("msaccucmp")]


PARSER = "libascend_dump_parser.so"
# The parser is loaded first, or it would bind to the Protobuf that msaccucmp's torch brings.
RUN = """
import ctypes, runpy, sys
ctypes.CDLL(sys.argv[1])
del sys.argv[:2]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture(scope="module")
def msaccucmp(tmp_path_factory):
    toolkit = tmp_path_factory.mktemp("toolkit")
    parser = toolkit / "tools/adump/lib64" / PARSER
    parser.parent.mkdir(parents=True)
    shutil.copyfile(part(PARSER), parser)
    import_path = peers.import_path(peers.NEWEST)
    folder = import_path[0] / "msprobe/msaccucmp"
    program = [sys.executable, "-c", RUN, parser, folder / "msaccucmp.py"]
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, [folder, *import_path])),
        "ASCEND_TOOLKIT_HOME": str(toolkit),
    }

    def convert(path, out, *options):
        command = [*program, "convert", "-d", path, "-out", out, *options]
        subprocess.run(command, env=env, check=True, timeout=120)

    return convert


def values(shape, dtype):
    return np.random.default_rng(len(shape)).uniform(-100, 100, shape).astype(dtype)


def compare(msaccucmp, folder, inputs, outputs, *options):
    """Returns our arrays, once they have proved equal to msaccucmp's."""
    op = Op("Conv2D", "net/conv", inputs, outputs, buffers=[b"buffer"], unknown_fields=True)
    path = write_kernel_file(folder / "dump", op)
    adump("convert", path, "--out", folder / "ours")
    msaccucmp(path, folder / "theirs", *options)
    arrays = []
    for role, tensors in (("input", inputs), ("output", outputs)):
        for slot in range(len(tensors)):
            (ours,) = folder.glob(f"ours/*.{role}.{slot}.*npy")
            (theirs,) = folder.glob(f"theirs/*.{role}.{slot}.*npy")
            arrays.append(np.load(ours))
            np.testing.assert_array_equal(arrays[-1], np.load(theirs), err_msg=ours.name)
    return arrays


# msaccucmp refuses a FRACTAL_NZ matrix with 16 or more columns of padding, at any tile width,
# and it merges batch axes.
@pytest.mark.parametrize(
    ("target", "shapes"),
    [
        ("NCHW", [("NC1HWC0", (2, 37, 3, 5)), ("FRACTAL_Z", (19, 37, 3, 2))]),
        ("ND", [("FRACTAL_NZ", (18, 53)), ("FRACTAL_NZ", (3, 18, 53))]),
        ("NCDHW", [("NDC1HWC0", (2, 37, 2, 3, 5))]),
    ],
)
def test_each_layout_that_it_converts(msaccucmp, tmp_path, target, shapes):
    tensors = [
        Tensor(values(shape, dtype), layout)
        for layout, shape in shapes
        for dtype in (np.float16, np.float32, np.int8)
    ]

    arrays = compare(msaccucmp, tmp_path, tensors[1:], tensors[:1], "-f", target)

    for array, tensor in zip(arrays, tensors[1:] + tensors[:1], strict=True):
        np.testing.assert_array_equal(array, tensor.array, strict=True)


def test_each_type_that_it_reads(msaccucmp, tmp_path):
    names = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?", "c8", "c16"]
    tensors = [Tensor(np.abs(values((2, 5), "f4")).astype(name)) for name in names]
    codes = np.arange(256, dtype=np.uint8)
    magnitudes = codes & 0x7F
    # msaccucmp takes the NaNs of FLOAT8_E4M3FN for numbers, and -Inf for Inf in the other types.
    # In HIFLOAT8 it also counts the last bits of the prefixes 001 and 0001 into the mantissa.
    narrow = {
        "FLOAT8_E4M3FN": codes[magnitudes != 0x7F],
        "FLOAT8_E5M2": codes[codes != 0xFC],
        "HIFLOAT8": codes[(magnitudes >= 0x20) & (codes != 0xEF)],
    }

    compare(msaccucmp, tmp_path, tensors, [Tensor(c, dtype=name) for name, c in narrow.items()])


def test_both_layouts_of_overflow_records(msaccucmp, tmp_path):
    layouts = [{"overflow_layout": "old"}] + [
        {"overflow_layout": "new", "overflow_unit": unit, "overflow_version": version}
        for unit, version in [(0, 0), (1, 1), (2, 1), (3, 0)]
    ]
    config = {"dump_debug": "on", "dump_op_switch": None}
    records = tmp_path / "records"
    records.mkdir()
    for number, settings in enumerate(layouts):
        write_kernel_files(
            tmp_path / str(number), [cast(np.float32([1e9]), np.float16)], config, **settings
        )
        (path,) = (tmp_path / str(number)).rglob("Opdebug.*")
        path.rename(records / f"Opdebug.Node_OpDebug.{number}.0.1")

    adump("convert", records, "--out", tmp_path / "ours")
    msaccucmp(records, tmp_path / "theirs")

    def reports(folder):
        return {path.name: json.loads(path.read_text()) for path in folder.glob("*.json")}

    assert len(reports(tmp_path / "ours")) == len(layouts)
    assert reports(tmp_path / "ours") == reports(tmp_path / "theirs")
