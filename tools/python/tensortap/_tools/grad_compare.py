"""Compares the sign files of two runs of the gradient probe."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from tensortap._errors import UsageError
from tensortap._tools import files, permissions

PathLike = str | os.PathLike[str]
Similarities = dict[str, dict[int, float]]  # The keys are a row's name, and then a step.
SUMMARY = "summary"


class GradComparator:
    """Measures the share of each gradient's elements that have the same sign in both runs."""

    @classmethod
    def compare_distributed(
        cls, path1: PathLike, path2: PathLike, output_dir: PathLike
    ) -> dict[int, Similarities]:
        """Compare each rank that both dump paths have, into `output_dir`/rank<R>."""
        return {
            rank: cls.compare(*pair, Path(output_dir, f"rank{rank}"))
            for rank, pair in _in_both(Path(path1), Path(path2), "rank").items()
        }

    @classmethod
    def compare(cls, path1: PathLike, path2: PathLike, output_dir: PathLike) -> Similarities:
        """Compare the steps that both folders have, and write similarities.csv and its plots."""
        table: Similarities = {}
        summary = {}
        sources: list[Path] = []
        for step, pair in _in_both(Path(path1), Path(path2), "step").items():
            sources += (path for each in pair for path in each.glob("*.npy"))
            counts = {name: _count_equal(name, *pair) for name in _parameters(step, *pair)}
            for name, (equal, total) in counts.items():
                table.setdefault(name, {})[step] = equal / total if total else 1.0
            equal, total = (sum(pair[at] for pair in counts.values()) for at in (0, 1))
            summary[step] = equal / total if total else 1.0
        table[SUMMARY] = summary

        folder = Path(output_dir)
        rows = ([name, *(row.get(step, "") for step in summary)] for name, row in table.items())
        with permissions.narrowed(sources, folder):
            folder.mkdir(parents=True, exist_ok=True)
            files.write_table(folder / "similarities.csv", [["step", *summary], *rows])
            _plot(table, folder / "similarities_picture")
        return table


def _in_both(first: Path, second: Path, prefix: str) -> dict[int, tuple[Path, Path]]:
    ours, theirs = files.numbered(first, prefix), files.numbered(second, prefix)
    common = {number: (path, theirs[number]) for number, path in ours.items() if number in theirs}
    if not common:
        raise UsageError(
            f"{first} and {second} have no {prefix} folder in common. Give the dump paths of two "
            "runs of the task grad_probe, at grad_level L1 or L2, with the same ranks and steps."
        )
    if lone := ours.keys() ^ theirs.keys():
        print(
            f"tensortap: Only one run has {prefix}{min(lone)}, so it is left out"
            + (f", as are {len(lone) - 1} more." if len(lone) > 1 else "."),
            file=sys.stderr,
        )
    return common


def _parameters(step: int, first: Path, second: Path) -> list[str]:
    """Return the names of the probed parameters, in the model's order."""
    ours, theirs = ({path.stem for path in each.glob("*.npy")} for each in (first, second))
    if ours != theirs:
        name = min(ours ^ theirs)
        raise UsageError(
            f"{second if name in ours else first} lacks {name}.npy, which the other run has. "
            "Probe the same model, with the same param_list."
        )
    summary = first.parent / f"grad_summary_{step}.csv"
    listed = (
        [row.get("param_name") for row in files.read_table(summary)] if summary.exists() else []
    )
    places = {name: place for place, name in enumerate(listed)}
    return sorted(ours, key=lambda name: (places.get(name, len(places)), name))


def _count_equal(name: str, first: Path, second: Path) -> tuple[int, int]:
    ours, theirs = (_load(folder / f"{name}.npy") for folder in (first, second))
    if ours.shape != theirs.shape:
        raise UsageError(
            f"{name} has the shape {ours.shape} in {first}, and {theirs.shape} in {second}. "
            "Probe the same model, split over ranks in the same way."
        )
    return int((ours == theirs).sum()), ours.size


def _load(path: Path) -> Any:
    numpy = files.require("numpy")
    try:
        return numpy.lib.format.open_memmap(path, "r")
    except (ValueError, OSError, EOFError) as error:
        raise UsageError(
            f"{path} is not a valid file of gradient signs: {error}. Record that step again."
        ) from None


def _plot(table: Similarities, folder: Path) -> None:
    try:
        figure = files.require("matplotlib.figure", "matplotlib").Figure(figsize=(7, 4))
    except UsageError as error:
        print(f"tensortap: No plots were drawn. {error}", file=sys.stderr)
        return
    folder.mkdir(exist_ok=True)
    axes = figure.add_subplot(xlabel="Step", ylabel="Share of equal signs", ylim=(-0.03, 1.03))
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.grid(alpha=0.3)
    (line,) = axes.plot(list(table[SUMMARY]), list(table[SUMMARY].values()), marker=".")
    for name, row in table.items():
        line.set_data(list(row), list(row.values()))
        axes.set_title(name, parse_math=False)
        figure.savefig(permissions.restricted(folder / f"{name}_similarities.png"))
