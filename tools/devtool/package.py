"""Lays out the `tensortap` package as it is installed, building only if its sources changed."""

from __future__ import annotations

import shutil
import uuid
from pathlib import Path
from typing import Sequence

from devtool import checkout, conda, store
from devtool.build import Build
from devtool.console import say

PROGRAMS = {
    "tensortap": "//tools/cli:tensortap",
    "tensortapd": "//daemon:tensortapd",
    "tensortap-link": "//client/link:tensortap-link",
}
_LIBRARIES = {
    "libtensortap.so": "//client:libtensortap.so",
    "libtensortap_ascend.so": "//hooks/ascend:libtensortap_ascend.so",
    "libtensortap_preload.so": "//hooks/preload:libtensortap_preload.so",
}


def extension_name(python_version: str) -> str:
    digits = python_version.replace(".", "")
    return f"_native.cpython-{digits}-{conda.architecture()}-linux-gnu.so"


def native_files(python_versions: Sequence[str]) -> Path:
    """A folder with the package's compiled files, which find their libraries in the dev home."""
    key = _sources_key(python_versions)
    folder = store.home() / "builds" / key
    if store.is_made(folder):
        return store.ensure_transient(folder, lambda _: None)
    say("building tensortap")
    build = Build(python_versions)
    with build.exclusive():
        outputs = _build(build, python_versions)
        if _sources_key(python_versions) != key:
            # Edited during the build: the result matches neither state, so it is never reused.
            folder = folder.with_name(uuid.uuid4().hex[:16])
        return store.ensure_transient(folder, lambda _: _copy_outputs(outputs, folder))


def lay_out(native: Path, package: Path) -> None:
    """Fills the folder `package` with a `native_files` folder and the Python sources."""
    for source in checkout.files_under([native]):
        _copy(source, package / source.relative_to(native))
    for source in checkout.python_package_files():
        _copy(source, package / source.relative_to(checkout.PYTHON_PACKAGE))


def _sources_key(python_versions: Sequence[str]) -> str:
    interpreted = set(checkout.python_package_files())
    sources = [file for file in checkout.product_files() if file not in interpreted]
    return store.key_of(store.key_of_files(sources), conda.architecture(), list(python_versions))


def _build(build: Build, python_versions: Sequence[str]) -> dict[str, Path]:
    """Returns each file's source by its place in the package."""
    labels = {f"bin/{name}": label for name, label in PROGRAMS.items()}
    labels.update({f"lib/{name}": label for name, label in _LIBRARIES.items()})
    for version in python_versions:
        labels[extension_name(version)] = f"//hooks:{conda.python_tag(version)}/_native.so"
    return {
        **dict(zip(labels, build.build(labels.values()))),
        "include/tensortap.h": checkout.ROOT / "client/tensortap.h",
        "include/tensortap_ascend.h": checkout.ROOT / "hooks/ascend/tensortap_ascend.h",
    }


def _copy_outputs(outputs: dict[str, Path], folder: Path) -> None:
    for place, source in outputs.items():
        _copy(source, folder / place)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    target.chmod(0o755 if source.stat().st_mode & 0o100 else 0o644)
