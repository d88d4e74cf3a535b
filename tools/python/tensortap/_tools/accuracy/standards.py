"""Implements api_precision_compare, which grades one device's run_ut results against another's."""

from __future__ import annotations

import collections
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tensortap._errors import UsageError, warn
from tensortap._tools import files
from tensortap._tools.accuracy import metrics
from tensortap._tools.accuracy.grading import Status, worst
from tensortap._tools.accuracy.replay import Verdict
from tensortap._tools.accuracy.tables import RESULT_HEADINGS, Tally, call_of

_MOVES = re.compile(
    r"abs(olute)?|neg(ative)?|sign|sgn|relu6?|clamp(_min|_max)?|clip|ceil|floor|round|trunc|fix"
    r"|a?(max|min)|maximum|minimum|f(max|min)|sort|msort|topk|where|masked_(fill|select)|fill|full"
    r"|gather|index_select|take|select|narrow|tri[lu]|diag(onal)?|cat|concat|[hvd]?stack|chunk"
    r"|split|unbind|(un)?squeeze|(un)?flatten|reshape(_as)?|view(_as)?|expand(_as)?|repeat|tile"
    r"|transpose|t|permute|swap(axes|dims)|move(axis|dim)|flip(lr|ud)?|roll|clone|(ones|zeros)_like"
)
_ROUNDS_ONCE = re.compile(
    r"[ri]?(add|sub|mul|div|truediv)|subtract|multiply|(true_)?divide|r?sqrt|square|reciprocal"
    r"|leaky_relu|prelu"
)
_MULTIPLIES_MATRICES = re.compile(r"[ri]?matmul|linear|b?mm|mv|add(b?mm|mv)|baddbmm")

_RATIO_LIMITS = (
    ("small_failures", "小值域错误", 2),
    ("rmse", "均方根误差", 2),
    ("max_relative", "相对误差最大值", 10),
    ("mean_relative", "相对误差平均值", 2),
    ("balance", "误差均衡性", math.inf),
)
_ABSOLUTE_SHARES = (
    ("non_finite_failures", "inf/nan"),
    ("relative_failures", "相对误差"),
    ("absolute_failures", "绝对误差"),
)
_HEADINGS = (
    "API Name",
    *(name + end for _, name, _ in _RATIO_LIMITS for end in ("比值", "判定结果")),
    *(name + end for _, name in _ABSOLUTE_SHARES for end in ("错误率", "判定结果")),
    "二进制一致错误率",
    "二进制一致错误率判定结果",
    "ULP误差平均值",
    "ULP误差大于阈值占比",
    "ULP误差大于阈值占比比值",
    "ULP误差判定结果",
    "双千指标",
    "双千指标判定结果",
    "比对结果",
    "比对算法",
    "Message",
)
Cells = dict[str, object]


class _Pair(NamedTuple):
    tested: dict[str, str]
    trusted: dict[str, str]
    dtype: str

    def number(self, field: str, row: dict[str, str] | None = None) -> float:
        text = (row or self.tested).get(getattr(metrics.HEADINGS, field), "")
        return float(text.replace(",", "."))

    def ratio(self, field: str) -> float:
        floor = metrics.LIMITS[self.dtype].ratio_floor
        return abs(self.number(field)) / max(abs(self.number(field, self.trusted)), floor)


def _verdict(passes: bool) -> Status:
    return Status.PASS if passes else Status.ERROR


def _binary(pair: _Pair) -> Cells:
    share = pair.number("unequal")
    return {"二进制一致错误率": share, "二进制一致错误率判定结果": _verdict(share == 0)}


def _absolute(pair: _Pair) -> Cells:
    cells: Cells = {}
    for field, name in _ABSOLUTE_SHARES:
        share = pair.number(field)
        cells |= {f"{name}错误率": share, f"{name}判定结果": _verdict(share == 0)}
    return cells


def _ulp(pair: _Pair) -> Cells:
    mean, share, ratio = (
        pair.number("mean_ulp"),
        pair.number("ulp_failures"),
        pair.ratio("ulp_failures"),
    )
    is_close = mean < 64 or share < 0.05 if pair.dtype == "float32" else share < 0.001
    return {
        "ULP误差平均值": mean,
        "ULP误差大于阈值占比": share,
        "ULP误差大于阈值占比比值": ratio,
        "ULP误差判定结果": _verdict(is_close or ratio <= 1),
    }


