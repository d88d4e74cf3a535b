"""Runs `tensortap compare` on a recorded part of the corpus, and counts its right answers."""

import json
import re
import subprocess
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support.corpus.plan import MULTIPLES

GOAL_MULTIPLE = 10
_CONTROL_OUTCOMES = ("agree", "false alarm", "no verdict")
_FAULT_OUTCOMES = ("located", "only noticed", "missed", "no verdict")


@dataclass(frozen=True)
class Graded:
    dtype: str
    fault: dict[str, Any] | None
    outcome: str


def score(folder: Path, program: str, pattern: str) -> None:
    index = json.loads((folder / "index.json").read_text())
    pairs = [pair for pair in index["pairs"] if re.search(pattern, pair["bad"])]
    usable = [pair for pair in pairs if _is_usable(pair)]
    graded = [_grade(pair, folder, program) for pair in usable]
    controls = [each for each in graded if not each.fault]
    faults = [each for each in graded if each.fault]
    dtypes = sorted({each.dtype for each in graded}, key=lambda dtype: ("/" in dtype, dtype))

    def groups(items: list[Graded]) -> list[tuple[str, list[Graded]]]:
        return [(d, [each for each in items if d in (each.dtype, "all")]) for d in [*dtypes, "all"]]

    _print_table(
        ["controls", "pairs", *_CONTROL_OUTCOMES],
        [[dtype, *_counts(group, _CONTROL_OUTCOMES)] for dtype, group in groups(controls)],
    )
    _print_table(
        ["faults", "times the noise", "pairs", *_FAULT_OUTCOMES],
        [
            [dtype, label, *_counts(rung, _FAULT_OUTCOMES)]
            for dtype, group in groups(faults)
            for label, rung in _rungs(group)
        ],
    )
    _print_table(
        ["true sizes", "smallest planted", "smallest located", "all located from"],
        [[dtype, *_sizes(group)] for dtype, group in groups(faults)[:-1] if group],
    )
    large = [each for each in faults if each.fault["multiple"] >= GOAL_MULTIPLE]
    found, found_large = (Counter(each.outcome for each in group) for group in (faults, large))
    answers = Counter(each.outcome for each in controls)
    print(
        f"\n{len(controls)} controls: {answers['false alarm']} false alarms, "
        f"{answers['no verdict']} without a verdict.\n"
        f"{len(faults)} faults: {found['located']} located, "
        f"{found['located'] + found['only noticed']} noticed. Of the {len(large)} with at least "
        f"{GOAL_MULTIPLE} times the local noise, {found_large['located']} were located.\n"
        f"{len(pairs) - len(usable)} pairs were left out, because their change altered no bit."
    )


def _is_usable(pair: dict[str, Any]) -> bool:
    return pair["fault"]["size"] > 0 if pair["fault"] else pair["bits_differ"]


def _grade(pair: dict[str, Any], folder: Path, program: str) -> Graded:
    """Also prints a line if the answer is wrong."""
    arguments = [str(folder / pair["good"]), str(folder / pair["bad"]), *pair["flags"]]
    command = [program, "compare", *arguments, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    first = json.loads(done.stdout)["first"] if done.returncode == 1 else {}
    module = (first.get("module") or "").partition(" (")[0]
    fault, wanted = pair["fault"], ""
    if done.returncode not in (0, 1):
        outcome = "no verdict"
    elif not fault:
        outcome = "false alarm" if first else "agree"
    elif first:
        outcome = "located" if f"{module}.".startswith(f"{fault['module']}.") else "only noticed"
    else:
        outcome = "missed"
    if fault:
        wanted = (
            " [{pattern} in the {tensor} of {module}, step {step}, size {size:.2g}, "
            "{multiple:.0f} times the noise]".format(**fault)
        )
    if outcome not in ("agree", "located"):
        named = f" named {first['name']} in '{module}', step {first['step']}" if first else ""
        print(f"{outcome}{wanted}{named}: {' '.join(arguments)}", flush=True)
    return Graded(pair["dtype"], fault, outcome)


def _counts(group: list[Graded], outcomes: Sequence[str]) -> list[int]:
    counts = Counter(each.outcome for each in group)
    return [len(group), *(counts[outcome] for outcome in outcomes)]


def _rungs(faults: list[Graded]) -> Iterable[tuple[str, list[Graded]]]:
    """Groups by the true multiple, which is below the planned one if the noise was very large."""
    for low, high in zip((0, *MULTIPLES), (*MULTIPLES, float("inf")), strict=True):
        if rung := [each for each in faults if low <= each.fault["multiple"] < high]:
            yield f"{low} to {high}" if high in MULTIPLES else f"{low} or more", rung


def _sizes(faults: list[Graded]) -> list[str]:
    located = [each.fault["size"] for each in faults if each.outcome == "located"]
    failed = max((each.fault["size"] for each in faults if each.outcome != "located"), default=0)
    planted = [each.fault["size"] for each in faults]
    safe = [size for size in located if size > failed]
    return [f"{min(sizes):.2g}" if sizes else "none" for sizes in (planted, located, safe)]


def _print_table(header: list[str], rows: list[list[Any]]) -> None:
    cells = [header, *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print()
    for name, *rest in cells:
        print(name.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="  ")
