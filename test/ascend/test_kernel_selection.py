"""At level L2, wide ranges of steps cost nothing, and "dump_enable": false records nothing."""

import pytest

from support.ascend.host import HOSTS
from support.ascend.rig import network

pytestmark = pytest.mark.quick


def test_a_wide_range_of_steps_reaches_the_runtime_as_one_range(dump):
    with dump.host(step=[1, f"3-{10**15}"]) as host:
        host.start()
        host.run_model(network()[0])
        (config,) = host.report()["configs"]

    assert config["dump_step"] == f"1|3-{10**15}"


@pytest.mark.parametrize("kind", HOSTS)
def test_a_disabled_dump_makes_the_runtime_deliver_nothing(dump, kind):
    with dump.host(kind, dump_enable=False) as host:
        host.start()
        launches = (host.step if kind == "mindspore" else host.run_model)(network()[0])

    assert (host.returncode, any(launch.files for launch in launches)) == (0, False)
    assert not dump.dump_path.exists()
