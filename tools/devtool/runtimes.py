"""The Python environments that have the checkout's tensortap installed."""

from __future__ import annotations

import os
from pathlib import Path

from devtool import checkout, conda, mindspore_layer, package, store, venv, wheel

NAMES = ("default", "oldest", "newest")
NEWEST_TORCHS_PYTHON = "3.13"


def runtime(name: str, with_mindspore: bool = True) -> Path:
    """The prefix of one of NAMES, with tensortap as the sources now stand."""
    if name == "newest":
        return _with_wheel(newest_base(), wheel.cached())
    if name == "oldest":
        native = package.native_files(conda.PYTHON_VERSIONS[:1])
        return with_package("oldest", native, with_mindspore)
    return with_package("python", package.native_files([conda.DEFAULT_PYTHON]), with_mindspore)


def variables(prefix: Path) -> dict[str, str]:
    """The caller's variables with the virtual environment at `prefix` activated."""
    result = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
    result["PATH"] = f"{prefix}/bin:{os.environ.get('PATH', os.defpath)}"
    result["VIRTUAL_ENV"] = str(prefix)
    return result


def newest_base() -> Path:
    """A plain virtual environment with PyPI's newest torch, and no tensortap."""
    interpreter = conda.interpreter(NEWEST_TORCHS_PYTHON)
    requirements = checkout.ENVIRONMENTS / "newest.txt"

    def make(prefix: Path) -> None:
        venv.create(interpreter, prefix)
        # pip's cache would be a second copy of several gigabytes.
        options = ["--no-cache-dir", "--requirement", str(requirements)]
        venv.pip_install(prefix, "the newest torch, with its CUDA libraries", options)

    key = store.key_of(interpreter.name, store.key_of_files([requirements]))
    return store.ensure(store.home() / "environments" / f"newest-{key}", make)


def with_package(environment: str, native: Path, with_mindspore: bool) -> Path:
    """A layer over a conda environment, with the Python sources and the files in `native`."""
    base = conda.environment(environment)
    layers = [mindspore_layer.over(environment)] if with_mindspore else []

    def make(prefix: Path) -> None:
        venv.create_layer(base, prefix, *layers)
        folder = venv.site_packages(prefix) / "tensortap"
        package.lay_out(native, folder)
        for name in wheel.ENTRY_POINTS:
            (prefix / "bin" / name).symlink_to(folder / "bin" / name)

    sources = store.key_of_files(checkout.python_package_files())
    key = store.key_of(*(each.name for each in (base, *layers, native)), sources)
    return store.ensure_transient(store.home() / "stages" / key, make)


def _with_wheel(base: Path, wheel_file: Path) -> Path:
    def make(prefix: Path) -> None:
        venv.create_layer(base, prefix)
        venv.pip_install(prefix, "the wheel", ["--no-index", wheel_file])

    key = store.key_of(base.name, wheel_file.parent.name)
    return store.ensure_transient(store.home() / "stages" / key, make)
