"""The compiler's and the linker's flags for a target, as Bazel would give them."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path
from typing import Callable, Iterable, Mapping

from devtool import build_files
from devtool.console import DevError, output_of
from devtool.targets import Graph, Target, absolute_label

# What Bazel's own GCC toolchain adds in the mode `opt`, with --force_pic.
_COMPILING = (
    *("-U_FORTIFY_SOURCE", "-D_FORTIFY_SOURCE=1", "-fstack-protector", "-fno-omit-frame-pointer"),
    *("-Wno-free-nonheap-object", "-g0", "-O2", "-ffunction-sections", "-fdata-sections", "-fPIC"),
)
LINKING = ("-fuse-ld=lld", "-Wl,--no-as-needed", "-Wl,-z,relro,-z,now", "-Wl,--gc-sections")
_RUNTIME_LIBRARIES = ("-Wl,--as-needed", "-lstdc++", "-lm")
_VARIABLE = re.compile(r"\$(?:\(location ([^)]+)\)|(\(\w+\)|.))")


@dataclasses.dataclass(frozen=True)
class Library:
    """A target of another repository."""

    compiling: list[str]
    linking: list[str] = dataclasses.field(default_factory=list)


def conda_libraries(root: Path, prefix: Path) -> dict[str, Library]:
    """What tools/bazel/conda.bzl makes of the environment at `prefix`."""
    variables = {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig:{prefix}/share/pkgconfig"}

    def library(words: list[str]) -> Library:
        headers = [f"-isystem{prefix}/include"]
        if not words:
            return Library(headers)
        plain = [word for word in words if word.startswith("-l")]
        packages = [word for word in words if word not in plain]
        cflags, libs = (
            output_of([prefix / "bin/pkg-config", kind, *packages], variables).split()
            for kind in ("--cflags", "--libs")
        )
        defines = [flag for flag in cflags if flag.startswith("-D")]
        linking = ["-Wl,--as-needed", *plain, *libs, f"-Wl,-rpath,{prefix}/lib"]
        return Library(headers + defines, linking)

    return {
        label: library(words) for label, words in build_files.read_conda_libraries(root).items()
    }


def expand(
    text: str, target: Target, locate: Callable[[str], str], variables: Mapping[str, str]
) -> str:
    """Fills in `$(location LABEL)`, `$$` and `variables`, whose keys lack the dollar."""

    def value(match: re.Match[str]) -> str:
        if match[1]:
            return locate(absolute_label(match[1], target.package))
        if match[2] != "$" and match[2] not in variables:
            raise DevError(f"{target.label} uses {match[0]}, which tools/dev does not know.")
        return variables.get(match[2], "$")

    return _VARIABLE.sub(value, text)


class Flags:
    def __init__(self, graph: Graph, libraries: Mapping[str, Library], config: str) -> None:
        self._graph = graph
        self._libraries = libraries
        self._copts, self.cpp_only, self._linkopts = (
            build_files.read_options(graph.root, name, config)
            for name in ("copt", "cxxopt", "linkopt")
        )

    def can_build(self, target: Target) -> bool:
        """An extension can't be, without the headers of its Python."""
        labels = (label for each in self._graph.closure(target) for label in each.deps)
        return all(label in self._libraries for label in labels if label.startswith("@cpython"))

    def compiling(self, target: Target) -> list[str]:
        """For C and C++ alike, without the folders of the project's own headers."""
        libraries = self._libraries_under(target)
        external = sorted({flag for library in libraries for flag in library.compiling})
        defines = [f"-D{define}" for define in target.local_defines]
        return [*_COMPILING, *external, *defines, *self._copts, *target.copts]

    def linking(self, target: Target, locate: Callable[[str], str]) -> list[str]:
        """What follows the archives."""
        own = [
            expand(option, each, locate, {})
            for each in self._graph.closure(target)
            for option in each.linkopts
        ]
        external = [flag for library in self._libraries_under(target) for flag in library.linking]
        return [*own, *external, *_RUNTIME_LIBRARIES, *self._linkopts]

    def _libraries_under(self, target: Target) -> Iterable[Library]:
        labels = (label for each in self._graph.closure(target) for label in each.deps)
        for label in dict.fromkeys(label for label in labels if label.startswith("@")):
            if label not in self._libraries:
                raise DevError(f"{target.label} needs {label}, which WORKSPACE does not name.")
            yield self._libraries[label]
