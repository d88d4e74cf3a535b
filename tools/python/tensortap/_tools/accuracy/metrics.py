"""Measures how far a result is from its reference. docs/guides/accuracy.md defines each number."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tensortap._tools.accuracy.values import FLOATS, Array, Numbers, rounded


class Limits(NamedTuple):
    relative: float
    small_value: float
    small_absolute: float
    ulps: float
    ratio_floor: float


LIMITS = {
    "bfloat16": Limits(2**-8, 2**-10, 1e-16, 1, 2**-8),
    "float16": Limits(2**-10, 2**-10, 2**-16, 1, 2**-11),
    "float32": Limits(2**-20, 2**-20, 2**-30, 32, 2**-14),
    "float64": Limits(2**-20, 2**-20, 2**-30, 32, 2**-14),
}


class Metrics(NamedTuple):
    """Holds the metrics, in the order of the details file's columns."""

    cosine: float | None = None
    max_absolute: float | None = None
    within_hundredth: float | None = None
    within_thousandth: float | None = None
    within_ten_thousandth: float | None = None
    unequal: float | None = None
    balance: float | None = None
    rmse: float | None = None
    small_failures: float | None = None
    max_relative: float | None = None
    mean_relative: float | None = None
    non_finite_failures: float | None = None
    relative_failures: float | None = None
    absolute_failures: float | None = None
    max_ulp: float | None = None
    mean_ulp: float | None = None
    ulp_failures: float | None = None


HEADINGS = Metrics._make(
    [
        "余弦相似度",
        "最大绝对误差",
        "双百指标",
        "双千指标",
        "双万指标",
        "二进制一致错误率",
        "误差均衡性",
        "均方根误差",
        "小值域错误占比",
        "相对误差最大值",
        "相对误差平均值",
        "inf/nan错误率",
        "相对误差错误率",
        "绝对误差错误率",
        "ULP误差最大值",
        "ULP误差平均值",
        "ULP误差大于阈值占比",
    ]
)


def largest(values: Numbers) -> float:
    """Return the largest finite magnitude, or 0 if there is none."""
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def measure(reference: Array, tested: Array) -> Metrics:
    """Compare two non-empty arrays of the same shape."""
    if tested.dtype not in FLOATS:
        return Metrics(unequal=float(np.mean(reference.values != tested.values)))
    nearest, got = rounded(reference.values, tested.dtype).reshape(-1), tested.values.reshape(-1)
    is_same = (nearest == got) | (np.isnan(nearest) & np.isnan(got))
    is_finite = np.isfinite(nearest) & np.isfinite(got)
    want = reference.values.reshape(-1)[is_finite].astype(np.float64)
    got = got[is_finite].astype(np.float64)

    limits, kind = LIMITS[tested.dtype], FLOATS[tested.dtype]
    error, size = np.abs(got - want), np.abs(want)
    relative = error / np.maximum(size, 2.0**kind.least_exponent)
    is_small = size <= limits.small_value
    of_normal = relative[~is_small]
    small_failures = _mean(error[is_small] > limits.small_absolute)
    exponents = np.maximum(np.frexp(np.maximum(size, 5e-324))[1] - 1, kind.least_exponent)
    ulps = np.ldexp(error, kind.mantissa_bits - exponents)
    return Metrics(
        _cosine(want, got),
        largest(error),
        1 - _mean(relative >= 1e-2),
        1 - _mean(relative >= 1e-3),
        1 - _mean(relative >= 1e-4),
        1 - _mean(is_same),
        abs(_mean(np.sign(got - want))),
        math.sqrt(_mean(error[~is_small] ** 2)),
        small_failures,
        largest(of_normal),
        _mean(of_normal),
        _mean(~is_finite & ~is_same),
        _mean(of_normal > limits.relative),
        small_failures,
        largest(ulps),
        _mean(ulps),
        _mean(ulps > limits.ulps),
    )


def _mean(values: Numbers) -> float:
    return float(values.mean()) if values.size else 0.0


def _cosine(first: Numbers, second: Numbers) -> float:
    sizes = largest(first), largest(second)
    if 0 in sizes:
        return float(sizes[0] == sizes[1])
    first, second = first / sizes[0], second / sizes[1]
    return min(float(first @ second / math.sqrt((first @ first) * (second @ second))), 1.0)
