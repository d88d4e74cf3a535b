"""`tools/dev arm`: cross-compiles what runs inside a trainer, and tests it under QEMU.

The build supplies the sources and the flags. Its own toolchain stays the host's.
"""

from __future__ import annotations

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Sequence

from devtool import conda, store
from devtool.build import Build
from devtool.checkout import ROOT
from devtool.console import DevError, say
from devtool.units import Unit, header_folders, units_of

_TRIPLE = "aarch64-conda-linux-gnu"
_EXTENSION = f"//hooks:{conda.python_tag(conda.DEFAULT_PYTHON)}/_native.so"
_LIBRARIES = (
    "//client:libtensortap.so",
    "//hooks/ascend:libtensortap_ascend.so",
    "//hooks/preload:libtensortap_preload.so",
    _EXTENSION,
)
_TESTS = ("//test/client:ring_test", "//test/client/stats:stats_test")
_CATCH2_HEADERS = (
    "catch_message.hpp",
    "catch_test_macros.hpp",
    "generators/catch_generators.hpp",
    "generators/catch_generators_range.hpp",
)


def run() -> bool:
    if conda.architecture() == "aarch64":
        raise DevError("this machine is Arm itself, so run `tools/dev test`.")
    builder = _Builder()
    for label in _LIBRARIES:
        # An extension gets Python's own functions from the program that loads it.
        complete = [] if label == _EXTENSION else ["-Wl,--no-undefined"]
        builder.link(label, ["-shared", "-static-libstdc++", "-static-libgcc", *complete])
    return all([builder.test(label) for label in _TESTS])  # noqa: C419


class _Builder:
    def __init__(self) -> None:
        self._tools = conda.environment("arm")
        self._libraries = conda.foreign_environment("arm-libraries", "aarch64") / "lib"
        self._build = Build()
        self._folder = store.ensure(store.home() / "arm" / self._tools.name, self._prepare)

    def link(self, label: str, options: Sequence[str | Path]) -> Path:
        say(f"building {label}")
        graph = self._build.graph
        units = units_of(self._build, graph.closure(graph.targets[label]))
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            objects = list(pool.map(self._compile, units))
        output = self._folder / Path(label.partition(":")[2]).name
        self._run("g++", [*objects, *options, "-pthread", "-ldl", "-o", output])
        return output

    def test(self, label: str) -> bool:
        abseil = sorted(self._libraries.glob("libabsl_*.so"))
        paths = [f"-L{self._libraries}", f"-Wl,-rpath,{self._libraries}"]
        main = self._folder / "main.o"
        program = self.link(label, [main, *paths, "-Wl,--as-needed", *abseil, "-lz"])
        say(f"running {label} under QEMU")
        emulator = [
            f"{self._tools}/bin/qemu-execve-aarch64",
            "-L",
            f"{self._tools}/{_TRIPLE}/sysroot",
        ]
        return subprocess.run([*emulator, str(program)], check=False).returncode == 0

    def _prepare(self, folder: Path) -> None:
        """Presents Catch2's single header under the names that its version 3 has."""
        header = f'#include "{self._tools}/include/catch2/catch.hpp"\n'
        for name in _CATCH2_HEADERS:
            (folder / "catch2" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "catch2" / name).write_text(f"#pragma GCC system_header\n{header}")
        (folder / "main.cc").write_text(f"#define CATCH_CONFIG_MAIN\n{header}")
        self._run("g++", ["-std=c++20", "-c", folder / "main.cc", "-o", folder / "main.o"])

    def _compile(self, unit: Unit) -> Path:
        output = self._folder / f"{store.key_of(unit.flags, store.key_of_files(unit.inputs))}.o"
        if not output.exists():
            unfinished = output.with_suffix(".part")
            folders = [f"-I{self._folder}", *header_folders(self._build)]
            self._run("gcc", [*folders, *unit.flags, "-c", unit.source, "-o", unfinished])
            unfinished.replace(output)
        return output

    def _run(self, program: str, arguments: Sequence[str | Path]) -> None:
        command = [self._tools / f"bin/{_TRIPLE}-{program}", *arguments]
        variables = {"PATH": os.defpath}
        if subprocess.run(command, cwd=ROOT, env=variables, check=False).returncode:
            raise DevError("the cross-compiler failed; its errors are above.")
