"""Describes ops and tensors to the simulated runtime."""

import dataclasses

import numpy as np

# A name's position in these lists is its number in a dump's header.
DATA_TYPES = """
    UNDEFINED FLOAT FLOAT16 INT8 UINT8 INT16 UINT16 INT32 INT64 UINT32 UINT64 BOOL DOUBLE STRING
    DUAL_SUB_INT8 DUAL_SUB_UINT8 COMPLEX64 COMPLEX128 QINT8 QINT16 QINT32 QUINT8 QUINT16 RESOURCE
    STRING_REF DUAL VARIANT BF16 INT4 UINT1 INT2 UINT2 COMPLEX32 HIFLOAT8 FLOAT8_E5M2 FLOAT8_E4M3FN
    FLOAT8_E8M0 FLOAT6_E3M2 FLOAT6_E2M3 FLOAT4_E2M1 FLOAT4_E1M2
""".split()  # noqa: SIM905
FORMATS = """
    NCHW NHWC ND NC1HWC0 FRACTAL_Z NC1C0HWPAD NHWC1C0 FSR_NCHW FRACTAL_DECONV C1HWNC0
    FRACTAL_DECONV_TRANSPOSE FRACTAL_DECONV_SP_STRIDE_TRANS NC1HWC0_C04 FRACTAL_Z_C04 CHWN
    FRACTAL_DECONV_SP_STRIDE8_TRANS HWCN NC1KHKWHWC0 BN_WEIGHT FILTER_HWCK HASHTABLE_LOOKUP_LOOKUPS
    HASHTABLE_LOOKUP_KEYS HASHTABLE_LOOKUP_VALUE HASHTABLE_LOOKUP_OUTPUT HASHTABLE_LOOKUP_HITS
    C1HWNCoC0 MD NDHWC FRACTAL_ZZ FRACTAL_NZ NCDHW DHWCN NDC1HWC0 FRACTAL_Z_3D CN NC DHWNC
    FRACTAL_Z_3D_TRANSPOSE FRACTAL_ZN_LSTM FRACTAL_Z_G RESERVED ALL NULL ND_RNN_BIAS FRACTAL_ZN_RNN
    YUV YUV_A NCL FRACTAL_Z_WINO C1HWC0 FRACTAL_NZ_C0_16 FRACTAL_NZ_C0_32
""".split()  # noqa: SIM905
_NUMPY_NAMES = {"float32": "FLOAT", "float64": "DOUBLE"}


@dataclasses.dataclass
class Tensor:
    """Holds logical values, in NCHW or NCDHW order, and names their layout on the device.

    A type that NumPy lacks is given as its bits, and one narrower than a byte as one value a byte.
    """

    array: np.ndarray
    format: str | int = "ND"
    dtype: str | int | None = None  # None stands for the array's own dtype.
    groups: int = 1
    c0: int | None = None
    repeat: int = 1  # The tensor is so many copies along axis 0, and is never in memory as a whole.
    has_payload: bool = True
    # These replace the header's shape, size, original_format or original_shape (None omits it).
    header: dict = dataclasses.field(default_factory=dict)

    def request(self):
        array = np.asarray(self.array)
        own_type = _NUMPY_NAMES.get(array.dtype.name, array.dtype.name.upper())
        type_number, type_name = _enum(own_type if self.dtype is None else self.dtype, DATA_TYPES)
        format_number, format_name = _enum(self.format, FORMATS)
        header = dict(self.header)
        if "original_format" in header:
            header["original_format"] = _enum(header["original_format"], FORMATS)[0]
        return {
            "type": type_number,
            "type_name": type_name,
            "format": format_number,
            "format_name": format_name,
            "shape": array.shape,
            "elements": array.tobytes().hex(),
            "element_bytes": array.itemsize,
            "groups": self.groups,
            "c0": self.c0,
            "repeat": self.repeat,
            "has_payload": self.has_payload,
            "header": header,
        }


@dataclasses.dataclass
class Op:
    """Describes one kernel's call. A plain array among its tensors stands for one in ND."""

    type: str
    name: str
    inputs: list = ()
    outputs: list = ()
    form: str = "eager"  # The others are "individual" and "captured". A model's ops ignore it.
    api: str | None = None  # None stands for "aclnn" followed by the type.
    kernel: str = ""  # This names the simulator's kernel that computes the one output, if any.
    buffers: list = ()
    workspaces: list = ()
    attributes: dict = dataclasses.field(default_factory=dict)
    unknown_fields: bool = False
    overflows: bool = False
    suffix: str = ""  # An FFTS+ sub-task adds this to the file's name.
    # The fields below damage the kernel's file, but not the files of an eager op's API.
    file_name: str | None = None
    omit_last_chunk: bool = False
    truncate: int | None = None
    header_length: int | None = None

    def __post_init__(self):
        self.inputs = [_as_tensor(item) for item in self.inputs]
        self.outputs = [_as_tensor(item) for item in self.outputs]

    def request(self):
        return {
            **vars(self),
            "inputs": [tensor.request() for tensor in self.inputs],
            "outputs": [tensor.request() for tensor in self.outputs],
            "buffers": [block.hex() for block in self.buffers],
            "workspaces": [block.hex() for block in self.workspaces],
        }


def add(a, b, name="Add", **options):
    return _computed("Add", name, "add", [Tensor(a), Tensor(b)], a.dtype, options)


def matmul(a, b, name="MatMul", **options):
    inputs = [Tensor(a, "FRACTAL_NZ"), Tensor(b, "FRACTAL_NZ")]
    return _computed("MatMul", name, "matmul", inputs, a.dtype, options)


def conv2d(x, w, name="Conv2D", **options):
    """Describes a convolution with stride 1 and no padding."""
    inputs = [Tensor(x, "NC1HWC0"), Tensor(w, "FRACTAL_Z")]
    return _computed("Conv2D", name, "conv2d", inputs, x.dtype, options)


def cast(x, dtype, name="Cast", **options):
    return _computed("Cast", name, "cast", [Tensor(x)], dtype, options)


def _computed(op_type, name, kernel, inputs, dtype, options):
    output = Tensor(np.empty(0, dtype), inputs[0].format)
    return Op(op_type, name, inputs, [output], kernel=kernel, **options)


def _as_tensor(item):
    return item if isinstance(item, Tensor) else Tensor(item)


def _enum(value, names):
    """Returns a value's number and name. A number that has no name stands for itself."""
    if isinstance(value, str):
        return names.index(value), value
    return value, names[value] if 0 <= value < len(names) else str(value)
