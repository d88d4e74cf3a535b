"""Builds the libraries and programs that the Python tests load, such as the simulated CANN."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Sequence

from devtool import bazel, store
from devtool.checkout import ROOT

VARIABLE = "TENSORTAP_TEST_PARTS"


def folder(test_folders: Sequence[str]) -> Path:
    """Builds the target `parts` of each folder that has one, and returns a folder of the files."""
    builds = {name: ROOT / name / "BUILD.bazel" for name in test_folders}
    labels = [
        f"//{name}:parts"
        for name, file in builds.items()
        if file.exists() and 'name = "parts"' in file.read_text(encoding="utf-8")
    ]
    with bazel.exclusive():
        return gather(bazel.build(labels) if labels else [])


def gather(files: Sequence[Path]) -> Path:
    """Copies `files` to one folder, where a later build can't change them under a running test."""

    def make(target: Path) -> None:
        target.mkdir()
        for file in files:
            shutil.copyfile(file, target / file.name)
            (target / file.name).chmod(0o755)

    return store.ensure_transient(store.home() / "parts" / store.key_of_files(files), make)
