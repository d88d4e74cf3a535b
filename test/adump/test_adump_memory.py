"""`tensortap adump` streams a large kernel's file instead of loading it."""

import contextlib
import json
import re
import struct
import subprocess

import numpy as np
import pytest

from support.ascend.adump_reference import FLOAT, STEM, dump, tensor


def peak_megabytes(*arguments):
    """Runs the command and polls its peak memory, since rusage would start at the parent's peak."""
    with subprocess.Popen(["tensortap", "adump", *arguments], stdout=subprocess.PIPE) as process:
        peak = 0
        while process.poll() is None:
            with contextlib.suppress(OSError, TypeError), open(f"/proc/{process.pid}/status") as f:
                peak = int(re.search(r"VmHWM:\s*(\d+)", f.read())[1])
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.01)
        assert process.returncode == 0
        return peak / 1024, process.stdout.read()


def sparse_matrix(path, rows, columns):
    """Writes a matrix of zeros whose last element is 2, as a sparse file."""
    stored = [-(-columns // 16), rows // 16, 16, 16]
    size = 4 * int(np.prod(stored))
    entry = tensor(
        np.float32(0), FLOAT, "FRACTAL_NZ", [rows, columns], shape=stored, payload=b"", size=size
    )
    with open(path, "wb") as file:
        start = file.write(dump([entry]))
        file.truncate(start + size)
        file.seek(start + size - 4 * (-columns % 16 + 1))
        file.write(struct.pack("<f", 2))
    return path


@pytest.mark.parametrize("command", [pytest.param("show", marks=pytest.mark.release), "convert"])
def test_memory_stays_small_for_a_large_kernel(tmp_path, command):
    # The files have 2.2 GB and 270 MB.
    rows, columns = (16384, 33001) if command == "show" else (8192, 8191)
    path = sparse_matrix(tmp_path / STEM, rows, columns)

    peak, output = peak_megabytes(
        command, path, "--json" if command == "show" else f"--out={tmp_path}"
    )

    assert 0 < peak < 100
    if command == "show":
        (entry,) = json.loads(output)[0]["tensors"]
        assert (entry["max"], entry["zeros"]) == (2, rows * columns - 1)
    else:
        converted = tmp_path / f"{STEM}.input.0.ND.FLOAT.npy"
        assert np.load(converted, mmap_mode="r")[-1, -1] == 2
        converted.unlink()
    path.unlink()
