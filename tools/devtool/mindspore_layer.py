"""MindSpore's own wheel, which conda-forge lacks, as a layer over a conda environment."""

from __future__ import annotations

from pathlib import Path

from devtool import conda, store, venv

# By environment: the newest release, and the oldest that tensortap supports.
VERSIONS = {"python": "2.10.0", "oldest": "2.7.1"}
# MindSpore 2.10 allows NumPy 2, but was compiled for NumPy 1, and its operators fail without it.
NUMPY = "numpy==1.26.4"


def over(environment: str) -> Path:
    base = conda.environment(environment)
    version = VERSIONS[environment]

    def make(prefix: Path) -> None:
        venv.create_layer(base, prefix)
        options = ["--no-cache-dir", "--no-compile", f"mindspore=={version}", NUMPY]
        venv.pip_install(prefix, f"MindSpore {version}", options)

    return store.ensure(
        store.home() / "environments" / f"mindspore-{version}-for-{base.name}", make
    )
