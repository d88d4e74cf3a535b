"""The simulated runtime's files hold the right bytes, read here without the product's decoder."""

import collections
import math
import struct

import numpy as np
import pytest

from support.ascend.host import Host, HostError, write_kernel_file
from support.ascend.ops import Op, Tensor, add, cast, conv2d, matmul

pytestmark = pytest.mark.release


PADDING = 0x7B7B7B7B


def varints(data):
    """Yields each number, and the position after it."""
    value = shift = 0
    for end, byte in enumerate(data, 1):
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            yield value, end
            value = shift = 0


def fields(data):
    """Returns a Protobuf message's values, by field number."""
    found = collections.defaultdict(list)
    while data:
        tag, end = next(varints(data))
        data = data[end:]
        fixed = {1: 8, 5: 4}.get(tag & 7)
        value, end = (data[:fixed], fixed) if fixed else next(varints(data))
        if tag & 7 == 2:
            value, end = data[end : end + value], end + value
        found[tag >> 3].append(value)
        data = data[end:]
    return found


def dims(shape):
    return [size for packed in fields(shape[0])[1] for size, _ in varints(packed)]


def read(path):
    data = path.read_bytes()
    end = 8 + struct.unpack_from("<Q", data)[0]
    return fields(data[8:end]), data[end:]


def stored(folder, tensor):
    header, payload = read(write_kernel_file(folder, Op("Op", "op", [tensor])))
    return dims(fields(header[4][0])[3]), payload


