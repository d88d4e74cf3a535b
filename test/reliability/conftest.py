import functools
import os
import subprocess
from pathlib import Path

import pytest
from fault_rig import FaultRig
from service_rig import LAUNCHER_PREFIXES

from devtool import conda


@pytest.fixture(scope="session")
def preload(tmp_path_factory):
    """Builds a C file of this folder, by its name, and returns the Path of the library."""

    @functools.cache
    def build(name):
        library = tmp_path_factory.mktemp(name) / f"lib{name}.so"
        compiler = conda.toolchain_program(conda.build_environment(), "gcc")
        source = Path(__file__).with_name(f"{name}.c")
        options = ["-shared", "-fPIC", "-pthread", source, "-ldl", "-o", library]
        subprocess.run([compiler, *options], check=True)
        return library

    return build


@pytest.fixture(scope="session")
def faults(preload):
    return preload("faults")


@pytest.fixture
def rig(tmp_path, faults):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(LAUNCHER_PREFIXES)}
    rig = FaultRig(tmp_path, environment, faults)
    yield rig
    rig.close()
