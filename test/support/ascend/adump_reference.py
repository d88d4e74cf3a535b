"""Writes adump's files with NumPy alone, so that the product's decoder has an independent check."""

import json
import math
import struct
import subprocess
from pathlib import Path

import numpy as np

FLOAT, FLOAT16, INT8, INT32, INT4 = 1, 2, 3, 7, 28
FORMATS = {
    "NCHW": 0,
    "NHWC": 1,
    "ND": 2,
    "NC1HWC0": 3,
    "FRACTAL_Z": 4,
    "NC1HWC0_C04": 12,
    "FRACTAL_Z_C04": 13,
    "HWCN": 16,
    "C1HWNCoC0": 25,
    "FRACTAL_ZZ": 28,
    "FRACTAL_NZ": 29,
    "NDC1HWC0": 32,
    "FRACTAL_Z_3D": 33,
    "FRACTAL_ZN_LSTM": 38,
    "FRACTAL_NZ_C0_32": 51,
}
PADDING = 7  # No test's tensor holds this value, so padding that leaks shows.
STEM = "Add.add.1.2.1767268800000000"


def split(array, axis, tile):
    """Pads an axis to whole tiles, and splits it into the tile and the place in the tile."""
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, -array.shape[axis] % tile)
    array = np.pad(array, widths, constant_values=PADDING)
    return array.reshape(*array.shape[:axis], -1, tile, *array.shape[axis + 1 :])


def nc1hwc0(array, k):
    return split(array, 1, k).transpose(0, 1, 3, 4, 2)


def ndc1hwc0(array, k):
    return split(array, 1, k).transpose(0, 3, 1, 4, 5, 2)


def fractal_z_3d(array, k):
    tiled = split(split(array, 1, k), 0, 16).transpose(4, 2, 5, 6, 0, 1, 3)
    return tiled.reshape(-1, *tiled.shape[-3:])


def fractal_z(array, k):
    return fractal_z_3d(array[:, :, None], k)


def grouped_fractal_z(array, k, groups):
    """Several groups' filters go along the diagonal of one larger filter."""
    n, c, h, w = array.shape
    m = n // groups
    merged = min(groups, math.lcm(math.lcm(c, k) // c, math.lcm(m, 16) // m))
    large = np.full((-(-groups // merged), merged * m, merged * c, h, w), PADDING, array.dtype)
    for group, filters in enumerate(np.split(array, groups)):
        number, place = divmod(group, merged)
        large[number, place * m : (place + 1) * m, place * c : (place + 1) * c] = filters
    return np.concatenate([fractal_z(each, k) for each in large])


def fractal_z_c04(array, _):
    rows = split(array, 1, 4)[:, 0].transpose(0, 2, 3, 1).reshape(len(array), -1)
    return split(split(rows, 1, 16), 0, 16).transpose(2, 0, 1, 3)


def c1hwncoc0(array, k):
    tiled = split(array, 1, k).transpose(1, 3, 4, 0, 2)
    return np.where(np.eye(k, dtype=bool), tiled[..., None], array.dtype.type(PADDING))


def fractal_zz(array, k):
    array = np.atleast_2d(array)
    return split(split(array, array.ndim - 1, k), array.ndim - 2, 16).swapaxes(-3, -2)


def fractal_nz(array, k):
    return fractal_zz(array, k).swapaxes(-4, -3)


TILERS = {
    "NC1HWC0": nc1hwc0,
    "NC1HWC0_C04": lambda array, _: nc1hwc0(array, 4),
    "NDC1HWC0": ndc1hwc0,
    "FRACTAL_Z": fractal_z,
    "FRACTAL_Z_3D": fractal_z_3d,
    "FRACTAL_Z_C04": fractal_z_c04,
    "C1HWNCoC0": c1hwncoc0,
    "FRACTAL_NZ": fractal_nz,
    "FRACTAL_NZ_C0_32": lambda array, _: fractal_nz(array, 32),
    "FRACTAL_ZZ": fractal_zz,
}


def pack(codes, bits):
    """Packs several codes into each byte, with the first code in the low bits."""
    low_bits = np.unpackbits(codes.astype(np.uint8).reshape(-1, 1), axis=1, bitorder="little")
    return np.packbits(low_bits[:, :bits], bitorder="little").tobytes()


def tensor(stored, dtype=FLOAT, layout="ND", original=None, **fields):
    """Returns a tensor's header entry with its payload. `fields` replace any of its keys."""
    return {
        "dtype": dtype,
        "format": FORMATS.get(layout, layout),
        "shape": stored.shape,
        "original": original,
        "payload": pack(stored, 4) if dtype == INT4 else stored.tobytes(),
        "address": 0x1000,
        **fields,
    }


def tiled(array, dtype, layout, k=16, groups=1, **fields):
    stored = grouped_fractal_z(array, k, groups) if groups > 1 else TILERS[layout](array, k)
    return tensor(stored, dtype, layout, **{"original": array.shape, "groups": groups, **fields})


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def message(*fields):
    """Encodes (number, value) pairs as a Protobuf message."""
    return b"".join(
        varint(8 * number + 2) + varint(len(value)) + value
        if isinstance(value, bytes)
        else varint(8 * number) + varint(value)
        for number, value in fields
        if value is not None
    )


def _entry(item, is_output):
    def shape(sizes):
        return None if sizes is None else message(*((1, size) for size in sizes))

    hint = message((4, FORMATS[item["hint"]])) if "hint" in item else None
    size = item.get("size", len(item["payload"]))
    later = [size, shape(item["original"]), item.get("groups"), item["address"]]
    first = [item["dtype"], item["format"], shape(item["shape"]), hint]
    return message(*enumerate(first, 1), *enumerate(later, 6 if is_output else 5))


def dump(inputs=(), outputs=(), buffers=(), workspaces=(), extra=()):
    header = message(
        (1, b"2.0"),
        *((3, _entry(item, True)) for item in outputs),
        *((4, _entry(item, False)) for item in inputs),
        *((5, message((3, len(block)))) for block in buffers),
        *((8, message((3, len(block)))) for block in workspaces),
        *extra,
    )
    payloads = [item["payload"] for item in (*inputs, *outputs)]
    return b"".join([struct.pack("<Q", len(header)), header, *payloads, *buffers, *workspaces])


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def adump(*arguments, status=0, **options):
    command = ["tensortap", "adump", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == status, result.stderr
    return result


def show(*arguments, **options):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(adump("show", "--json", *arguments, **options).stdout, parse_constant=refuse)


def decode(folder, tensors):
    """Writes the tensors as one file's outputs, and returns each one's report and .npy file."""
    path = write(folder / STEM, dump(outputs=tensors))
    adump("convert", path, "--out", folder / "out")
    files = {int(file.name.split(".")[6]): file for file in Path(folder, "out").iterdir()}
    (report,) = show(path, "--checksums")
    return [(entry, files.get(slot)) for slot, entry in enumerate(report["tensors"])]
