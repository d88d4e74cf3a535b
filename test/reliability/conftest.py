import os
import subprocess
from pathlib import Path

import pytest
from fault_rig import FaultRig
from service_rig import LAUNCHER_PREFIXES

from devtool import conda


@pytest.fixture(scope="session")
def faults(tmp_path_factory):
    library = tmp_path_factory.mktemp("faults") / "libfaults.so"
    compiler = conda.toolchain_program(conda.build_environment(), "gcc")
    source = Path(__file__).with_name("faults.c")
    subprocess.run([compiler, "-shared", "-fPIC", source, "-ldl", "-o", library], check=True)
    return library


@pytest.fixture
def rig(tmp_path, faults):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(LAUNCHER_PREFIXES)}
    rig = FaultRig(tmp_path, environment, faults)
    yield rig
    rig.close()