def up(size, block):
    return -(-size // block)


def grouped_index(groups, shape, k, n, c, h, w):
    (filters, channels, height, width), m = shape, shape[0] // groups
    merged = min(groups, math.lcm(math.lcm(channels, k) // channels, math.lcm(m, 16) // m))
    assert filters == m * groups
    group = n // m
    i, o = group % merged * channels + c, group % merged * m + n % m
    block = group // merged * up(merged * channels, k) + i // k
    return (((block * height + h) * width + w) * up(merged * m, 16) * 16 + o) * k + i % k


def index_of(tensor, k):
    """Returns each element's place in the payload, by the layout's formula."""
    shape, name = tensor.array.shape, tensor.format
    if name in ("FRACTAL_NZ", "FRACTAL_ZZ"):
        rows, columns = (1, *shape)[-2:]
        b, r, q = np.indices((math.prod(shape[:-2]), rows, columns))
        r1, q1 = up(rows, 16), up(columns, k)
        if name == "FRACTAL_NZ":
            return ((b * q1 + q // k) * r1 * 16 + r) * k + q % k
        return (((b * r1 + r // 16) * q1 + q // k) * 16 + r % 16) * k + q % k
    if tensor.groups > 1:
        return grouped_index(tensor.groups, shape, k, *np.indices(shape))
    volume = shape if len(shape) == 5 else (*shape[:2], 1, *shape[2:])
    (count, channels, depth, height, width), (n, c, d, h, w) = volume, np.indices(volume)
    c1, p, t = up(channels, k), up(count, 16) * 16, (h * width + w) * 4 + c
    place = ((d * c1 + c // k) * height + h) * width + w
    if name == "FRACTAL_Z_C04":
        return (t // 16 * p + n) * 16 + t % 16
    if name == "C1HWNCoC0":
        return ((place * count + n) * k + c % k) * k + c % k
    if name.startswith("FRACTAL_Z"):
        return (place * p + n) * k + c % k
    return (n * depth * c1 * height * width + place) * k + c % k


@pytest.mark.parametrize(
    ("name", "groups", "shape", "element", "index", "stored_shape"),
    [
        ("NC1HWC0", 1, (2, 20, 2, 3), (1, 17, 1, 2), 369, [2, 2, 2, 3, 16]),
        ("FRACTAL_Z", 1, (2, 20, 2, 3), (1, 17, 1, 2), 2833, [12, 1, 16, 16]),
        ("C1HWNCoC0", 1, (2, 20, 2, 3), (1, 17, 1, 2), 5905, [2, 2, 3, 2, 16, 16]),
        ("NDC1HWC0", 1, (2, 20, 2, 2, 3), (1, 17, 1, 1, 2), 753, [2, 2, 2, 2, 3, 16]),
        ("FRACTAL_Z_3D", 1, (2, 20, 2, 2, 3), (1, 17, 1, 1, 2), 5905, [24, 1, 16, 16]),
        ("FRACTAL_NZ", 1, (18, 37), (17, 35), 1299, [3, 2, 16, 16]),
        ("FRACTAL_Z", 4, (64, 8, 1, 1), (50, 5, 0, 0), 813, [2, 2, 16, 16]),
    ],
)
def test_check_values(tmp_path, name, groups, shape, element, index, stored_shape):
    array = np.zeros(shape, np.int32)
    array[element] = 1
    found_shape, payload = stored(tmp_path, Tensor(array, name, groups=groups))
    assert found_shape == stored_shape
    assert np.flatnonzero(np.frombuffer(payload, np.int32) == 1).tolist() == [index]


@pytest.mark.parametrize(
    ("name", "largest", "groups"),
    [
        ("NC1HWC0", (3, 40, 3, 3), 1),
        ("NC1HWC0_C04", (3, 4, 3, 3), 1),
        ("NDC1HWC0", (3, 40, 3, 3, 3), 1),
        ("FRACTAL_Z", (40, 40, 3, 3), 1),
        ("FRACTAL_Z", (8, 16, 2, 2), 5),
        ("FRACTAL_Z", (4, 4, 2, 2), 19),
        ("FRACTAL_Z_3D", (20, 40, 3, 2, 2), 1),
        ("FRACTAL_Z_C04", (40, 4, 4, 4), 1),
        ("C1HWNCoC0", (3, 40, 2, 2), 1),
        ("FRACTAL_NZ", (40,), 1),
        ("FRACTAL_NZ", (2, 3, 40, 40), 1),
        ("FRACTAL_ZZ", (3, 40, 40), 1),
    ],
)
def test_layout_follows_its_formula_and_the_rest_is_padding(tmp_path, name, largest, groups):
    random = np.random.default_rng(0)
    for k in [4] * 4 if name.endswith("C04") else [16, 16, 16, 32]:
        shape = random.integers(1, largest, endpoint=True)
        shape[0] *= groups
        array = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
        tensor = Tensor(array, name, groups=groups, c0=32 if k == 32 else None)
        stored_shape, payload = stored(tmp_path, tensor)
        expected = np.full(math.prod(stored_shape), PADDING, np.int32)
        expected[index_of(tensor, k).ravel()] = array.ravel()
        assert payload == expected.tobytes(), (shape, k)


def test_narrow_types_are_packed_in_wider_blocks(tmp_path):
    values = np.int8([[1, -2, 7]])
    assert stored(tmp_path, Tensor(values, dtype="INT4")) == ([1, 3], b"\xe1\x07")
    assert stored(tmp_path, Tensor(np.uint8([1, 1, 0]), dtype="UINT1")) == ([3], b"\xc0")
    assert stored(tmp_path, Tensor(values, "FRACTAL_NZ"))[0] == [1, 1, 16, 32]
    shape, payload = stored(tmp_path, Tensor(values, "FRACTAL_NZ", "INT4"))
    assert (shape, payload) == ([1, 1, 16, 64], b"\xe1\xb7" + b"\xbb" * 510)


def test_repeated_tensor_is_the_same_as_a_whole_one(tmp_path):
    block = np.arange(30, dtype=np.float16).reshape(2, 3, 5)
    whole = stored(tmp_path, Tensor(np.tile(block, (3, 1, 1)), "FRACTAL_NZ"))
    assert stored(tmp_path, Tensor(block, "FRACTAL_NZ", repeat=3)) == whole
    with pytest.raises(HostError, match="can't be repeated"):
        stored(tmp_path, Tensor(block[0], "FRACTAL_NZ", repeat=3))


def test_header_and_order_of_payloads(tmp_path):
    inputs = [Tensor(np.uint8([9] * 4), has_payload=False), Tensor(np.uint8([1, 2]), 77, 99)]
    output = Tensor(np.uint8([3]), header={"original_shape": [-1], "original_format": "NHWC"})
    extras = {"buffers": [b"\4"], "workspaces": [b"\5\6"], "attributes": {"axis": "1"}}
    header, payload = read(
        write_kernel_file(
            tmp_path, Op("Op", "a/b", inputs, [output], unknown_fields=True, **extras)
        )
    )
    assert payload == bytes([1, 2, 3, 4, 5, 6])
    assert (header[1], header[6], header[101]) == ([b"2.0"], [b"a/b"], [b"later"])
    assert (header[5], header[8], fields(header[7][0])[2]) == ([b"\x18\1"], [b"\x18\2"], [b"1"])
    absent, unknown, result = map(fields, header[4] + header[3])
    assert (absent[5], absent[8], dims(absent[6])) == ([4], [], [4])
    assert (unknown[1], unknown[2], unknown[5], len(unknown[8])) == ([99], [77], [2], 1)
    assert (result[6], dims(result[7]), fields(result[4][0])[4]) == ([1], [2**64 - 1], [1])


def test_file_can_lie_or_stop_short(tmp_path):
    tensor = Tensor(np.uint8([1]), header={"size": 1 << 40, "shape": [7, 7]})
    entry = fields(read(write_kernel_file(tmp_path, Op("Op", "op", [tensor])))[0][4][0])
    assert (entry[5], dims(entry[3])) == ([1 << 40], [7, 7])
    path = write_kernel_file(tmp_path, Op("Op", "op", [tensor], header_length=258, truncate=3))
    assert path.read_bytes() == b"\2\1\0"


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_kernels_agree_with_numpy(tmp_path, dtype):
    random = np.random.default_rng(0)
    shapes = [(18, 37), (37, 5), (2, 20, 4, 5), (3, 20, 2, 3)]
    a, b, x, w = (random.integers(-3, 4, shape).astype(dtype) for shape in shapes)
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 3), axis=(2, 3))
    cases = [
        (add(a, a / 4), a * 1.25),
        (matmul(a, b), a @ b),
        (conv2d(x, w), np.einsum("nchwrs,mcrs->nmhw", windows, w)),
        (cast(np.float32([0.1, 65519, 65520]), np.float16), np.float16([0.1, 65504, np.inf])),
    ]
    with Host() as host:
        host.start()
        for op, expected in cases:
            np.testing.assert_array_equal(host.launch(op).outputs[0], expected, strict=True)
    _, payload = read(write_kernel_file(tmp_path, matmul(a, b)))
    assert payload.endswith(stored(tmp_path, Tensor(a @ b, "FRACTAL_NZ"))[1])
