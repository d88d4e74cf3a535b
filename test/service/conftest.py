import os

import pytest
from service_rig import LAUNCHER_PREFIXES, Rig


@pytest.fixture
def rig(tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(LAUNCHER_PREFIXES)}
    rig = Rig(tmp_path, environment)
    yield rig
    rig.close()
