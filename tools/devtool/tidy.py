"""clang-tidy, with Bazel's compile commands and a cache of the files that passed."""

from __future__ import annotations

import dataclasses
import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Sequence

from devtool import conda, store
from devtool.bazel import Bazel, python_tag
from devtool.checkout import ROOT
from devtool.console import say

_INCLUDE = re.compile(rb'^\s*#\s*(?:include|define \w+)\s+"([^"]+)"', re.MULTILINE)
_FINDING = re.compile(r"^(?=\S.*:\d+:\d+: (?:warning|error|fatal error): )", re.MULTILINE)
_GCC_ONLY = ("-fno-canonical-system-headers", "-frandom-seed=", "-MD")
_TAKES_A_FILE = ("-c", "-o", "-MF")
_MAX_JOBS = 8  # Each takes up to a gigabyte.


@dataclasses.dataclass
class Unit:
    """A source file, its flags, and the project's files that compiling it reads."""

    source: Path
    flags: list[str]
    inputs: list[Path]


def check(tools: Path, files: Sequence[Path]) -> bool:
    """Checks source files, and headers through a source file that includes them."""
    bazel = Bazel(conda.PYTHON_VERSIONS)
    generators = bazel.output_of("query", "kind(genrule, //...)", "--keep_going").split()
    # The execution root has only those repositories that the last build used.
    headers = [f"@cpython//:headers_{python_tag(version)}" for version in conda.PYTHON_VERSIONS]
    bazel.output_of("build", "--show_result=0", *generators, *headers)
    units = _select(compilation_units(bazel), files)
    unchecked = [file for file in files if not any(file in unit.inputs for unit in units)]
    for file in unchecked:
        print(f"{file.relative_to(ROOT)}: no Bazel target compiles it, so it can't be checked")
    directory = bazel.path("execution_root")
    passes = store.home() / "tidy"
    passes.mkdir(exist_ok=True)

    def findings_in(unit: Unit) -> str:
        inputs = store.key_of_files([ROOT / ".clang-tidy", *unit.inputs])
        passed = passes / store.key_of(tools.name, bazel.prefix.name, unit.flags, inputs)
        if passed.exists():
            return ""
        findings = _run(tools, unit, directory)
        if not findings:
            passed.touch()
        return findings

    shown: set[str] = set()
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MAX_JOBS)) as pool:
        for findings in pool.map(findings_in, units):
            # A header's findings come back from every file that includes it.
            for finding in _FINDING.split(findings):
                if finding and finding not in shown:
                    shown.add(finding)
                    print(finding.rstrip(), flush=True)
    return not shown and not unchecked


def _run(tools: Path, unit: Unit, directory: Path) -> str:
    source = str(unit.source.relative_to(ROOT))
    say(f"  {source}")
    command = [str(tools / "bin/clang-tidy"), "--quiet", f"--config-file={ROOT}/.clang-tidy"]
    result = subprocess.run(
        [*command, source, "--", *unit.flags],
        cwd=directory,
        env={},
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode == 0:
        return ""
    findings = result.stdout or f"clang-tidy failed on {source}:\n{result.stderr}"
    return re.sub(r"(?m)^\./", "", findings.replace(f"{directory}/", ""))


def compilation_units(bazel: Bazel, targets: str = "//...", for_clang: bool = True) -> list[Unit]:
    """The flags suit any GCC too, unless they are `for_clang`."""
    query = [f"mnemonic(CppCompile, {targets})", "--output=jsonproto", "--noinclude_artifacts"]
    actions = json.loads(bazel.output_of("aquery", *query, "--keep_going")).get("actions", [])
    generated = bazel.path("bazel-bin")
    toolchain = [*conda.clang_flags(bazel.prefix), "-Wno-unknown-warning-option"]
    units: dict[Path, Unit] = {}
    # A file that is compiled several times, say for each Python, is checked once.
    for arguments in sorted(action["arguments"] for action in actions):
        source = ROOT / arguments[arguments.index("-c") + 1]
        if source.exists() and source not in units:
            flags = (toolchain if for_clang else []) + _portable(arguments[1:])
            units[source] = Unit(source, flags, _files_read_by(source, [ROOT, generated]))
    return sorted(units.values(), key=lambda unit: unit.source)


def _portable(gcc_arguments: Sequence[str]) -> list[str]:
    flags = []
    remaining = iter(gcc_arguments)
    for argument in remaining:
        if argument in _TAKES_A_FILE:
            next(remaining)
        elif not argument.startswith(_GCC_ONLY):
            flags.append(argument)
    return flags


def _files_read_by(source: Path, roots: Sequence[Path]) -> list[Path]:
    """Follows quoted includes, whatever their conditions. Libraries' headers are pinned."""
    found = [source]
    for file in found:
        for name in _INCLUDE.findall(file.read_bytes()):
            candidates = (root / os.fsdecode(name) for root in (file.parent, *roots))
            header = next(filter(os.path.isfile, candidates), None)
            if header and header not in found:
                found.append(header)
    return found


def _select(units: Sequence[Unit], files: Sequence[Path]) -> list[Unit]:
    chosen = [unit for unit in units if unit.source in files]
    for file in files:
        if not any(file in unit.inputs for unit in chosen):
            readers = [unit for unit in units if file in unit.inputs]
            if readers:
                chosen.append(min(readers, key=lambda unit: len(unit.inputs)))
    return chosen
