"""Asks Bazel how it compiles each source file, for clang-tidy."""

from __future__ import annotations

import dataclasses
import functools
import json
import re
from pathlib import Path

from devtool import bazel
from devtool.checkout import ROOT

_QUOTED_INCLUDE = re.compile(r'^\s*#\s*include "([^"]+)"', re.MULTILINE)
_OUTPUT_OPTIONS = ("-c", "-o", "-MF")


@dataclasses.dataclass
class Unit:
    """A source file, its flags, and the project's files that compiling it reads.

    The flags are for a compiler that runs in Bazel's execution root.
    """

    source: Path
    flags: list[str]
    inputs: list[Path]


def units() -> list[Unit]:
    """Lists the checkout's sources, after building the generated headers that they need."""
    generators = bazel.output(
        "query", 'kind("genrule|joined_source|precompiled_header", //...)'
    ).split()
    bazel.build([*generators, "@cpython//:headers"])
    answer = bazel.output("aquery", "--output=jsonproto", 'mnemonic("CppCompile", //...)')
    execution_root = Path(bazel.output("info", "execution_root").strip())
    found: dict[Path, Unit] = {}
    for action in json.loads(answer)["actions"]:
        arguments = action["arguments"][1:]
        for source in _sources(arguments[arguments.index("-c") + 1], execution_root):
            if source.exists() and source not in found:
                found[source] = Unit(source, _flags(arguments), _files_read_by(source))
    return sorted(found.values(), key=lambda unit: unit.source)


def _sources(compiled: str, execution_root: Path) -> list[Path]:
    """tools/bazel/joined_source.bzl makes one file that includes all of a target's files."""
    is_joined = compiled.endswith("_joined.cc")
    return _includes(execution_root / compiled) if is_joined else [ROOT / compiled]


def _flags(arguments: list[str]) -> list[str]:
    return [
        argument
        for previous, argument in zip(["", *arguments], arguments)
        if previous not in _OUTPUT_OPTIONS
        and argument not in (*_OUTPUT_OPTIONS, "-MD")
        and not argument.startswith("-frandom-seed")
    ]


def _files_read_by(source: Path) -> list[Path]:
    """The libraries' headers are left out, because the flags name their versions."""
    found = [source]
    for file in found:
        found += [header for header in _includes(file) if header not in found]
    return found


@functools.lru_cache(maxsize=None)
def _includes(file: Path) -> list[Path]:
    names = _QUOTED_INCLUDE.findall(file.read_text(encoding="utf-8", errors="replace"))
    # A generated header changes only with the .proto file that it comes from.
    paths = (ROOT / re.sub(r"(\.grpc)?\.pb\.h$", ".proto", name) for name in names)
    return [path for path in dict.fromkeys(paths) if path.is_file()]
