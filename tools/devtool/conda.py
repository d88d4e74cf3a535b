"""Environments from conda-forge, made on first use by whichever installer the machine has."""

from __future__ import annotations

import importlib.util
import json
import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any, Sequence

from devtool import store
from devtool.checkout import ENVIRONMENTS, ROOT
from devtool.console import Command, DevError, output_of, run_with_progress

PYTHON_VERSIONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
DEFAULT_PYTHON = "3.11"

_CHANNEL = "conda-forge"
_SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
_RATTLER = "py-rattler>=0.9,<0.31"
# What would send an installer to the wrong interpreter or the wrong folder.
_MISLEADING_VARIABLES = (
    "CONDA_PREFIX",
    "CONDA_SUBDIR",
    "PIP_PREFIX",
    "PIP_REQUIRE_VIRTUALENV",
    "PIP_TARGET",
    "PIP_USER",
    "PYTHONHOME",
    "PYTHONPATH",
    "VIRTUAL_ENV",
)


def architecture() -> str:
    if platform.system() != "Linux" or platform.machine() not in _SUBDIRS:
        raise DevError(
            f"tensortap builds on Linux for {' or '.join(_SUBDIRS)}, "
            f"and this is {platform.system()} on {platform.machine()}."
        )
    return platform.machine()


def read_specs(file: Path, machine: str) -> list[str]:
    """Reads the flat list under `dependencies:`, renaming linux-64's compilers for `machine`."""
    specs, section = [], ""
    for line in file.read_text().splitlines():
        text = line.partition("#")[0].strip()
        if not text.startswith("- "):
            section = text or section
        elif section == "dependencies:":
            if text.endswith(":"):
                raise DevError(f"{file}: `{text}` opens a nested list; list conda packages only.")
            specs.append(text[2:].strip().replace("_linux-64", f"_{_SUBDIRS[machine]}"))
    return specs


def environment(name: str) -> Path:
    """The prefix of tools/environments/<name>.yml."""
    specs = read_specs(ENVIRONMENTS / f"{name}.yml", architecture())
    return store.ensure(_prefix(name, specs), lambda prefix: _create(name, prefix, specs))


def foreign_environment(name: str, machine: str) -> Path:
    """The same, with the packages of another architecture."""
    specs = read_specs(ENVIRONMENTS / f"{name}.yml", machine)
    return store.ensure(_prefix(name, specs), lambda prefix: _create(name, prefix, specs, machine))


def interpreter(version: str) -> Path:
    """The prefix of a bare CPython, which has the headers that its extension is built with."""
    name, specs = f"cpython{version}", [f"python={version}", "pip"]
    return store.ensure(_prefix(name, specs), lambda prefix: _create(name, prefix, specs))


def build_environment() -> Path:
    """The prefix of environment.yml, with `licenses/<package>/` added."""
    specs = read_specs(ROOT / "environment.yml", architecture())

    def make(prefix: Path) -> None:
        _create("build", prefix, specs)
        _keep_licenses(prefix)

    return store.ensure(_prefix("build", specs), make)


def toolchain_triple(machine: str) -> str:
    return f"{machine}-conda-linux-gnu"


def toolchain_program(prefix: Path, name: str) -> Path:
    return prefix / "bin" / f"{toolchain_triple(architecture())}-{name}"


def python_tag(version: str) -> str:
    return "cp" + version.replace(".", "")


def installed_packages(prefix: Path) -> list[dict[str, Any]]:
    return [json.loads(file.read_bytes()) for file in sorted(prefix.glob("conda-meta/*.json"))]


def installer_variables() -> dict[str, str]:
    """The user's variables, since they name mirrors, proxies and certificates."""
    return {name: value for name, value in os.environ.items() if name not in _MISLEADING_VARIABLES}


def _prefix(name: str, specs: Sequence[str]) -> Path:
    return store.home() / "environments" / f"{name}-{store.key_of(architecture(), sorted(specs))}"


def _create(name: str, prefix: Path, specs: Sequence[str], machine: str = "") -> None:
    command: Command
    installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if installer:
        options = ["--yes", "--override-channels", "--channel", _CHANNEL]
        command = [installer, "create", *options, "--prefix", prefix, *specs]
    else:
        script = Path(__file__).with_name("rattler_create.py")
        cache = store.home() / "rattler/cache"
        command = [sys.executable, "-I", script, _rattler_folder(), cache, prefix, _CHANNEL, *specs]
    label = f"making the {name} environment in {prefix}"
    variables = installer_variables()
    if machine:
        variables.update(CONDA_SUBDIR=_SUBDIRS[machine], CONDA_OVERRIDE_GLIBC="2.28")
    # Installers share a package cache, and not all of them lock it.
    with store.locked(store.home() / "packages"):
        run_with_progress(label, command, variables)


def _rattler_folder() -> Path:
    """A folder from which this interpreter can import py-rattler."""
    present = importlib.util.find_spec("rattler")
    if present and present.origin:
        return Path(present.origin).parents[1]
    key = store.key_of(_RATTLER, sys.version_info[:2], architecture())
    return store.ensure(store.home() / "rattler" / key, _install_rattler)


def _install_rattler(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as venv:
        python = sys.executable
        if not importlib.util.find_spec("pip"):
            try:
                output_of([python, "-m", "venv", venv], installer_variables())
            except DevError as error:
                raise DevError(
                    f"found no micromamba, mamba or conda on PATH, and {python} has neither pip "
                    "nor venv to install py-rattler with. Install any one of these."
                ) from error
            python = f"{venv}/bin/python"
        run_with_progress(
            "no micromamba, mamba or conda is on PATH: installing py-rattler",
            [python, "-m", "pip", "install", "--only-binary=:all:", "--target", folder, _RATTLER],
            installer_variables(),
        )


def _keep_licenses(prefix: Path) -> None:
    """The wheel needs them, and they are only in the package cache, which users clean."""
    for package in installed_packages(prefix):
        texts = Path(package["extracted_package_dir"], "info/licenses")
        if texts.is_dir():
            shutil.copytree(texts, prefix / "licenses" / package["name"])
