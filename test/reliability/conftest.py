import pytest

from support.fault_rig import FaultRig
from support.processes import environment_without_launchers


@pytest.fixture
def rig(tmp_path):
    environment = environment_without_launchers()
    rig = FaultRig(tmp_path, environment)
    yield rig
    rig.close()
