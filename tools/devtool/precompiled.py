"""Libraries' headers, parsed once for clang-tidy, which would spend most of its time on them."""

from __future__ import annotations

import collections
import re
import subprocess
from concurrent.futures import Executor
from pathlib import Path
from typing import Sequence

from devtool.checkout import ROOT
from devtool.console import Command
from devtool.units import Unit

# Not Highway's, which are meant to be read once for each instruction set.
_LIBRARY_INCLUDE = re.compile(r'^#include (<[^>]+>|"(?:absl|google)/[^"]+")', re.MULTILINE)
_MIN_UNITS = 6  # Precompiling takes about as long as it saves on three.
_MIN_SHARE = 0.2


def options_for(
    units: Sequence[Unit], compiler: Command, folder: Path, pool: Executor
) -> dict[Path, list[str]]:
    """The options that speed up each source. Those with the same flags share a file in `folder`."""
    groups = collections.defaultdict(list)
    for unit in units:
        if unit.source.suffix == ".cc":
            groups[tuple(unit.flags)].append(unit)

    def precompile(number: int, group: Sequence[Unit]) -> list[str]:
        if len(group) < _MIN_UNITS:
            return []
        header, output = folder / f"{number}.h", folder / f"{number}.pch"
        header.write_text("".join(f"#include {name}\n" for name in common_headers(group)))
        options = ["-fpch-instantiate-templates", "-xc++-header", str(header), "-o", str(output)]
        result = subprocess.run(
            [*compiler, *group[0].flags, *options], cwd=ROOT, env={}, check=False
        )
        return [] if result.returncode else ["-include-pch", str(output)]

    made = pool.map(precompile, range(len(groups)), groups.values())
    return {u.source: options for group, options in zip(groups.values(), made) for u in group}


def common_headers(units: Sequence[Unit]) -> list[str]:
    counts: collections.Counter[str] = collections.Counter()
    for unit in units:
        texts = (file.read_text(encoding="utf-8", errors="replace") for file in unit.inputs)
        counts.update({name for text in texts for name in _LIBRARY_INCLUDE.findall(text)})
    return sorted(name for name, count in counts.items() if count > _MIN_SHARE * len(units))
