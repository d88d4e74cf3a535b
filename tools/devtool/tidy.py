"""clang-tidy, with the build's flags and a cache of the files that passed."""

from __future__ import annotations

import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Sequence

from devtool import bazel, compile_commands, store, tidy_batches
from devtool.checkout import ROOT
from devtool.compile_commands import Unit
from devtool.console import say

_FINDING = re.compile(r"^(?=\S.*:\d+:\d+: (?:warning|error|fatal error): )", re.MULTILINE)


def check(tools: Path, files: Sequence[Path]) -> bool:
    """Checks source files, and headers through a source file that includes them."""
    units = _select(compile_commands.units(), files)
    unchecked = [file for file in files if not any(file in unit.inputs for unit in units)]
    for file in unchecked:
        print(f"{file.relative_to(ROOT)}: no target compiles it, so it can't be checked")
    passes = store.home() / "tidy"
    passes.mkdir(exist_ok=True)

    def mark_of(unit: Unit) -> Path:
        inputs = store.key_of_files([ROOT / ".clang-tidy", *unit.inputs])
        return passes / store.key_of(tools.name, unit.flags, inputs)

    def findings_in(batch: list[Unit]) -> str:
        marks = [mark_of(unit) for unit in batch]
        is_clean = len(batch) > 1 and not _run_batch(tools, batch)
        findings = ["" if is_clean else _run(tools, unit.source, unit.flags) for unit in batch]
        for mark, found in zip(marks, findings):
            if not found:
                mark.touch()
        return "".join(findings)

    units = [unit for unit in units if not mark_of(unit).exists()]
    shown: set[str] = set()
    with ThreadPoolExecutor(bazel.job_count()) as pool:
        for findings in pool.map(findings_in, tidy_batches.batches(units)):
            # A header's findings come back from every file that includes it.
            for finding in _FINDING.split(findings):
                if finding and finding not in shown:
                    shown.add(finding)
                    print(finding.rstrip(), flush=True)
    return not shown and not unchecked


def _run_batch(tools: Path, batch: Sequence[Unit]) -> str:
    say(f"  {len(batch)} files, from {batch[0].source.relative_to(ROOT)} on")
    with tempfile.TemporaryDirectory() as folder:
        joined = Path(folder, "batch" + batch[0].source.suffix)
        joined.write_text(tidy_batches.joined_text(batch), encoding="utf-8")
        return _run(tools, joined, batch[0].flags)


def _run(tools: Path, file: Path, flags: Sequence[str]) -> str:
    source = str(file)
    if ROOT in file.parents:
        source = str(file.relative_to(ROOT))
        say(f"  {source}")
    command = [str(tools / "bin/clang-tidy"), "--quiet", f"--config-file={ROOT}/.clang-tidy"]
    result = subprocess.run(
        [*command, source, "--", *flags],
        cwd=bazel.execution_root(),
        env={},
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode == 0:
        return ""
    findings = result.stdout or f"clang-tidy failed on {source}:\n{result.stderr}"
    return re.sub(r"(?m)^\./", "", findings.replace(f"{bazel.execution_root()}/", ""))


def _select(units: Sequence[Unit], files: Sequence[Path]) -> list[Unit]:
    chosen = [unit for unit in units if unit.source in files]
    for file in files:
        if not any(file in unit.inputs for unit in chosen):
            readers = [unit for unit in units if file in unit.inputs]
            if readers:
                chosen.append(min(readers, key=lambda unit: len(unit.inputs)))
    return chosen
