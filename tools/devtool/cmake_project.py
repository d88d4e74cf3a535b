"""Writes the targets out as a CMake project.

Beside CMakeLists.txt, `checkout` links to the sources, `generated` has what the genrules make,
and `bin` has what is linked, laid out as in bazel-bin.
"""

from __future__ import annotations

import re
import shlex
from pathlib import Path
from typing import Iterator

from devtool import flags
from devtool.targets import Graph, Target, path_of

_PREAMBLE = """\
# Written by tools/dev from the BUILD.bazel files. Edit those.
cmake_minimum_required(VERSION 3.28)
project(tensortap C CXX)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_SKIP_RPATH ON)
# Linking is by the C driver, and each target says how it wants libstdc++.
set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "")
set(CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES "")
"""


def cmake_name(label: str) -> str:
    return re.sub("[/:]", ".", label[2:])


class Project:
    def __init__(self, folder: Path, graph: Graph, options: flags.Flags, prefix: Path) -> None:
        self._folder = folder
        self._graph = graph
        self._flags = options
        self._prefix = prefix

    def write(self) -> None:
        lines = [_PREAMBLE]
        for target in self._graph.targets.values():
            if target.kind == "genrule":
                lines += self._generator(target)
            elif target.kind != "filegroup" and self._flags.can_build(target):
                lines += self._code(target)
        _write_if_changed(self._folder / "CMakeLists.txt", "\n".join(lines) + "\n")

    def file(self, label: str) -> Path:
        """Where a source file, a generated one or a target's output is."""
        if label.startswith("@conda"):
            return self._prefix / path_of(label)
        target = self._graph.targets.get(label)
        if target:
            name = f"lib{target.name}.a" if target.kind == "cc_library" else target.name
            return self._folder / "bin" / target.package / name
        tree = "generated" if label in self._graph.generators else "checkout"
        return self._folder / tree / path_of(label)

    def _generator(self, target: Target) -> Iterator[str]:
        def locate(label: str) -> str:
            # protoc names its outputs after the path that it is given.
            is_source = label.startswith("//") and label not in self._graph.generators
            return path_of(label) if is_source else str(self.file(label))

        name, outputs = cmake_name(target.label), list(map(self.file, target.outs))
        variables = {"@": str(outputs[0]), "(GENDIR)": str(self._folder / "generated")}
        command = flags.expand(target.cmd, target, locate, variables)
        script = self._folder / "scripts" / name
        _write_if_changed(script, f"set -euo pipefail\ncd {self._folder}/checkout\n{command}\n")
        inputs = [script, *map(self.file, target.inputs)]
        rule = ["OUTPUT", *map(str, outputs), "COMMAND", "bash", str(script), "VERBATIM"]
        yield _call("add_custom_command", *rule, "DEPENDS", *inputs)
        yield _call("add_custom_target", name, "DEPENDS", *outputs)

    def _code(self, target: Target) -> Iterator[str]:
        name, output = cmake_name(target.label), self.file(target.label)
        sources = list(map(self.file, target.compiled))
        if target.kind == "cc_library" and not sources:
            return
        if not sources:  # All its code is in its deps, and CMake wants a source.
            sources = [self._folder / "empty.c"]
            _write_if_changed(sources[0], "")
        if target.kind == "cc_library":
            yield _call("add_library", name, "STATIC", *sources)
        elif target.linkshared:
            yield _call("add_library", name, "MODULE", *sources)
        else:
            yield _call("add_executable", name, *sources)
        if target.kind != "cc_library":
            yield from self._linking(target)
        places = (f"{kind}_OUTPUT_DIRECTORY" for kind in ("ARCHIVE", "LIBRARY", "RUNTIME"))
        yield _call(
            "set_target_properties",
            *(name, "PROPERTIES", "PREFIX", "", "SUFFIX", "", "OUTPUT_NAME", output.name),
            *("DEFINE_SYMBOL", "", "LINKER_LANGUAGE", "C"),
            *(word for place in places for word in (place, output.parent)),
        )
        # Relative to the binary folder, so that ccache serves every checkout.
        options = [*self._flags.compiling(target), "-iquote../checkout", "-iquote../generated"]
        cpp_only = (f"$<$<COMPILE_LANGUAGE:CXX>:{flag}>" for flag in self._flags.cpp_only)
        yield _call(
            "target_compile_options", name, "PRIVATE", f"SHELL:{shlex.join(options)}", *cpp_only
        )
        code = (label for each in self._graph.closure(target) for label in each.code)
        needed = {self._graph.generators[f].label for f in code if f in self._graph.generators}
        needed.update(label for label in target.inputs if self._is_program(label))
        if needed:
            yield _call("add_dependencies", name, *map(cmake_name, sorted(needed)))

    def _linking(self, target: Target) -> Iterator[str]:
        name = cmake_name(target.label)
        archives = [
            f"$<LINK_LIBRARY:{'WHOLE_ARCHIVE' if each.alwayslink else 'DEFAULT'},"
            f"{cmake_name(each.label)}>"
            for each in self._graph.closure(target)[1:]
            if each.compiled
        ]
        shared = [self.file(label) for label in target.srcs if self._is_program(label)]
        # In a file, where neither CMake nor a shell can reorder them or expand $ORIGIN.
        last = self._folder / "linking" / name
        options = self._flags.linking(target, lambda label: str(self.file(label)))
        _write_if_changed(last, shlex.join(options))
        position = [] if target.linkshared else ["-pie"]
        yield _call("target_link_options", name, "PRIVATE", *flags.LINKING, *position)
        yield _call(
            "target_link_libraries",
            name,
            "PRIVATE",
            *archives,
            *shared,
            f"-pass-exit-codes @{last}",
        )
        scripts = map(self.file, target.additional_linker_inputs)
        yield _call("set_property", "TARGET", name, "PROPERTY", "LINK_DEPENDS", last, *scripts)
        for label in target.data:
            link = Path(f"{self.file(target.label)}.runfiles/tensortap", path_of(label))
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.is_symlink():
                link.symlink_to(self.file(label))

    def _is_program(self, label: str) -> bool:
        return label in self._graph.targets and self._graph.targets[label].kind == "cc_binary"


def _call(command: str, *arguments: str | Path) -> str:
    return f"{command}({' '.join(f'[=[{argument}]=]' for argument in arguments)})"


def _write_if_changed(file: Path, text: str) -> None:
    """Ninja goes by dates."""
    if not file.exists() or file.read_text() != text:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
