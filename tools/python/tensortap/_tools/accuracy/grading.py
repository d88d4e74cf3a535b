"""Grades one result of a call against its reference."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from tensortap._tools.accuracy.metrics import Metrics, largest, measure
from tensortap._tools.accuracy.values import FLOATS, Array

_LEAST_COSINE = 0.99
_NEGLIGIBLE = 1e-3
_DROPOUT_MARGIN = 0.1
_FEWEST_DROPOUT_ELEMENTS = 100


class Status(str, enum.Enum):
    """Lists the grades, from the best to the worst."""

    NONE = " "
    SKIP = "SKIP"
    PASS = "pass"
    WARNING = "Warning"
    ERROR = "error"


def worst(statuses: Iterable[Status]) -> Status:
    return max(statuses, key=list(Status).index, default=Status.NONE)


class Grade(NamedTuple):
    status: Status
    message: str = ""
    metrics: Metrics = Metrics()


def grade(reference: Array, tested: Array, is_strict: bool, noise: Callable[[], float]) -> Grade:
    """Grade `tested` against `reference`.

    `noise` returns the error that rounding explains, and `is_strict` selects the rule for
    MindSpore.
    """
    want, got = reference.values, tested.values
    if want.shape != got.shape:
        return Grade(
            Status.ERROR,
            f"The result's shape is {list(got.shape)}, but the reference's is {list(want.shape)}.",
        )
    if want.dtype.kind.replace("u", "i") != got.dtype.kind.replace("u", "i"):
        return Grade(
            Status.ERROR,
            f"The result's dtype is {tested.dtype}, but the reference's is {reference.dtype}.",
        )
    if not want.size or got.dtype.kind == "c":
        return Grade(Status.SKIP, "Empty and complex results are not graded.")
    metrics = measure(reference, tested)
    if tested.dtype not in FLOATS:
        message = (
            f"{metrics.unequal:.2%} of the elements differ from the reference."
            if metrics.unequal
            else ""
        )
        return Grade(Status.ERROR if message else Status.PASS, message, metrics)
    if metrics.non_finite_failures:
        return Grade(
            Status.ERROR, "The result's NaNs and infinities differ from the reference's.", metrics
        )
    status, message = _apply_rules(metrics, largest(want), tested.dtype, is_strict)
    if status != Status.PASS and (metrics.max_absolute or 0) <= noise():
        return Grade(Status.PASS, f"{message} Rounding explains this difference.", metrics)
    return Grade(status, message, metrics)


def grade_dropout(reference: Array, tested: Array) -> Grade:
    want, got = (float(np.mean(each.values == 0)) for each in (reference, tested))
    if tested.values.size < _FEWEST_DROPOUT_ELEMENTS or abs(want - got) < _DROPOUT_MARGIN:
        return Grade(Status.PASS)
    return Grade(
        Status.ERROR, f"{got:.0%} of the elements are zero, but {want:.0%} of the reference's are."
    )


def _apply_rules(metrics: Metrics, size: float, dtype: str, is_strict: bool) -> tuple[Status, str]:
    if (metrics.cosine or 0) <= _LEAST_COSINE:
        return Status.ERROR, f"The cosine similarity to the reference is {metrics.cosine:.4f}."
    # The limit shrinks with the reference's size, or any very small result would pass.
    if (metrics.max_absolute or 0) <= _NEGLIGIBLE * min(size, 1):
        return Status.PASS, ""
    if is_strict:
        return Status.ERROR, f"The largest absolute error is {metrics.max_absolute:.3g}."
    shares = [
        (1e-2, metrics.within_hundredth),
        (1e-3, metrics.within_thousandth),
        (1e-4, metrics.within_ten_thousandth),
    ]
    rules = shares[:2] if dtype.endswith("16") else shares[1:]
    for status, (limit, share) in zip((Status.ERROR, Status.WARNING), rules, strict=True):
        if (share or 0) <= 1 - limit:
            return (
                status,
                f"Only {share:.2%} of the elements have a relative error below {limit:g}.",
            )
    return Status.PASS, ""
