"""MindSpore's own wheel, which conda-forge lacks, as a layer over a conda environment."""

from __future__ import annotations

from pathlib import Path

from devtool import conda, store, venv

# By environment. The older is the release that msprobe 8.1.2 was made for, and needs NumPy 1.
VERSIONS = {"python": "2.10.0", "oldest": "2.7.0"}


def over(environment: str) -> Path:
    base = conda.environment(environment)
    version = VERSIONS[environment]

    def make(prefix: Path) -> None:
        venv.create_layer(base, prefix)
        options = ["--no-cache-dir", "--no-compile", f"mindspore=={version}"]
        venv.pip_install(prefix, f"MindSpore {version}", options)

    return store.ensure(store.home() / "environments" / f"mindspore-{version}-for-{base.name}", make)
