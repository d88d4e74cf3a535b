"""What tests and benchmarks run beside tensortap, above all msprobe. The product uses none."""

from __future__ import annotations

from pathlib import Path

from devtool import checkout, conda, mindspore_layer, store, venv

COMPATIBLE = "8.1.2"  # The version whose API and files we match.
NEWEST = "26.2.0"  # The version to beat for speed.
VERL = "verl==0.9.1"


def import_path(version: str) -> list[Path]:
    """The PYTHONPATH entries that add msprobe to the default runtime."""
    base = conda.environment("python")
    requirements = checkout.ENVIRONMENTS / "peer.txt"

    def make_dependencies(prefix: Path) -> None:
        # As a layer, so that pip chooses versions for the runtime's NumPy, and adds no other.
        venv.create_layer(base, prefix, mindspore_layer.over("python"))
        options = ["--no-compile", "--requirement", str(requirements), mindspore_layer.NUMPY]
        venv.pip_install(prefix, "msprobe's dependencies", options)

    def make_msprobe(folder: Path) -> None:
        options = ["--no-deps", "--target", str(folder), f"mindstudio-probe=={version}"]
        venv.pip_install(base, f"msprobe {version}", options)

    key = store.key_of(base.name, mindspore_layer.NUMPY, store.key_of_files([requirements]))
    dependencies = store.ensure(_folder(f"dependencies-{key}"), make_dependencies)
    msprobe = store.ensure(_folder(f"{version}-for-{base.name}"), make_msprobe)
    return [msprobe, venv.site_packages(dependencies)]


def tools_python() -> Path:
    """An interpreter with the NumPy 1 and old pandas that msprobe's offline tools need."""
    base = conda.environment("oldest")
    # The newest Twisted needs a package that msprobe doesn't ask for.
    requirements = [f"mindstudio-probe=={COMPATIBLE}", "twisted==24.11.0"]

    def make(prefix: Path) -> None:
        venv.create_layer(base, prefix)
        venv.pip_install(prefix, "msprobe's tools", requirements)

    key = store.key_of(base.name, requirements)
    return store.ensure(_folder(f"tools-{key}"), make) / "bin/python"


def trainers_path() -> Path:
    """The PYTHONPATH entry that adds DeepSpeed and Megatron Core to the default runtime."""
    return _layer("trainers", "DeepSpeed and Megatron Core")


def hugging_face_path() -> Path:
    """The PYTHONPATH entry that adds PEFT, TRL and Lightning to the default runtime."""
    return _layer("hugging-face", "PEFT, TRL and Lightning")


def _layer(name: str, what: str) -> Path:
    base = conda.environment("python")
    requirements = checkout.ENVIRONMENTS / f"{name}.txt"

    def make(prefix: Path) -> None:
        venv.create_layer(base, prefix, mindspore_layer.over("python"))
        options = ["--no-compile", "--requirement", str(requirements), mindspore_layer.NUMPY]
        venv.pip_install(prefix, what, options)

    key = store.key_of(base.name, mindspore_layer.NUMPY, store.key_of_files([requirements]))
    return venv.site_packages(store.ensure(store.home() / "environments" / f"{name}-{key}", make))


def verl_path() -> Path:
    """The PYTHONPATH entry that adds verl and Ray to the default runtime."""
    base = conda.environment("python")
    requirements = checkout.ENVIRONMENTS / "verl.txt"

    def make(prefix: Path) -> None:
        venv.create_layer(base, prefix)
        venv.pip_install(prefix, "Ray", ["--no-compile", "--requirement", str(requirements)])
        venv.pip_install(prefix, "verl", ["--no-compile", "--no-deps", VERL])

    key = store.key_of(base.name, VERL, store.key_of_files([requirements]))
    return venv.site_packages(store.ensure(store.home() / "environments" / f"verl-{key}", make))


def _folder(name: str) -> Path:
    return store.home() / "environments" / f"msprobe-{name}"
