"""`tools/dev lint` and `tools/dev format`."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path
from typing import Callable, Sequence

from devtool import checkout, conda, store, tidy
from devtool.checkout import ROOT
from devtool.console import Command, DevError, say

_WORKFLOWS = ROOT / ".github/workflows"
_CPP_SUFFIXES = (".c", ".cc", ".h")
# These warnings ask for rules_cc and rules_shell, which Bazel would have to download.
_BUILT_IN_RULES = (
    "cc-binary",
    "cc-common",
    "cc-info",
    "cc-library",
    "cc-test",
    "cc-toolchain",
    "sh-binary",
    "sh-test",
)
_WARNINGS = "--warnings=" + ",".join(f"-native-{rule}" for rule in _BUILT_IN_RULES)


class _Files:
    """The code under `paths`, or all of it, by language."""

    def __init__(self, paths: Sequence[Path]) -> None:
        files = everything = checkout.code_files() + checkout.files_under([_WORKFLOWS])
        wanted = [path.resolve() for path in paths]
        for path in wanted:
            if not path.exists() or ROOT not in (path, *path.parents):
                raise DevError(f"{path} is not a file or folder in {ROOT}.")
        if wanted:
            files = sorted(set(files).intersection(checkout.files_under(wanted)))
        self.cpp = [file for file in files if file.suffix in _CPP_SUFFIXES]
        # clang-tidy sees the GPU's code through the headers that the host compiles too.
        self.format_only = [file for file in files if file.suffix in (".cu", ".proto")]
        self.bazel = [f for f in files if f.suffix in (".bazel", ".bzl") or f.name == "WORKSPACE"]
        self.python = [f for f in files if f.suffix in (".py", ".pyi") or f == ROOT / "tools/dev"]
        # tsc checks a page as a whole, so a change to any script checks every page.
        has_scripts = any(f.suffix == ".js" or f.name == "tsconfig.json" for f in files)
        self.pages = [f for f in everything if f.name == "tsconfig.json" and has_scripts]
        self.workflows = [file for file in files if file.parent == _WORKFLOWS]
        self.typed = [f for f in self.python if f.suffix and ROOT / "test" not in f.parents]


def check(paths: Sequence[Path]) -> list[str]:
    """Runs every linter and returns the names of those that found something."""
    files = _Files(paths)
    tools = conda.environment("lint")
    linters: list[tuple[str, list[Path], Callable[[list[Path]], bool]]] = [
        (
            "clang-format",
            files.cpp + files.format_only,
            _tool("clang-format", "--dry-run", "--Werror"),
        ),
        ("buildifier", files.bazel, _tool("buildifier", "--mode=check", "--lint=warn", _WARNINGS)),
        ("ruff format", files.python, _tool("ruff", "format", "--check", "--quiet")),
        ("ruff check", files.python, _tool("ruff", "check", "--quiet")),
        ("mypy", files.typed, _mypy),
        ("tsc", files.pages, _tsc),
        ("actionlint", files.workflows, _actionlint),
        ("clang-tidy", files.cpp, lambda sources: tidy.check(tools, sources)),
    ]
    failed = []
    for name, sources, passes in linters:
        if sources:
            say(f"{name}: {len(sources)} files")
            try:
                if not passes(sources):
                    failed.append(name)
            except DevError as error:
                say(str(error))
                failed.append(name)
    say(f"lint failed: {', '.join(failed)}" if failed else "lint passed")
    return failed


def reformat(paths: Sequence[Path]) -> bool:
    files = _Files(paths)
    formatters = [
        (files.cpp + files.format_only, _tool("clang-format", "-i")),
        (files.bazel, _tool("buildifier")),
        (files.python, _tool("ruff", "check", "--select=I", "--fix", "--quiet")),
        (files.python, _tool("ruff", "format", "--quiet")),
    ]
    results = [run(sources) for sources, run in formatters if sources]
    return all(results)


def _tool(name: str, *options: str) -> Callable[[list[Path]], bool]:
    return lambda files: _passes([conda.environment("lint") / "bin" / name, *options], files)


def _mypy(files: list[Path]) -> bool:
    # In the frameworks' environment, as it reads torch's annotations.
    python = conda.environment("python") / "bin/python"
    cache = store.home() / "mypy" / store.key_of(str(ROOT))
    return _passes([python, "-I", "-m", "mypy", f"--cache-dir={cache}"], files)


def _actionlint(files: list[Path]) -> bool:
    programs = conda.environment("workflows") / "bin"
    return _passes([programs / "actionlint", f"-shellcheck={programs / 'shellcheck'}"], files)


def _tsc(configs: list[Path]) -> bool:
    # bin/tsc is a wrapper that works only in an activated environment.
    prefix = conda.environment("javascript")
    compiler = prefix / "lib/node_modules/typescript/bin/tsc"
    command: Command = [prefix / "bin/node", compiler, "--project"]
    results = [_passes(command, [config]) for config in configs]
    return all(results)


def _passes(command: Command, files: Sequence[Path]) -> bool:
    names = [os.path.relpath(file, ROOT) for file in files]
    return subprocess.run([*command, *names], cwd=ROOT, check=False).returncode == 0
