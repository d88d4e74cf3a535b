"""Lists the element types that the statistics kernels can read."""

import enum


class ElementType(enum.IntEnum):
    """client/tensortap.h has the same numbers."""

    BOOL = 1
    INT8 = 2
    INT16 = 3
    INT32 = 4
    INT64 = 5
    UINT8 = 6
    UINT16 = 7
    UINT32 = 8
    UINT64 = 9
    FLOAT8_E4M3FN = 10
    FLOAT8_E5M2 = 11
    FLOAT16 = 12
    BFLOAT16 = 13
    FLOAT32 = 14
    FLOAT64 = 15
    COMPLEX32 = 16
    COMPLEX64 = 17
    COMPLEX128 = 18
    FLOAT8_E4M3FNUZ = 19
    FLOAT8_E5M2FNUZ = 20
    FLOAT8_E8M0FNU = 21
    FLOAT4_E2M1FN_X2 = 22
