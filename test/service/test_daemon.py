import re
import signal

import pytest

from support.fake_trainer import CONSUMER_GONE, UNAVAILABLE
from support.waiting import PATIENCE

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_writes_the_files_removes_the_sockets_and_exits_0(rig, number):
    daemon = rig.start_daemon()
    trainer = rig.attach()
    trainer.record_one_call()

    daemon.send_signal(number)

    assert daemon.wait(PATIENCE) == 0
    assert rig.recorded_calls() == ["Torch.add.0.forward"]
    assert trainer.consumer_state == CONSUMER_GONE
    assert not [path for path in rig.socket.parent.iterdir() if path.is_socket()]
    assert trainer.leave().count("was stopped") == 1


def test_a_daemon_started_by_hand_outlasts_its_trainers_and_keeps_its_socket(rig):
    daemon = rig.start_daemon()
    rig.attach().leave()

    second = rig.run("tensortapd")

    assert second.returncode == 3
    assert "Another daemon serves" in second.stderr
    assert rig.status()["nodes"][0]["pid"] == daemon.pid


def test_a_private_daemon_exits_if_no_trainer_comes(rig):
    result = rig.run("tensortapd", "--private", "--first-client-wait", "0.05")

    assert result.returncode == 0
    assert not rig.socket.exists()


def test_a_trainer_beyond_the_limit_is_told_the_remedy(rig):
    rig.start_daemon(variables={"TENSORTAP_MAX_PROCESSES": "1"})
    rig.attach()

    outcome, text = rig.launch().reply()

    assert outcome == UNAVAILABLE
    assert "--max-processes" in text


@pytest.mark.parametrize("name", ["tensortapd", "tensortap"])
def test_help_version_and_a_bad_flag(rig, name):
    assert re.fullmatch(rf"{name} \d+\.\d+\.\d+\n", rig.run(name, "--version").stdout)
    assert "--version" in rig.run(name, "--help").stdout
    assert rig.run(name, "--no-such-flag").returncode == 2
