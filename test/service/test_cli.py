import json
import os
from pathlib import Path

import pytest

from support.waiting import eventually


def test_status_with_no_daemon_says_so_and_creates_nothing(rig):
    result = rig.run("tensortap", "status")

    assert result.returncode == 1
    assert f"No daemon is running at {rig.socket}" in result.stderr
    assert not rig.socket.parent.exists()


@pytest.mark.quick
def test_status_follows_a_trainer(rig):
    trainer = rig.attach(overrides={"level": "mix", "dump_path": "out"})
    [before] = rig.status()["processes"]
    assert (before["state"], before["rank"], before["pid"]) == ("idle", None, os.getpid())
    assert before["command_line"] == Path("/proc/self/cmdline").read_text().rstrip("\0").split("\0")

    trainer.record_one_call(step=5, rank=2)

    eventually(lambda: rig.status()["processes"][0]["records_written"])
    *_, heading, _, row = rig.run("tensortap", "status").stdout.splitlines()[:5]
    assert heading.endswith(f": 3 ranks, statistics/mix to {rig.folder}/out")
    rank, pid, step, state, records, _, *rest = row.split()
    assert (rank, pid, step, state, records) == ("2", str(os.getpid()), "5", "recording", "1")
    assert rest == ["0", "0%", "Torch.add.0.forward", "-"]


def test_status_shows_a_problem_below_the_table(rig):
    rig.attach().write(999, b"")

    problem = eventually(lambda: rig.status()["processes"][0]["problem"])

    assert f"! pid {os.getpid()}: {problem}" in rig.run("tensortap", "status").stdout


def test_status_keeps_users_text_off_the_terminal(rig):
    rig.attach(overrides={"dump_path": "a\nb\udcff"}, variables={"TENSORTAP_JOB": "\x1b[2J"})

    heading = rig.run("tensortap", "status").stdout.splitlines()[2]

    assert heading.startswith("Job \\x1b[2J: ")
    assert heading.endswith("/a\\x0ab\\xff")
    assert rig.status()["processes"][0]["job"] == "\x1b[2J"


def test_status_takes_a_socket_in_place_of_the_variable(rig):
    other = str(rig.folder / "other.sock")
    rig.start_daemon("--socket", other)

    assert "No process is attached." in rig.run("tensortap", "status", "--socket", other).stdout


@pytest.mark.quick
def test_config_check_prints_clean_json_and_warns_apart(rig):
    text = '{"Dump_Path": "out", // here\r\n"level": "MIX", "step": "3 - 5", "rnak": 0,}'
    (rig.folder / "c.json").write_text(text, encoding="utf-16")

    result = rig.run("tensortap", "config", "check", "c.json")

    assert result.returncode == 0
    config = json.loads(result.stdout)
    assert (config["level"], config["step"], config["rank"]) == ("mix", ["3-5"], [])
    assert config["dump_path"] == str(rig.folder / "out")
    assert result.stderr == 'warning: c.json: the key "rnak" is ignored. Did you mean "rank"?\n'


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda path: None, "No such file"),
        (os.mkdir, "a directory"),
        (os.mkfifo, "a pipe"),
        (lambda path: path.write_bytes(b" " * (2 << 20)), "limit of 1024 KiB"),
    ],
)
def test_config_check_refuses_what_is_no_small_file(rig, make, expected):
    make(rig.folder / "c.json")

    result = rig.run("tensortap", "config", "check", "c.json")

    assert result.returncode == 1
    assert result.stderr.startswith(f"{rig.folder}/c.json: ")
    assert expected in result.stderr


def test_msprobes_own_config_reads_without_a_warning(rig, peer_path):
    [stock] = [p for entry in peer_path if (p := Path(entry, "msprobe/config.json")).exists()]

    result = rig.run("tensortap", "config", "check", stock)

    assert (result.returncode, result.stderr) == (0, "")
