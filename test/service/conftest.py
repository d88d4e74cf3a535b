import pytest

from support.credentials import Credentials
from support.processes import environment_without_launchers
from support.service_rig import ServiceRig


@pytest.fixture
def rig(tmp_path):
    environment = environment_without_launchers()
    rig = ServiceRig(tmp_path, environment)
    yield rig
    rig.close()


@pytest.fixture(scope="session")
def keys(tmp_path_factory, services):
    return Credentials(tmp_path_factory.mktemp("credentials"), services / "openssl")
