"""Each layout and type comes out as the values that NumPy put in."""

import hashlib
import math
import struct
import zlib

import numpy as np
import pytest

from support.ascend.adump_reference import (
    FLOAT,
    FLOAT16,
    INT4,
    INT8,
    INT32,
    TILERS,
    decode,
    nc1hwc0,
    pack,
    tensor,
    tiled,
)

pytestmark = pytest.mark.quick


TYPES = [
    (FLOAT16, np.float16, 16),
    (FLOAT, np.float32, 16),
    (FLOAT, np.float32, 8),
    (INT8, np.int8, 32),
    (INT4, np.int8, 64),
    (INT32, np.int32, 16),
]


def values(random, shape, dtype):
    """Draws negative values, so that padding or a zero among them would show in the statistics."""
    if np.issubdtype(dtype, np.integer):
        return random.integers(-8, 0, shape).astype(dtype)
    return random.uniform(-4, -1, shape).astype(dtype)


def random_shape(random, layout, groups):
    def draw(*limits):
        return [int(random.integers(1, limit + 1)) for limit in limits]

    if groups > 1:
        return [groups * draw(20)[0], *draw(20, 3, 3)]
    if "NZ" in layout or "ZZ" in layout:
        return draw(3, 3, 50, 140)[random.integers(4) :]
    if layout in ("NDC1HWC0", "FRACTAL_Z_3D"):
        return draw(20, 70, 3, 3, 4)
    return draw(4 if layout == "C1HWNCoC0" else 35, 4 if "C04" in layout else 70, 5, 6)


def check(array, report, file):
    found = np.load(file)
    assert found.dtype == array.dtype
    np.testing.assert_array_equal(found, array, strict=True)
    assert "note" not in report
    assert report["shape"] == list(array.shape)
    wide = array.astype(np.float64)
    assert (report["max"], report["min"], report["zeros"]) == (wide.max(), wide.min(), 0)
    assert report["mean"] == pytest.approx(wide.mean(), rel=1e-6)
    assert report["norm"] == pytest.approx(np.sqrt(np.square(wide).sum()), rel=1e-6)
    assert report["crc32"] == f"{zlib.crc32(array.tobytes()):08x}"
    assert report["md5"] == hashlib.md5(array.tobytes()).hexdigest()


def check_all(folder, arrays, tensors):
    """The sketch must be that of the same values stored plainly."""
    plain = [tensor(array, item["dtype"]) for array, item in zip(arrays, tensors, strict=True)]
    results = decode(folder, tensors + plain)
    for array, (report, file), (same, _) in zip(
        arrays, results, results[len(arrays) :], strict=False
    ):
        check(array, report, file)
        assert report["sketch"] == pytest.approx(same["sketch"], abs=1e-5 * report["norm"])


@pytest.mark.parametrize("layout", [*TILERS, "grouped"])
def test_each_layout_gives_its_logical_values_at_random_sizes(tmp_path, layout):
    random = np.random.default_rng(zlib.crc32(layout.encode()))
    arrays, tensors = [], []
    for dtype, numpy_type, k in TYPES * 6:
        groups = int(random.integers(2, 40)) if layout == "grouped" else 1
        arrays.append(values(random, random_shape(random, layout, groups), numpy_type))
        tensors.append(tiled(arrays[-1], dtype, "FRACTAL_Z" if groups > 1 else layout, k, groups))

    check_all(tmp_path, arrays, tensors)


@pytest.mark.parametrize(
    ("layout", "shape", "groups"),
    [
        ("FRACTAL_NZ", (1100, 1301), 1),
        ("FRACTAL_NZ", (3, 70, 6001), 1),
        ("FRACTAL_ZZ", (1100, 1301), 1),
        ("NC1HWC0", (2, 19, 250, 251), 1),
        ("NC1HWC0_C04", (1, 2, 1030, 1031), 1),
        ("NDC1HWC0", (1, 17, 5, 120, 121), 1),
        ("FRACTAL_Z", (500, 301, 3, 3), 1),
        ("FRACTAL_Z", (7 * 200, 100, 3, 3), 7),
        ("FRACTAL_Z_C04", (1001, 3, 19, 21), 1),
    ],
)
def test_a_tensor_larger_than_a_block_is_put_together(tmp_path, layout, shape, groups):
    array = values(np.random.default_rng(1), shape, np.float32)

    check_all(tmp_path, [array], [tiled(array, FLOAT, layout, groups=groups)])


def test_a_large_int4_tensor_is_cut_between_nibbles(tmp_path):
    array = values(np.random.default_rng(2), (3, 1_500_001), np.int8)
    matrix = array[:, :1_400_000].reshape(2100, 2000)[:, :1999]

    check_all(
        tmp_path, [array, matrix], [tensor(array, INT4), tiled(matrix, INT4, "FRACTAL_NZ", 64)]
    )


