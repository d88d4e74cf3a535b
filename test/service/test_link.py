import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.fake_trainer import ATTACHED, CONSUMER_ABSENT, CONSUMER_ATTACHED, REFUSED, UNAVAILABLE
from support.processes import freeze, is_running, open_files
from support.waiting import eventually


@pytest.mark.quick
def test_a_private_daemon_starts_writes_the_last_files_and_exits(rig):
    trainer = rig.attach()
    assert trainer.consumer_state == CONSUMER_ATTACHED
    daemon = rig.status()["nodes"][0]
    assert daemon["private"]

    trainer.record_one_call()
    trainer.leave()

    assert trainer.link.returncode == 0
    assert rig.recorded_calls() == ["Torch.add.0.forward"]
    eventually(lambda: not is_running(daemon["pid"]))
    assert not [path for path in rig.socket.parent.iterdir() if path.is_socket()]


def test_neither_link_nor_daemon_keeps_anything_of_the_trainers(rig):
    with open(rig.folder / "held", "w") as held:
        trainer = rig.attach(inherited=[held.fileno()])
    daemon = rig.status()["nodes"][0]["pid"]

    assert held.name not in open_files(trainer.link.pid).values()
    files = open_files(daemon)
    assert [files[0], files[1], files[2]] == ["/dev/null", *[f"{rig.socket}.log"] * 2]
    assert not {held.name, open_files(trainer.link.pid)[4]} & set(files.values())
    assert os.getsid(daemon) == daemon
    assert os.readlink(f"/proc/{daemon}/cwd") == "/"
    assert f"PPid:\t{trainer.link.pid}\n" not in Path(f"/proc/{daemon}/status").read_text()


def test_64_links_that_start_at_once_share_one_daemon(rig):
    trainers = [rig.launch() for _ in range(64)]

    assert [trainer.reply() for trainer in trainers] == [(ATTACHED, "")] * 64
    assert len(rig.status()["processes"]) == 64
    assert rig.private_log().count("is listening") == 1


def test_links_that_come_while_a_private_daemon_exits_are_served(rig):
    def come_and_go(_):
        for _ in range(12):
            trainer = rig.attach()
            assert "daemon" not in trainer.leave()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(come_and_go, range(2)))

    assert rig.private_log().count("Finished process") == 24


@pytest.mark.quick
def test_a_bad_config_is_refused_without_a_daemon(rig):
    outcome, text = rig.launch({"dump_path": "out", "step": ["5-3"]}).reply()

    assert outcome == REFUSED
    assert text == 'config0.json: "step" has "5-3", which runs backwards. Write "3-5".'
    assert not rig.socket.parent.exists()


def test_an_unusable_dump_path_is_refused(rig):
    (rig.folder / "file").touch()

    outcome, text = rig.launch(overrides={"dump_path": "file/out"}).reply()

    assert outcome == REFUSED
    assert f"{rig.folder}/file" in text


def test_warnings_come_with_the_reply_and_notices_on_standard_error(rig):
    trainer = rig.launch({"dump_path": "out", "levle": "L0", "statistics": {"list": ["nowhere"]}})
    outcome, text = trainer.reply()
    assert outcome == ATTACHED
    assert 'Did you mean "level"?' in text

    trainer.record_one_call()

    lines = trainer.leave().splitlines()
    assert any("nowhere" in line for line in lines)
    assert all(line.startswith("tensortap: ") for line in lines)


def test_a_ring_of_another_version_is_not_the_configs_fault(rig):
    outcome, text = rig.launch(abi_version=999).reply()

    assert outcome == UNAVAILABLE
    assert "999" in text


def test_the_jobs_signals_leave_the_link_to_finish(rig):
    trainer = rig.attach()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        os.killpg(trainer.link.pid, number)

    trainer.record_one_call()
    trainer.leave()

    assert trainer.link.returncode == 0
    assert rig.recorded_calls() == ["Torch.add.0.forward"]


@pytest.mark.quick
def test_records_survive_a_kill_of_the_whole_process_group(rig):
    trainer = rig.attach()
    daemon = rig.status()["nodes"][0]["pid"]
    trainer.record_one_call()

    os.killpg(trainer.link.pid, signal.SIGKILL)

    eventually(lambda: not is_running(daemon))
    assert rig.recorded_calls() == ["Torch.add.0.forward"]


def test_a_killed_daemon_costs_one_warning_and_its_socket_is_reused(rig):
    daemon = rig.start_daemon()
    trainer = rig.attach()

    daemon.kill()

    eventually(lambda: trainer.consumer_state == CONSUMER_ABSENT)
    other = rig.attach()
    eventually(lambda: trainer.consumer_state == CONSUMER_ATTACHED)
    other.leave()
    [warning] = trainer.leave().splitlines()
    assert warning.startswith(f"tensortap: The daemon at {rig.socket} died")


