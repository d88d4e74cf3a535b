"""A linter that only the tests of the deployment examples use."""

from __future__ import annotations

from pathlib import Path

from devtool import conda, store, venv

_KUBERNETES_VALIDATE = "kubernetes-validate==1.37.0"


def kubernetes_validate() -> Path:
    """A program that bundles Kubernetes' OpenAPI schemas, and so needs no cluster or network."""
    base = conda.environment("python")

    def make(prefix: Path) -> None:
        venv.create_layer(base, prefix)
        venv.pip_install(prefix, "kubernetes-validate", [_KUBERNETES_VALIDATE])

    key = store.key_of(base.name, _KUBERNETES_VALIDATE)
    folder = store.home() / "environments" / f"kubernetes-validate-{key}"
    return store.ensure(folder, make) / "bin/kubernetes-validate"
