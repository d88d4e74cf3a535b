"""The build's targets, and the rules that Bazel holds their dependencies to."""

from __future__ import annotations

import dataclasses
import os
import re
from pathlib import Path
from typing import Iterator, Mapping, Sequence

from devtool.console import DevError

_INCLUDE = re.compile(rb'^\s*#\s*(?:include|define \w+)\s+"([^"]+)"', re.MULTILINE)


@dataclasses.dataclass(frozen=True, eq=False)
class Target:
    """A rule, with Bazel's names for its attributes. Labels are absolute."""

    kind: str
    package: str
    name: str
    srcs: Sequence[str] = ()
    hdrs: Sequence[str] = ()
    textual_hdrs: Sequence[str] = ()
    deps: Sequence[str] = ()
    data: Sequence[str] = ()
    copts: Sequence[str] = ()
    local_defines: Sequence[str] = ()
    linkopts: Sequence[str] = ()
    additional_linker_inputs: Sequence[str] = ()
    alwayslink: bool = False
    linkshared: bool = False
    linkstatic: bool = True
    outs: Sequence[str] = ()
    tools: Sequence[str] = ()
    cmd: str = ""
    size: str = ""
    tags: Sequence[str] = ()
    testonly: bool = False
    visibility: Sequence[str] = ()

    @property
    def label(self) -> str:
        return f"//{self.package}:{self.name}"

    @property
    def code(self) -> list[str]:
        return [*self.srcs, *self.hdrs, *self.textual_hdrs]

    @property
    def compiled(self) -> list[str]:
        is_cpp = self.kind.startswith("cc_")
        return [label for label in self.srcs if is_cpp and label.endswith((".c", ".cc"))]

    @property
    def inputs(self) -> list[str]:
        return [*self.code, *self.deps, *self.data, *self.additional_linker_inputs, *self.tools]


def absolute_label(label: str, package: str) -> str:
    if not label.startswith(("//", "@")):
        return f"//{package}:{label.lstrip(':')}"
    return label if ":" in label else f"{label}:{label.rpartition('/')[2]}"


def path_of(label: str) -> str:
    """Relative to the checkout, or to the folder of outputs."""
    return label.partition("//")[2].replace(":", "/").lstrip("/")


def quoted_includes(file: Path) -> list[str]:
    """Whatever their conditions. A macro that is defined as a quoted name may be one too."""
    return [os.fsdecode(name) for name in _INCLUDE.findall(file.read_bytes())]


class Graph:
    def __init__(
        self, root: Path, targets: Mapping[str, Target], exported: Mapping[str, Sequence[str]]
    ) -> None:
        self.root = root
        self.targets = targets
        self.generators = {out: target for target in targets.values() for out in target.outs}
        self._exported = exported

    def closure(self, target: Target) -> list[Target]:
        """`target` and the project's libraries under it, each before those that it needs."""
        order: dict[Target, None] = {}

        def visit(each: Target, path: Sequence[Target]) -> None:
            if each in path:
                cycle = " -> ".join(step.label for step in (*path[path.index(each) :], each))
                raise DevError(f"the dependencies form a cycle: {cycle}")
            if each not in order:
                for label in reversed(each.deps):
                    if label in self.targets:
                        visit(self.targets[label], (*path, each))
                order[each] = None

        visit(target, ())
        return list(reversed(order))

    def faults(self) -> Iterator[str]:
        """What Bazel would refuse, but for the other repositories' labels."""
        for target in self.targets.values():
            for label in target.inputs:
                fault = label.startswith("//") and self._fault_in_use(target, label)
                if fault:
                    yield f"{target.label} names {label}, which {fault}"
            if target.compiled:
                yield from self._undeclared_headers(target)

    def _fault_in_use(self, user: Target, label: str) -> str:
        used = self.targets.get(label) or self.generators.get(label)
        if not used and not (self.root / path_of(label)).is_file():
            return "is no target or file"
        visibility = used.visibility if used else self._exported.get(label, ())
        if not label.startswith(f"//{user.package}:") and not _admits(visibility, user.package):
            return "is not visible to it: see the layers in docs/internals/architecture.md"
        return "is only for tests" if used and used.testonly and not user.testonly else ""

    def _undeclared_headers(self, target: Target) -> Iterator[str]:
        declared = {path_of(label) for each in self.closure(target) for label in each.code}
        generated = set(map(path_of, self.generators))
        for label in target.code:
            file = self.root / path_of(label)
            for name in quoted_includes(file) if file.is_file() else []:
                if name not in declared and (name in generated or (self.root / name).is_file()):
                    yield f"{path_of(label)} includes {name}, which no dep of {target.label} has"


def _admits(visibility: Sequence[str], package: str) -> bool:
    for entry in visibility:
        granted, _, scope = entry[2:].partition(":")
        below = scope == "__subpackages__" and (not granted or package.startswith(f"{granted}/"))
        if entry == "//visibility:public" or granted == package or below:
            return True
    return False