def test_a_stopped_daemon_holds_up_neither_attach_nor_exit(rig):
    daemon = rig.start_daemon()
    attached = rig.attach(variables={"TENSORTAP_LINK_TIMEOUT": "2"})
    freeze(daemon.pid)
    os.waitpid(daemon.pid, os.WUNTRACED)

    late = rig.launch(variables={"TENSORTAP_LINK_TIMEOUT": "0.2"})

    assert "hasn't written this process's last files" in attached.leave()
    outcome, text = late.reply()
    assert outcome == UNAVAILABLE
    assert "didn't answer within 0.2 s" in text


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (None, "set TENSORTAP_DAEMON"),
        ("echo no libfoo >&2; exit 127", "ends: no libfoo"),
        ("exit 0", "keeps exiting"),
    ],
)
def test_a_daemon_that_cannot_start_is_reported_with_the_reason(rig, script, expected):
    daemon = rig.folder / "broken"
    if script:
        daemon.write_text(f"#!/bin/sh\n{script}\n")
        daemon.chmod(0o700)

    outcome, text = rig.launch(variables={"TENSORTAP_DAEMON": "broken"}).reply()

    assert outcome == UNAVAILABLE
    assert expected in text


def test_a_long_socket_path_and_a_proxy_variable_do_no_harm(rig):
    rig.environment["TENSORTAP_SOCKET"] = str(rig.folder / ("deep %41?#" * 15) / "daemon.sock")
    rig.environment["grpc_proxy"] = rig.environment["http_proxy"] = "not a proxy"

    assert "daemon" not in rig.attach().leave()


MSRUN = {"RANK_ID": "1", "MS_WORKER_NUM": "2", "MS_SCHED_HOST": "head", "MS_SCHED_PORT": "8118"}
RANKED = {"RANK": "1", "WORLD_SIZE": "2", "MASTER_ADDR": "head", "MASTER_PORT": "29500"}
TORCHRUN = {
    "TORCHELASTIC_RUN_ID": "none",
    "TORCHELASTIC_RESTART_COUNT": "0",
    "TORCHELASTIC_ERROR_FILE": "/t/torchelastic_a/none_x7/attempt_0/1/error.json",
}
SLURM = {"SLURM_JOB_ID": "42", "SLURM_STEP_ID": "3"}


@pytest.mark.parametrize(
    ("variables", "job"),
    [
        pytest.param({}, f"{socket.gethostname()}-pid{os.getpid()}", id="none"),
        (SLURM | {"TENSORTAP_JOB": "mine"}, "mine"),
        ({"TORCHELASTIC_RUN_ID": "r", "TORCHELASTIC_RESTART_COUNT": "2"}, "torchrun-r"),
        (SLURM | {"SLURM_RESTART_COUNT": "1"}, "slurm-42.3-restart1"),
        (TORCHRUN | SLURM | {"GROUP_WORLD_SIZE": "1"}, "torchrun-x7"),
        (TORCHRUN | SLURM | {"GROUP_WORLD_SIZE": "2"}, "slurm-42.3"),
        (TORCHRUN | RANKED | {"GROUP_WORLD_SIZE": "2"}, "head:29500"),
        (MSRUN, "head:8118"),
        (SLURM | {"PMIX_NAMESPACE": "77"}, "mpi-77"),
    ],
)
def test_the_job_is_named_by_the_innermost_launcher_that_all_ranks_share(rig, variables, job):
    rig.attach(variables=variables)

    assert rig.status()["processes"][0]["job"] == job


@pytest.mark.parametrize(
    ("variables", "rank"),
    [
        (RANKED | {"SLURM_PROCID": "5", "SLURM_STEP_NUM_TASKS": "8"}, 1),
        ({"SLURM_PROCID": "5", "SLURM_STEP_NUM_TASKS": "8"}, 5),
        ({"RANK_ID": "3", "MS_WORKER_NUM": "4"}, 3),
        ({"RANK_ID": "3", "RANK_SIZE": "8"}, 3),
        ({"RANK_ID": "9", "RANK_SIZE": "16", "SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}, 9),
        ({"RANK_ID": "0", "RANK_SIZE": "4", "PMI_RANK": "2", "PMI_SIZE": "4"}, 2),
        ({"RANK_ID": "0", "RANK_SIZE": "1"}, None),
        ({"PMI_RANK": "2", "PMI_SIZE": "4"}, 2),
        ({"RANK": "0", "WORLD_SIZE": "1"}, None),
        ({"RANK": "3x", "WORLD_SIZE": "8"}, None),
        ({"RANK": "3"}, None),
    ],
)
def test_the_rank_comes_from_the_innermost_launchers_variables(rig, variables, rank):
    rig.attach(variables=variables)

    assert rig.status()["processes"][0]["rank"] == rank


def test_a_suspended_rank_and_a_dead_one_delay_no_other_jobs_files(rig):
    rig.start_daemon()
    suspended, dead, *others = (rig.attach(overrides={"dump_path": f"out{n}"}) for n in range(4))
    for trainer in (suspended, dead, *others):
        trainer.record_one_call()
    freeze(suspended.link.pid)
    dead.link.kill()

    for number, trainer in enumerate(others, 2):
        assert trainer.leave() == ""
        assert "Torch.add" in (rig.folder / f"out{number}/step0/rank/dump.json").read_text()
