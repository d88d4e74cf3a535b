"""`tools/dev bench`: the benchmarks behind docs/reference/performance.md."""

from __future__ import annotations

import functools
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Callable, Sequence

from devtool import bazel, peers, runtimes
from devtool.checkout import ROOT, SHARED
from devtool.console import DevError, say

_Benchmark = Callable[[Sequence[str]], int]
_TARGETS = {
    "kernels": "//test/bench/kernels:kernels",
    "adump": "//test/bench/adump:adump",
    "ingest": "//test/bench/daemon:ingest",
    "callback": "//test/bench/ascend:callback",
    "node": "//test/bench/daemon:node",
}
_OVERHEAD = SHARED / "workloads/overhead.py"


def benchmarks() -> dict[str, _Benchmark]:
    found: dict[str, _Benchmark] = {
        name: functools.partial(_run_target, label) for name, label in _TARGETS.items()
    }
    for script in sorted(ROOT.glob("test/bench/[!_]*.py")):
        found[script.stem] = functools.partial(_run_script, script, [])
    for name in ("mindspore_overhead", "monitor"):
        found[name] = functools.partial(_run_with_msprobe_at_hand, name)
    found["msprobe"] = functools.partial(_run_beside_msprobe, peers.COMPATIBLE)
    found["msprobe-newest"] = functools.partial(_run_beside_msprobe, peers.NEWEST)
    found["msprobe-both"] = _run_beside_both
    return found


def run(names: Sequence[str], arguments: Sequence[str]) -> bool:
    """Runs the named benchmarks, or all that can run here, each with `arguments`."""
    known = benchmarks()
    for name in names:
        if name not in known:
            raise DevError(f"there is no benchmark '{name}'. Choose from: {', '.join(known)}.")
    if arguments and not names:
        raise DevError(f"name the benchmark that {arguments[0]} is for: {', '.join(known)}.")
    failed = []
    for name in names or known:
        if name == "msprobe-both" and not names:
            continue  # The other two have covered it.
        if name.startswith("msprobe") and not _OVERHEAD.exists():
            say(f"cannot run {name}, which needs {_OVERHEAD}")
            failed += [name] if names else []
            continue
        print(f"\n== {name}", flush=True)
        if known[name](arguments):
            failed.append(name)
    if failed:
        say(f"failed: {', '.join(failed)}")
    return not failed


def _run_target(label: str, arguments: Sequence[str]) -> int:
    (program,) = bazel.build([label])
    return subprocess.run([str(program), *arguments], check=False).returncode


def _run_script(script: Path, import_path: Sequence[Path], arguments: Sequence[str]) -> int:
    prefix = runtimes.runtime("default")
    folders = [*import_path, ROOT / "test", ROOT / "tools"]
    variables = {**runtimes.variables(prefix), "PYTHONPATH": os.pathsep.join(map(str, folders))}
    command = [str(prefix / "bin/python"), str(script), *arguments]
    return subprocess.run(command, env=variables, check=False).returncode


def _run_beside_msprobe(version: str, arguments: Sequence[str]) -> int:
    print(f"msprobe is version {version}", flush=True)
    packages = ["--packages", "tensortap", "msprobe"]
    return _run_script(_OVERHEAD, peers.import_path(version), [*packages, *arguments])


def _run_beside_both(arguments: Sequence[str]) -> int:
    """The script gives each package a process, so an alias can choose its own msprobe there."""
    print(f"msprobe is version {peers.NEWEST}, and msprobe8 is {peers.COMPATIBLE}", flush=True)
    newest, older = (list(map(str, peers.import_path(v))) for v in (peers.NEWEST, peers.COMPATIBLE))
    with tempfile.TemporaryDirectory() as folder:
        alias = Path(folder, "msprobe8")
        alias.mkdir()
        (alias / "pytorch.py").write_text(
            f"import sys\nsys.path = {older!r} + [p for p in sys.path if p not in {newest!r}]\n"
            "from msprobe.pytorch import PrecisionDebugger\n"
        )
        packages = ["--packages", "tensortap", "msprobe8", "msprobe"]
        return _run_script(_OVERHEAD, [Path(folder), *map(Path, newest)], [*packages, *arguments])


def _run_with_msprobe_at_hand(name: str, arguments: Sequence[str]) -> int:
    script = ROOT / f"test/bench/{name}.py"
    return _run_script(script, peers.import_path(peers.COMPATIBLE), arguments)
