"""The source tree: where it is, what files it has, and its version."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Iterable

from devtool.console import DevError

ROOT = Path(__file__).resolve().parents[2]
ENVIRONMENTS = ROOT / "tools/environments"
# These two folders are installed as one package. The second holds what never runs in a trainer.
_PYTHON_PACKAGE = (ROOT / "hooks/tensortap", ROOT / "tools/python/tensortap")
# Optional material beside the checkout: conformance scenarios, workloads and sample dumps.
SHARED = ROOT.parent / "shared"

PRODUCT_FOLDERS = ("client", "common", "daemon", "hooks", "proto", "tools")
_BUILD_FILES = (".bazelrc", ".bazelversion", "BUILD.bazel", "WORKSPACE", "environment.yml")


def files_under(paths: Iterable[Path]) -> list[Path]:
    """Lists files without needing git, leaving out caches and what is hidden inside folders."""
    found = set()
    for path in paths:
        if path.is_file():
            found.add(path)
        for folder, subfolders, names in os.walk(path):
            subfolders[:] = [name for name in subfolders if not name.startswith((".", "__pyc"))]
            found.update(Path(folder, name) for name in names if not name.startswith("."))
    return sorted(path for path in found if path.is_file())


def product_files() -> list[Path]:
    """Everything that the product is built from."""
    return files_under(ROOT / name for name in PRODUCT_FOLDERS + _BUILD_FILES)


def code_files() -> list[Path]:
    return product_files() + files_under([ROOT / "test"])


def python_package_files() -> list[Path]:
    wanted = (".py", ".pyi", ".typed")
    return [path for path in files_under(_PYTHON_PACKAGE) if path.suffix in wanted]


def place_in_package(file: Path) -> Path:
    return next(file.relative_to(folder) for folder in _PYTHON_PACKAGE if folder in file.parents)


def version() -> str:
    header = ROOT / "proto/version.h"
    match = re.search(r'kVersion\[\] = "([^"]+)"', header.read_text())
    if not match:
        raise DevError(f'{header} has no line of the form `kVersion[] = "1.2.3"`.')
    return match[1]