def test_an_outputs_original_format_gives_the_order_of_its_axes(tmp_path):
    array = values(np.random.default_rng(3), (18, 3, 3, 5), np.float32)
    nhwc, hwcn = array.transpose(0, 2, 3, 1), array.transpose(2, 3, 1, 0)
    cases = [
        (nhwc, "NHWC", tiled(array, FLOAT, "NC1HWC0")),
        (hwcn, "HWCN", tiled(array, FLOAT, "FRACTAL_Z")),
        (hwcn, "HWCN", tiled(array, FLOAT, "FRACTAL_Z", groups=6)),
        (hwcn, "HWCN", tiled(array, FLOAT, "FRACTAL_Z_C04")),
    ]

    results = decode(tmp_path, [t | {"original": a.shape, "hint": hint} for a, hint, t in cases])

    for (expected, hint, _), (report, file) in zip(cases, results, strict=True):
        check(expected, report, file)
        assert file.name.endswith(f".{hint}.FLOAT.npy")


def test_other_shapes_and_formats(tmp_path):
    bias = -np.arange(1, 21, dtype=np.float32)
    image = bias.reshape(1, 2, 2, 5)
    cases = [
        (bias, "ND", tensor(nc1hwc0(bias.reshape(1, 20, 1, 1), 16), FLOAT, "NC1HWC0", [20])),
        (bias, "ND", tensor(bias, FLOAT, "FRACTAL_NZ", [20])),
        (image, "NCHW", tensor(bias, original=image.shape)),
        (image, "NHWC", tensor(image, FLOAT, "NHWC", image.shape)),
        (image, "ND", tensor(image, original=[-1, 2, 2, 5])),
        (image, "NCHW", tensor(image, original=image.shape, shape=[-1, 2, 2, 5])),
        (image, "ND", tensor(image, payload=image.tobytes() + bytes(48))),  # Its size is padded.
        (bias[0], "ND", tensor(bias[0])),
    ]

    results = decode(tmp_path, [item for _, _, item in cases])

    for (expected, name, _), (report, file) in zip(cases, results, strict=True):
        check(np.asarray(expected), report, file)
        assert file.name.endswith(f".{name}.FLOAT.npy")


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"original": None}, "no original shape"),
        ({"original": [-1, 3, 4, 5]}, "unknown dimension"),
        ({"original": [2, 4, 5, 3]}, "tiling the original shape 2x4x5x3 doesn't give"),
        ({"original": [2**40] * 4}, "doesn't give"),
        ({"format": 38}, "not known"),
        ({"format": 999}, "not known"),
    ],
)
def test_an_unexplained_layout_stays_as_stored_and_has_no_statistics(tmp_path, fields, why):
    array = values(np.random.default_rng(4), (2, 3, 4, 5), np.float32)

    ((report, file),) = decode(tmp_path, [tiled(array, FLOAT, "NC1HWC0") | fields])

    np.testing.assert_array_equal(np.load(file), nc1hwc0(array, 16), strict=True)
    assert file.name.endswith(f".{report['stored_format']}.FLOAT.npy")
    assert "kept as stored, with any padding" in report["note"]
    assert why in report["note"]
    assert "max" not in report


def test_an_unexplained_layout_with_no_room_for_padding_has_statistics(tmp_path):
    array = np.arange(6, dtype=np.float32)

    ((report, _),) = decode(tmp_path, [tensor(array, FLOAT, "FRACTAL_ZN_LSTM", [2, 3])])

    assert (report["shape"], report["max"]) == ([6], 5)
    assert "kept as stored" in report["note"]


def test_empty_tensors_and_unknown_shapes(tmp_path):
    empty = np.zeros((0, 1, 4, 5, 16), np.float32)
    row = np.arange(6, dtype=np.float32)

    results = decode(
        tmp_path,
        [
            tensor(empty, FLOAT, "NC1HWC0", [0, 3, 4, 5]),
            tensor(row, payload=b""),
            tensor(row, shape=[-1, 3]),
        ],
    )

    assert [(report["shape"], "max" in report) for report, _ in results] == [
        ([0, 3, 4, 5], False),
        ([6], False),
        ([6], False),
    ]
    assert [file for _, file in results[:2]] == [None, None]
    np.testing.assert_array_equal(np.load(results[2][1]), row)
    assert "shape is not known" in results[2][0]["note"]


NUMPY_TYPES = {
    1: "f4",
    2: "f2",
    3: "i1",
    4: "u1",
    5: "i2",
    6: "u2",
    7: "i4",
    8: "i8",
    9: "u4",
    10: "u8",
    11: "?",
    12: "f8",
    16: "c8",
    17: "c16",
    18: "i1",
    19: "i2",
    20: "i4",
    21: "u1",
    22: "u2",
}


