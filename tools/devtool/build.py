"""Builds the Bazel files' targets with CMake, with nothing of the user's own toolchain in sight."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path
from typing import ContextManager, Iterable, Sequence

from devtool import build_files, conda, flags, store
from devtool.checkout import ROOT
from devtool.cmake_project import Project, cmake_name
from devtool.console import STDERR, DevError, output_of
from devtool.targets import Target

SANITIZERS = ("asan", "tsan")
_PASSED_THROUGH = ("HOME", "NO_COLOR", "TERM", "TMPDIR")


def has_outputs() -> bool:
    """Whether anything has been built for this checkout."""
    return store.is_made(_checkout_folder(""))


def discard_outputs() -> None:
    """The compiler's cache stays."""
    shutil.rmtree(_checkout_folder(""), ignore_errors=True)


class Build:
    """This checkout's build, which has the extension for each of `python_versions`."""

    def __init__(self, python_versions: Sequence[str] = (), sanitizer: str = "") -> None:
        self.prefix = conda.build_environment()
        self.graph = build_files.read_graph(ROOT, conda.clang_command(self.prefix))
        faults = list(self.graph.faults())
        if faults:
            raise DevError("\n  ".join(["the BUILD.bazel files need correcting:", *faults]))
        libraries = flags.conda_libraries(ROOT, self.prefix)
        for tag, headers in conda.python_headers(python_versions).items():
            libraries[f"@cpython//:headers_{tag}"] = flags.Library([f"-isystem{headers}"])
        self.flags = flags.Flags(self.graph, libraries, sanitizer)
        self._tools = conda.environment("cmake") / "bin"
        self._folder = store.ensure(_checkout_folder(sanitizer), store.bind_to_checkout)
        self._project = Project(self._folder, self.graph, self.flags, self.prefix)
        self.generated = self._folder / "generated"
        self.variables = {
            **{name: os.environ[name] for name in _PASSED_THROUGH if name in os.environ},
            "PATH": f"{self.prefix}/binutils:{self.prefix}/bin:{self._tools}:/usr/bin:/bin",
            "CCACHE_BASEDIR": str(self._folder),
            "CCACHE_CONFIGPATH": os.devnull,
            "CCACHE_DEPEND": "1",
            "CCACHE_DIR": str(store.home() / "ccache"),
        }

    def targets(self, *kinds: str) -> list[Target]:
        """Those that `//...` stands for."""
        targets = self.graph.targets.values()
        return [each for each in targets if each.kind in kinds and "manual" not in each.tags]

    def build(self, labels: Iterable[str]) -> list[Path]:
        """Returns the file of each program or library."""
        labels = list(labels)
        if not self.try_to_build(labels):
            raise DevError("the build failed; the errors are above.")
        return list(map(self.file, labels))

    def try_to_build(self, labels: Iterable[str], *, keep_going: bool = False) -> bool:
        options = ["--parallel", str(len(os.sched_getaffinity(0)))]
        options += ["--target", *map(cmake_name, labels), "--", "-k", "0" if keep_going else "1"]
        with store.locked(self._folder / "cmake"):
            self._project.write()
            if not (self._folder / "cmake/build.ninja").exists():
                self._configure()
            command = [str(self._tools / "cmake"), "--build", str(self._folder / "cmake"), *options]
            result = subprocess.run(
                command, env=self.variables, stdin=subprocess.DEVNULL, stdout=STDERR, check=False
            )
        return result.returncode == 0

    def file(self, label: str) -> Path:
        return self._project.file(label)

    def exclusive(self) -> ContextManager[None]:
        """Keeps other calls of tools/dev from replacing outputs that are yet to be read."""
        return store.locked(self._folder)

    def _configure(self) -> None:
        settings = {
            "C_COMPILER": conda.toolchain_program(self.prefix, "gcc"),
            "CXX_COMPILER": conda.toolchain_program(self.prefix, "g++"),
            "C_COMPILER_LAUNCHER": self._tools / "ccache",
            "CXX_COMPILER_LAUNCHER": self._tools / "ccache",
        }
        folders = ["-S", str(self._folder), "-B", str(self._folder / "cmake")]
        options = [f"-DCMAKE_{name}={value}" for name, value in settings.items()]
        output_of([self._tools / "cmake", "-G", "Ninja", *folders, *options], self.variables)


def _checkout_folder(sanitizer: str) -> Path:
    # CMake remembers its compilers, so new ones get a new folder.
    tools = store.key_of_files([ROOT / "environment.yml", ROOT / "tools/environments/cmake.yml"])
    return store.home() / "cmake" / store.key_of(str(ROOT), tools, sanitizer)
