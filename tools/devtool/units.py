"""Source files with their flags, for the tools that compile them in their own way."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Iterable, Sequence

from devtool.build import Build
from devtool.checkout import ROOT
from devtool.targets import Target, path_of, quoted_includes


@dataclasses.dataclass
class Unit:
    """A source file, its flags, and the project's files that compiling it reads."""

    source: Path
    flags: list[str]
    inputs: list[Path]


def units_of(build: Build, targets: Iterable[Target]) -> list[Unit]:
    """Generates the headers that they need, and leaves out generated sources."""
    build.build(target.label for target in build.targets("genrule"))
    units: dict[Path, Unit] = {}
    # A file that is compiled several times, say for each Python, is listed once.
    for target in filter(build.flags.can_build, targets):
        for label in target.compiled:
            source = ROOT / path_of(label)
            if source.exists() and source not in units:
                language = build.flags.cpp_only if source.suffix == ".cc" else []
                flags = [*build.flags.compiling(target), *language]
                inputs = _files_read_by(source, [ROOT, build.generated])
                units[source] = Unit(source, flags, inputs)
    return sorted(units.values(), key=lambda unit: unit.source)


def header_folders(build: Build) -> list[str]:
    """For a compiler that runs in the checkout. Apart from the flags, which any checkout shares."""
    return ["-iquote.", f"-iquote{build.generated}"]


def _files_read_by(source: Path, roots: Sequence[Path]) -> list[Path]:
    """Libraries' headers are pinned, so they are left out."""
    found = [source]
    for file in found:
        for name in quoted_includes(file):
            candidates = (root / name for root in (file.parent, *roots))
            header = next(filter(os.path.isfile, candidates), None)
            if header and header not in found:
                found.append(header)
    return found