def test_each_type_that_numpy_has_keeps_its_bytes(tmp_path):
    random = np.random.default_rng(5)
    arrays = []
    for name in NUMPY_TYPES.values():
        if np.dtype(name).kind in "iu":
            arrays.append(np.frombuffer(random.bytes(57 * int(name[1:])), name).reshape(3, 19))
        else:
            arrays.append(random.integers(-2, 3, (3, 19)).astype(name))
    tensors = [tiled(a, dtype, "FRACTAL_NZ") for a, dtype in zip(arrays, NUMPY_TYPES, strict=True)]

    for array, (report, file) in zip(arrays, decode(tmp_path, tensors), strict=True):
        np.testing.assert_array_equal(np.load(file), array, strict=True)
        counted = np.abs(array) if array.dtype.kind == "c" else array
        assert (report["min"], report["max"]) == (counted.min().item(), counted.max().item())


def hifloat8(code):
    """Decodes a code as the format's definition does, by reading it as a string of bits."""
    special = {0x00: 0.0, 0x80: math.nan, 0x6F: math.inf, 0xEF: -math.inf}
    if code in special:
        return special[code]
    sign, bits = (-1) ** (code >> 7), f"{code:08b}"[1:]
    for prefix, width in {"11": 4, "10": 3, "01": 2, "001": 1, "0001": 0}.items():
        if bits.startswith(prefix):
            exponent, mantissa = bits[len(prefix) :][:width], bits[len(prefix) + width :]
            power = (-1) ** int(exponent[0]) * int("1" + exponent[1:], 2) if width else 0
            return sign * 2.0**power * (1 + int(mantissa, 2) / 2 ** len(mantissa))
    return sign * 2.0 ** (int(bits, 2) - 23)


def test_each_code_of_each_narrow_type_has_its_value(tmp_path):
    import torch

    def by_torch(name):
        return torch.arange(256).to(torch.uint8).view(getattr(torch, name)).float().numpy()

    def signed(magnitudes):
        return np.float32([*magnitudes, *(-m for m in magnitudes)])

    cases = {
        "INT4": (28, np.int8([*range(8), *range(-8, 0)])),
        "INT2": (30, np.int8([0, 1, -2, -1])),
        "UINT2": (31, np.uint8([0, 1, 2, 3])),
        "HIFLOAT8": (33, np.float32([hifloat8(code) for code in range(256)])),
        "FLOAT8_E5M2": (34, by_torch("float8_e5m2")),
        "FLOAT8_E4M3FN": (35, by_torch("float8_e4m3fn")),
        "FLOAT8_E8M0": (36, by_torch("float8_e8m0fnu")),
        "FLOAT4_E2M1": (39, signed([0, 0.5, 1, 1.5, 2, 3, 4, 6])),
        "FLOAT4_E1M2": (40, signed([quarters / 4 for quarters in range(8)])),
    }
    tensors = []
    for dtype, expected in cases.values():
        codes = np.arange(len(expected))
        tensors.append(tensor(codes, dtype, payload=pack(codes, len(codes).bit_length() - 1)))

    for (name, (_, expected)), (report, file) in zip(
        cases.items(), decode(tmp_path, tensors), strict=True
    ):
        assert file.name.endswith(f".ND.{name}.npy")
        np.testing.assert_array_equal(np.load(file), expected, strict=True, err_msg=name)
        counts = [np.isnan(expected).sum(), np.isinf(expected).sum(), (expected == 0).sum()]
        assert [report["nan"], report["inf"], report["zeros"]] == counts


def test_bfloat16_complex32_and_single_bits_are_widened(tmp_path):
    codes = np.arange(65536, dtype=np.uint16)
    bits = np.uint8([1, 0, 0, 1, 1, 1, 0, 1, 1, 0, 1])
    tensors = [
        tensor(codes, 27),
        tensor(codes.view(np.uint32), 32),
        tensor(bits, 29, payload=np.packbits(bits).tobytes()),
    ]

    (brain, brain_file), (_, complex_file), (_, bits_file) = decode(tmp_path, tensors)

    widened = b"".join(struct.pack("<HH", 0, code) for code in range(65536))
    assert np.load(brain_file).dtype == np.float32
    assert np.load(brain_file).tobytes() == widened
    assert (brain["max"], brain["crc32"]) == ("NaN", f"{zlib.crc32(widened):08x}")
    assert np.load(complex_file).dtype == np.complex64
    np.testing.assert_array_equal(np.load(complex_file).view("f4"), codes.view("f2").astype("f4"))
    np.testing.assert_array_equal(np.load(bits_file), bits, strict=True)


def test_the_other_types_stay_raw(tmp_path):
    names = {0: "UNDEFINED", 13: "STRING", 14: "DUAL_SUB_INT8", 15: "DUAL_SUB_UINT8"}
    names |= {23: "RESOURCE", 24: "STRING_REF", 25: "DUAL", 26: "VARIANT", 37: "FLOAT6_E3M2"}
    names |= {38: "FLOAT6_E2M3", 77: "77"}

    results = decode(tmp_path, [tensor(np.zeros(2), dtype, payload=b"bytes") for dtype in names])

    for name, (report, file) in zip(names.values(), results, strict=True):
        assert file.name.endswith(f".ND.{name}")
        assert file.read_bytes() == b"bytes"
        assert report["md5"] == hashlib.md5(b"bytes").hexdigest()
        assert "kept raw" in report["note"]
