"""Reads the Bazel files, which define the build, without running Bazel.

The Starlark that they use is also Python. Anything else of Bazel's is refused by name.
"""

from __future__ import annotations

import functools
import traceback
import types
from pathlib import Path
from typing import Any, Sequence

from devtool import checkout
from devtool.console import DevError
from devtool.targets import Graph, Target, absolute_label, path_of

_KINDS = ("cc_binary", "cc_library", "cc_test", "filegroup", "genrule")
_LABEL_LISTS = (
    "additional_linker_inputs",
    "data",
    "deps",
    "hdrs",
    "outs",
    "srcs",
    "textual_hdrs",
    "tools",
)


def read_graph(root: Path, clang_command: str) -> Graph:
    """Every target under `root`, with `clang_command` as the @clang repository's."""
    reader = _Reader(root, clang_command)
    for file in checkout.files_under(root / name for name in (*checkout.PRODUCT_FOLDERS, "test")):
        if file.name == "BUILD.bazel":
            reader.read_package(file)
    return Graph(root, reader.targets, reader.exported)


def read_conda_libraries(root: Path) -> dict[str, list[str]]:
    """The pkg-config packages and -l flags of each target of @conda."""
    found: dict[str, list[str]] = {}

    def conda_repository(name: str, header_only: list[str], libraries: dict[str, str]) -> None:
        found.update({f"@{name}//:{library}": [] for library in header_only})
        found.update({f"@{name}//:{key}": words.split() for key, words in libraries.items()})

    def ignore(*_: object, **__: object) -> None:
        pass

    def load(_: str, *names: str) -> None:
        scope.update(dict.fromkeys(names, ignore), conda_repository=conda_repository)

    scope: dict[str, Any] = {"load": load, "__embedded_dir__": ""}
    scope.update(dict.fromkeys(("workspace", "local_repository", "local_config_platform"), ignore))
    _execute(root / "WORKSPACE", scope)
    return found


def read_options(root: Path, name: str, config: str = "") -> list[str]:
    """The values that .bazelrc gives the option `name`, with those of --config=`config` last."""
    lines = [line.partition("#")[0].split() for line in (root / ".bazelrc").read_text().split("\n")]

    def values_in(section: str) -> list[str]:
        values = []
        for words in lines:
            for word in words[1:] if words[:1] == [section] else []:
                option, _, value = word.partition("=")
                if option == "--config":
                    values += values_in(f"build:{value}")
                elif option == f"--{name}":
                    values.append(value)
        return values

    return values_in("build") + (values_in(f"build:{config}") if config else [])


class _Reader:
    def __init__(self, root: Path, clang_command: str) -> None:
        self.targets: dict[str, Target] = {}
        self.exported: dict[str, Sequence[str]] = {}
        self._root = root
        self._package = ""
        self._defaults: dict[str, Any] = {}
        self._rules = {kind: functools.partial(self._rule, kind) for kind in _KINDS}
        self._modules: dict[str, dict[str, Any]] = {
            "@clang//:command.bzl": {"CLANG": clang_command}
        }

    def read_package(self, file: Path) -> None:
        self._package, self._defaults = str(file.parent.relative_to(self._root)), {}
        scope: dict[str, Any] = {"package": self._set_defaults, "exports_files": self._export}
        scope.update(self._rules, glob=self._glob, load=functools.partial(self._load, scope))
        _execute(file, scope)

    def _load(self, scope: dict[str, Any], label: str, *names: str) -> None:
        label = absolute_label(label, self._package)
        if label not in self._modules:
            module: dict[str, Any] = {"native": types.SimpleNamespace(**self._rules)}
            module["load"] = functools.partial(self._load, module)
            _execute(self._root / path_of(label), module)
            self._modules[label] = module
        scope.update({name: self._modules[label][name] for name in names})

    def _set_defaults(
        self, default_visibility: Sequence[str] = (), default_testonly: bool = False
    ) -> None:
        self._defaults = {"visibility": default_visibility, "testonly": default_testonly}

    def _export(
        self, names: list[str], visibility: Sequence[str] = ("//visibility:public",)
    ) -> None:
        self.exported.update(dict.fromkeys(self._labels(names), visibility))

    def _glob(self, include: list[str], exclude: Sequence[str] = ()) -> list[str]:
        folder = self._root / self._package

        def matches(patterns: Sequence[str]) -> set[str]:
            files = (file for pattern in patterns for file in folder.glob(pattern))
            return {str(file.relative_to(folder)) for file in files if file.is_file()}

        return sorted(matches(include) - matches(exclude))

    def _rule(self, kind: str, name: str, **given: Any) -> None:
        attributes = {**self._defaults, **given}
        for key in _LABEL_LISTS:
            attributes[key] = self._labels(attributes.get(key, ()))
        if kind == "cc_test":
            attributes["testonly"] = True
        target = Target(kind, self._package, name, **attributes)
        if self.targets.setdefault(target.label, target) is not target:
            raise ValueError(f"there are two targets named {name}")

    def _labels(self, names: Sequence[str]) -> list[str]:
        return [absolute_label(name, self._package) for name in names]


def _execute(file: Path, scope: dict[str, Any]) -> None:
    try:
        exec(compile(file.read_bytes(), str(file), "exec"), scope)
    except DevError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = "".join([f":{each.lineno}" for each in frames if each.filename == str(file)][:1])
        raise DevError(
            f"{file}{line}: {error}. If Bazel accepts this, add it to tools/devtool/build_files.py."
        ) from error
