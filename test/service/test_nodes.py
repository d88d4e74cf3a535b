"""`tensortap status` and `watch` over several daemons."""

import json
import os
import pty
import socket
import subprocess

import pytest

from support.processes import freeze, program
from support.waiting import PATIENCE, eventually


def two_nodes(rig, steps):
    """Starts two daemons, and deals out the ranks of one job between them."""
    sockets = [str(rig.folder / f"node0{number}") for number in (1, 2)]
    daemons = [rig.start_daemon("--socket", path, "--listen", "0") for path in sockets]
    trainers = []
    for rank, step in enumerate(steps):
        variables = {
            "RANK": str(rank),
            "WORLD_SIZE": str(len(steps)),
            "TENSORTAP_SOCKET": sockets[rank % 2],
        }
        trainers.append(
            rig.attach(variables=variables | {"MASTER_ADDR": "head", "MASTER_PORT": "1"})
        )
        trainers[-1].enter_step(step)
    return daemons, trainers


def test_the_nodes_of_a_host_list_are_merged_and_a_straggler_is_marked(rig):
    daemons, _ = two_nodes(rig, steps=[3, 3, 0, 3])
    # The first daemon is named twice.
    nodes = f"{rig.folder}/node[01-02],{daemons[0].listening['listen']}"
    rig.status("--nodes", nodes)

    def marked():
        status = rig.status("--nodes", nodes)
        return status["processes"][2]["straggler"] and status

    status = eventually(marked)

    assert [node["pid"] for node in status["nodes"]] == [daemon.pid for daemon in daemons]
    assert [(job["job"], job["world_size"]) for job in status["jobs"]] == [("head:1", 4)]
    rows = [(each["rank"], each["node"][-2:], each["straggler"]) for each in status["processes"]]
    assert rows == [(0, "01", None), (1, "02", None), (2, "01", "3 steps behind"), (3, "02", None)]
    assert "! rank 2 is a straggler" in rig.run("tensortap", "status", "--nodes", nodes).stdout


def test_a_silent_node_and_a_closed_one_are_marked_beside_the_rest(rig):
    daemons, _ = two_nodes(rig, steps=[1, 1])
    freeze(daemons[1].pid)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nodes = [daemon.listening["listen"] for daemon in daemons] + [
            f"127.0.0.1:{closed.getsockname()[1]}"
        ]
        (rig.folder / "hosts").write_text(
            "# Ours\r\n" + " slots=8\r\n".join(nodes), encoding="utf-8-sig"
        )

        result = rig.run("tensortap", "status", "--nodes", "@hosts", "--timeout", "2", "--json")

    status = json.loads(result.stdout)
    assert result.returncode == 1
    assert [node.get("error") for node in status["nodes"]] == [
        None,
        "The daemon didn't answer within 2 s.",
        "Nothing listens there. Start tensortapd with --listen, or the checker of online_run_ut.",
    ]
    assert status["jobs"][0]["missing_ranks"] == "1"


@pytest.mark.quick
def test_a_rank_that_died_stays_in_view(rig):
    _, trainers = two_nodes(rig, steps=[4, 4])
    nodes = ["--nodes", f"{rig.folder}/node0[1-2]"]

    trainers[1].link.kill()

    [departed] = eventually(lambda: rig.status(*nodes)["departed"])
    assert (departed["rank"], departed["state"], departed["step"]) == (1, "died", 4)
    assert " died! " in rig.run("tensortap", "status", *nodes).stdout


@pytest.mark.quick
def test_watch_follows_a_job_and_outlasts_its_daemon(rig):
    daemon = rig.start_daemon()
    trainer = rig.attach()
    watch = rig.start(program("tensortap"), "watch", "--interval", "0.05", "--json")
    frames = map(json.loads, watch.stdout)

    trainer.enter_step(9)
    assert any(frame["processes"][0]["step"] == 9 for frame in frames)
    daemon.kill()
    assert any(not frame["nodes"][0]["reachable"] for frame in frames)
    rig.start_daemon()
    assert any(frame["nodes"][0]["reachable"] for frame in frames)


def test_watch_redraws_a_terminal_in_place(rig):
    rig.attach()
    screen, terminal = pty.openpty()

    watch = rig.start(
        program("tensortap"),
        "watch",
        "--interval",
        "0.05",
        "--count",
        "2",
        stdout=terminal,
        stderr=subprocess.DEVNULL,
    )

    assert watch.wait(PATIENCE) == 0
    shown = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert shown.count("\x1b[H") == shown.count("RANK") == 2


@pytest.mark.parametrize(
    ("nodes", "said"),
    [
        ("gpu[4-1]", "not a host list"),
        ("gpu[0-99999]", "limit of 16384"),
        ("gpu01.invalid", "--tls-ca"),
    ],
)
def test_a_list_that_cannot_work_is_refused(rig, nodes, said):
    result = rig.run("tensortap", "status", "--nodes", nodes)

    assert result.returncode == 2
    assert said in result.stderr
