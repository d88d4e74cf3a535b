"""Lays out the `tensortap` package as it is installed, building only if its sources changed."""

from __future__ import annotations

import shutil
import tempfile
import uuid
from pathlib import Path
from typing import Sequence

from devtool import bazel, checkout, conda, store
from devtool.console import say

_HEADERS = ("client/tensortap.h", "hooks/ascend/tensortap_ascend.h")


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
    with bazel.exclusive(), tempfile.TemporaryDirectory() as scratch:
        for version in python_versions:
            # The default needs no flag, and a change of flags makes Bazel analyse everything again.
            options = [] if version == conda.DEFAULT_PYTHON else [f"--define=python={version}"]
            place(bazel.build(["//:package"], *options), version, Path(scratch))
        if _sources_key(python_versions) != key:
            # A source changed during the build, so the result must never be used again.
            folder = folder.with_name(uuid.uuid4().hex[:16])
        return store.ensure_transient(folder, lambda _: _copy_folder(Path(scratch), folder))


def place(outputs: Sequence[Path], python_version: str, folder: Path) -> None:
    """Copies the files of //:package, and the C headers, to their places under `folder`."""
    for output in outputs:
        if output.name == "_native.so":
            _copy(output, folder / extension_name(python_version))
        else:
            _copy(output, folder / ("lib" if output.suffix == ".so" else "bin") / output.name)
    for header in _HEADERS:
        _copy(checkout.ROOT / header, folder / "include" / Path(header).name)


def lay_out(native: Path, package: Path) -> None:
    """Fills the folder `package` with a `native_files` folder and the Python sources."""
    for source in checkout.files_under([native]):
        _copy(source, package / source.relative_to(native))
    for source in checkout.python_package_files():
        _copy(source, package / checkout.place_in_package(source))


def _sources_key(python_versions: Sequence[str]) -> str:
    interpreted = set(checkout.python_package_files())
    sources = [file for file in checkout.product_files() if file not in interpreted]
    return store.key_of(store.key_of_files(sources), conda.architecture(), list(python_versions))


def _copy_folder(source: Path, target: Path) -> None:
    shutil.copytree(source, target)
    target.chmod(0o755)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    target.chmod(0o755 if source.stat().st_mode & 0o100 else 0o644)
