import os

import pytest
from credentials import Credentials
from service_rig import LAUNCHER_PREFIXES, Rig


@pytest.fixture
def rig(tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(LAUNCHER_PREFIXES)}
    rig = Rig(tmp_path, environment)
    yield rig
    rig.close()


@pytest.fixture(scope="session")
def keys(tmp_path_factory, services):
    return Credentials(tmp_path_factory.mktemp("credentials"), services / "openssl")