def _thousandth(pair: _Pair) -> Cells:
    share = pair.number("within_thousandth")
    return {"双千指标": share, "双千指标判定结果": _verdict(share >= 0.999)}


def _benchmark(pair: _Pair) -> Cells:
    cells: Cells = {}
    for field, name, limit in _RATIO_LIMITS:
        ratio = pair.ratio(field)
        cells |= {f"{name}比值": ratio, f"{name}判定结果": _verdict(ratio <= limit)}
    return cells


def _standard_of(name: str, dtype: str) -> tuple[str, Callable[[_Pair], Cells]]:
    api = (name.split(".")[1:2] or [""])[0].strip("_")
    if dtype not in metrics.LIMITS or _MOVES.fullmatch(api):
        return "二进制一致法", _binary
    if _ROUNDS_ONCE.fullmatch(api):
        return "绝对阈值法", _absolute
    if _MULTIPLIES_MATRICES.fullmatch(api):
        return "ULP误差比对法", _ulp
    return (
        ("双千指标法", _thousandth) if api in ("conv1d", "conv2d") else ("标杆比对法", _benchmark)
    )


def _judge(name: str, tested: dict[str, str], trusted: dict[str, str]) -> Cells:
    dtype = tested["DEVICE Dtype"].strip().rpartition(".")[2]
    if dtype == "float64" or "complex" in dtype:
        return {"比对结果": Status.SKIP, "Message": f"There is no standard for {dtype}."}
    standard, apply = _standard_of(name, dtype)
    try:
        cells = apply(_Pair(tested, trusted, dtype))
    except ValueError:  # The row has no numbers, as when the result had the wrong shape.
        has_failed = tested["Status"].strip().lower() == Status.ERROR.value
        message = tested["Message"] or "The row has no numbers to compare."
        return {"比对结果": Status.ERROR if has_failed else Status.SKIP, "Message": message}
    failed = [key.removesuffix("判定结果") for key, value in cells.items() if value == Status.ERROR]
    english = apply.__name__.strip("_")
    message = f"The result fails the {english} standard, in {', '.join(failed)}." if failed else ""
    return cells | {"比对结果": _verdict(not failed), "比对算法": standard, "Message": message}


def _read_details(path: Path) -> dict[str, dict[str, str]]:
    rows = files.read_table(path)
    if rows and not {"API Name", "DEVICE Dtype", "Status", "Message"} <= rows[0].keys():
        raise UsageError(
            f"{path} is not an accuracy_checking_details file. Give one that run_ut wrote for a "
            "PyTorch dump."
        )
    return {row["API Name"].strip(): row for row in rows}


def compare(tested_path: Path, trusted_path: Path, folder: Path, stamp: str) -> Tally:
    tested, trusted = _read_details(tested_path), _read_details(trusted_path)
    judged = {
        name: _judge(name, row, trusted[name]) for name, row in tested.items() if name in trusted
    }
    if not judged:
        raise UsageError(
            f"{tested_path} and {trusted_path} share no call. Run run_ut on the same dump on both "
            "devices."
        )
    if lone := {call_of(name) for name in tested.keys() ^ trusted.keys()}:
        warn(f"{len(lone)} calls, such as {min(lone)}, have results in only one of the tables.")
    by_call: dict[str, list[str]] = collections.defaultdict(list)
    for name in judged:
        by_call[call_of(name)].append(name)
    tally, results = Tally(), []
    for call, names in by_call.items():
        forward, backward = (
            worst(Status(judged[name]["比对结果"]) for name in names if f".{direction}." in name)
            for direction in ("forward", "backward")
        )
        message = " ".join(dict.fromkeys(str(judged[name]["Message"]) for name in names)).strip()
        tally.add(Verdict(call, forward, backward, message))
        results.append((call, forward.value, backward.value, message))
    details = (
        [
            name,
            *(getattr(cell := cells.get(heading, " "), "value", cell) for heading in _HEADINGS[1:]),
        ]
        for name, cells in judged.items()
    )
    result = folder / f"api_precision_compare_result_{stamp}.csv"
    files.write_table(folder / f"api_precision_compare_details_{stamp}.csv", [_HEADINGS, *details])
    files.write_table(result, [("API Name", *RESULT_HEADINGS[1:]), *results])
    tally.show()
    print(f"Wrote {result}, and a details file beside it.")
    return tally
