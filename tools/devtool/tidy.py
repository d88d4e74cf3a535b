"""clang-tidy, with the build's flags and a cache of the files that passed."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Sequence

from devtool import conda, precompiled, store
from devtool.build import Build
from devtool.checkout import ROOT
from devtool.console import say
from devtool.units import Unit, header_folders, units_of

_FINDING = re.compile(r"^(?=\S.*:\d+:\d+: (?:warning|error|fatal error): )", re.MULTILINE)
_MAX_JOBS = 8  # Each takes up to a gigabyte.


def check(tools: Path, files: Sequence[Path]) -> bool:
    """Checks source files, and headers through a source file that includes them."""
    build = Build()
    units = _select(units_of(build, build.targets("cc_binary", "cc_library", "cc_test")), files)
    unchecked = [file for file in files if not any(file in unit.inputs for unit in units)]
    for file in unchecked:
        print(f"{file.relative_to(ROOT)}: no target compiles it, so it can't be checked")
    options = [*conda.clang_flags(build.prefix), *header_folders(build)]
    options.append("-Wno-unknown-warning-option")
    passes = store.home() / "tidy"
    passes.mkdir(exist_ok=True)

    def mark_of(unit: Unit) -> Path:
        inputs = store.key_of_files([ROOT / ".clang-tidy", *unit.inputs])
        return passes / store.key_of(tools.name, build.prefix.name, unit.flags, inputs)

    def findings_in(unit: Unit) -> str:
        passed = mark_of(unit)
        findings = _run(tools, unit, [*options, *shortcuts.get(unit.source, [])])
        if not findings:
            passed.touch()
        return findings

    units = [unit for unit in units if not mark_of(unit).exists()]
    shown: set[str] = set()
    jobs = min(len(os.sched_getaffinity(0)), _MAX_JOBS)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(jobs) as pool:
        compiler = [str(tools / "bin/clang-22"), *options]
        shortcuts = precompiled.options_for(units, compiler, Path(folder), pool)
        for findings in pool.map(findings_in, units):
            # A header's findings come back from every file that includes it.
            for finding in _FINDING.split(findings):
                if finding and finding not in shown:
                    shown.add(finding)
                    print(finding.rstrip(), flush=True)
    return not shown and not unchecked


def _run(tools: Path, unit: Unit, options: Sequence[str]) -> str:
    source = str(unit.source.relative_to(ROOT))
    say(f"  {source}")
    command = [str(tools / "bin/clang-tidy"), "--quiet", f"--config-file={ROOT}/.clang-tidy"]
    result = subprocess.run(
        [*command, source, "--", *options, *unit.flags],
        cwd=ROOT,
        env={},
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode == 0:
        return ""
    findings = result.stdout or f"clang-tidy failed on {source}:\n{result.stderr}"
    return re.sub(r"(?m)^\./", "", findings.replace(f"{ROOT}/", ""))


def _select(units: Sequence[Unit], files: Sequence[Path]) -> list[Unit]:
    chosen = [unit for unit in units if unit.source in files]
    for file in files:
        if not any(file in unit.inputs for unit in chosen):
            readers = [unit for unit in units if file in unit.inputs]
            if readers:
                chosen.append(min(readers, key=lambda unit: len(unit.inputs)))
    return chosen
