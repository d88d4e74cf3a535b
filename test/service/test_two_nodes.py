"""A torchrun job on two machines and an operator on a third, each a network namespace."""

import json
import os
import shutil
import subprocess
import sys
import uuid

import pytest

from support.dump_files import read_dump, steps_by_rank
from support.training_job import SLOW, TRAIN, finish, preload_path
from support.waiting import eventually

IP = shutil.which("ip", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin")


@pytest.fixture
def machines():
    """Yields a command prefix for each of 10.77.0.1 to 3. A bridge in the third joins them."""
    names = [f"tensortap-{uuid.uuid4().hex[:8]}" for _ in range(3)]
    if IP is None or subprocess.run([IP, "netns", "add", names[0]], check=False).returncode:
        pytest.skip("needs iproute2, and the right to make network namespaces")

    def ip(name, words):
        subprocess.run([IP, "-n", name, *words.split()], check=True)

    try:
        for name in names[1:]:
            subprocess.run([IP, "netns", "add", name], check=True)
        ip(names[2], "link add eth0 type bridge")
        for number, name in enumerate(names[:2]):
            ip(names[2], f"link add port{number} type veth peer name eth0 netns {name}")
            ip(names[2], f"link set port{number} master eth0 up")
        for number, name in enumerate(names, 1):
            ip(name, f"address add 10.77.0.{number}/24 dev eth0")
            ip(name, "link set eth0 up")
            ip(name, "link set lo up")
        yield [[IP, "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run([IP, "netns", "delete", name], check=False)


def test_a_running_job_is_queried_and_dumped_over_tls(machines, rig, keys):
    launchers = []
    for number, machine in enumerate(machines[:2]):
        own = {"TENSORTAP_SOCKET": str(rig.folder / f"node{number}.sock")}
        flags = ["--listen", "0.0.0.0:7470", *keys.tls, *keys.tokens, "--allow-root", rig.folder]
        rig.start_daemon(*flags, variables=own, within=machine)
        torchrun = [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--nnodes=2",
            "--nproc-per-node=2",
        ]
        torchrun += [f"--node-rank={number}", "--master-addr=10.77.0.1", "--master-port=29500"]
        script = [TRAIN, "100000000", "--launch", "ddp", "--pause", "0.001"]
        variables = own | {"LD_PRELOAD": preload_path(rig), "GLOO_SOCKET_IFNAME": "eth0"}
        launchers.append(rig.start(*machine, *torchrun, *script, variables=variables))

    def ask(token, *words):
        nodes = ["--nodes", "10.77.0.[1-2]", *keys.with_token(token), "--timeout", "20", "--json"]
        return rig.run(*machines[2], "tensortap", *words, *nodes, timeout=SLOW)

    def running():
        assert [launcher.poll() for launcher in launchers] == [None, None]
        status = json.loads(ask(keys.read_token, "status").stdout)
        return sum(each["step"] > 3 for each in status["processes"]) == 4 and status

    try:
        status = eventually(running, SLOW)
        refused = ask(keys.read_token, "dump")
        dumps = [
            ask(keys.token, "dump", "--next", "3", "--level", level, "--out", "out", "--wait")
            for level in ("mix", "L0")
        ]
    finally:
        finish(rig, *launchers)

    rows = [(each["rank"], each["node"], each["state"]) for each in status["processes"]]
    assert rows == [(rank, f"10.77.0.{rank // 2 + 1}", "idle") for rank in range(4)]
    assert [(job["world_size"], job["missing_ranks"]) for job in status["jobs"]] == [(4, None)]
    assert "not control" in refused.stderr
    assert [(dump.returncode, dump.stderr) for dump in dumps] == [(0, "")] * 2
    firsts = [json.loads(dump.stdout)["first_step"] for dump in dumps]
    steps = [first + offset for first in firsts for offset in range(3)]
    assert steps_by_rank(rig.folder / "out") == {f"rank{rank}": steps for rank in range(4)}
    for rank in range(4):
        for first, level in zip(firsts, ("mix", "L0"), strict=True):
            dump = read_dump(rig.folder / f"out/step{first}/rank{rank}")
            assert dump["level"] == level
            assert "Module.module.head.Linear.parameters_grad" in dump["data"]
