"""Two runs never mix and one run is never split, on a file system whose locks are local or absent.

Each node has a daemon and a boot id of its own. A run's name is stored as its dump's framework.
"""

import json
import os
import shlex
import shutil
import signal
import sys

import pytest

from support.dump_files import read_dump
from support.fault_rig import EVERY_CALL, QUICK_TRAINER
from support.parts import part
from support.paths import PACKAGE
from support.processes import freeze, kill, link_of
from support.waiting import PATIENCE, eventually
from tensortap._tools.accuracy.online import finished_steps

UNNAMED = {"MASTER_ADDR": "head", "MASTER_PORT": "29500"}
NAMED = UNNAMED | {"TORCHELASTIC_RUN_ID": "42"}
MSRUN = {"MS_SCHED_HOST": "head", "MS_SCHED_PORT": "8118"}


@pytest.fixture(scope="module")
def node_layer():
    return part("libcluster_node.so")


@pytest.fixture(scope="module")
def node_package(node_layer, tmp_path_factory):
    """Returns a package whose link preloads the layer, since a link drops LD_PRELOAD."""
    package = tmp_path_factory.mktemp("package")
    (package / "bin").mkdir(parents=True)
    (package / "lib").symlink_to(PACKAGE / "lib")
    layer, real = (shlex.quote(str(path)) for path in (node_layer, PACKAGE / "bin/tensortap-link"))
    link = package / "bin/tensortap-link"
    link.write_text(f'#!/bin/sh\nLD_PRELOAD={layer} exec {real} "$@"\n')
    link.chmod(0o700)
    return package


class Cluster:
    def __init__(self, rig, package):
        self.rig = rig
        self.locks = "local"
        self.package = package

    def node(self, number):
        return {
            "NODE_NUMBER": str(number),
            "NODE_SHARE": str(self.rig.dump),
            "NODE_LOCKS": self.locks,
            "TENSORTAP_SOCKET": str(self.rig.folder / f"node{number}/daemon.sock"),
        }

    def variables(self, rank, launch, node=None, size=2):
        names = ("RANK_ID", "MS_WORKER_NUM") if launch == MSRUN else ("RANK", "WORLD_SIZE")
        ranks = dict(zip(names, (str(rank), str(size)), strict=True))
        return self.node(rank if node is None else node) | launch | ranks

    def launch(self, variables, config=None, within=(), **options):
        options["config"] = {"dump_path": str(self.rig.dump), "level": "mix", **(config or {})}
        command = [sys.executable, "-S", QUICK_TRAINER, self.package, json.dumps(options)]
        return self.rig.start(*within, *command, variables=variables, stdin=-1)

    def start(self, run, rank, launch, node=None, config=None, steps=(0, 1)):
        """Returns a rank that has written step 0, and waits."""
        variables = self.variables(rank, launch, node)
        options = {"framework": run, "steps": steps, "wait_at": ["0:over"]}
        trainer = self.launch(variables, config, **options)
        self.rig.reach(trainer, "0:over")
        return trainer

    def finish(self, *trainers):
        return "\n".join(line for each in trainers for line in self.rig.finish(each))

    def daemon_of(self, node):
        socket = self.node(node)["TENSORTAP_SOCKET"]
        return self.rig.status("--socket", socket)["nodes"][0]["pid"]

    def layout(self):
        """Maps each folder with steps to its runs' names, and each run to its steps and ranks."""
        found = {}
        for file in sorted(self.rig.dump.rglob("dump.json")):
            *folder, step, rank = file.parent.relative_to(self.rig.dump).parts
            runs = found.setdefault("/".join(folder), {})
            runs.setdefault(read_dump(file.parent)["framework"], []).append(f"{step}/{rank}")
        return found


def whole(steps=(0, 1), ranks=(0, 1)):
    return [f"step{step}/rank{rank}" for step in steps for rank in ranks]


@pytest.fixture
def cluster(rig, node_package):
    return Cluster(rig, node_package)


@pytest.mark.parametrize("locks", ["local", "none"])
@pytest.mark.parametrize("launch", [UNNAMED, NAMED, MSRUN], ids=["unnamed", "named", "msrun"])
def test_nodes_share_a_run_and_a_rerun_moves_all_of_it_aside(cluster, locks, launch):
    cluster.locks = locks
    assert cluster.finish(*[cluster.start("old", rank, launch) for rank in (0, 1)]) == ""
    said = cluster.finish(*[cluster.start("new", rank, launch) for rank in (1, 0)])

    assert cluster.layout() == {"": {"new": whole()}, "earlier_runs/1": {"old": whole()}}
    assert said.count("held an earlier run") == 1


@pytest.mark.quick
@pytest.mark.parametrize("ranks", [[0, 1], [1]])
def test_a_run_that_has_ended_leaves_only_its_steps(cluster, rig, ranks):
    *others, last = [cluster.start("job", rank, NAMED, config={"rank": ranks}) for rank in ranks]
    cluster.finish(*others)
    assert (rig.dump / ".tensortap-runs").exists()
    cluster.finish(last)

    assert not (rig.dump / ".tensortap-runs").exists()
    eventually(lambda: sorted(os.listdir(rig.dump)) == ["step0", "step1"])


def test_ranks_that_all_arrive_at_once_agree_on_their_run(cluster, rig):
    ranks = range(6)
    for run in "abc":
        variables = [cluster.variables(rank, UNNAMED, rank % 3, len(ranks)) for rank in ranks]
        options = {"framework": run, "steps": [0, 1], "wait_at": ["0:over"]}
        trainers = [cluster.launch(each, **options) for each in variables]
        for trainer in trainers:
            rig.reach(trainer, "0:over")
        cluster.finish(*trainers)

    assert cluster.layout() == {
        folder: {run: whole(ranks=ranks)}
        for folder, run in {"earlier_runs/1": "a", "earlier_runs/2": "b", "": "c"}.items()
    }


def test_a_rank_that_is_slow_to_attach_joins_a_run_that_has_ended(cluster, rig):
    waiting = ["sh", "-c", 'read _; exec "$@"', "sh"]
    slow = cluster.launch(cluster.variables(1, UNNAMED), within=waiting, steps=[0, 1])
    cluster.finish(cluster.start("quick", 0, UNNAMED))
    rig.go_on(slow)

    assert cluster.finish(slow) == ""
    assert cluster.layout() == {"": {"quick": whole()}}


def test_a_named_jobs_rank_joins_it_even_if_it_starts_after_the_others_end(cluster):
    for rank in (0, 1):
        assert cluster.finish(cluster.start("job", rank, NAMED)) == ""

    assert cluster.layout() == {"": {"job": whole()}}


@pytest.mark.parametrize(("launch", "config"), [(UNNAMED, None), (NAMED, {"rank": [0]})])
def test_a_rerun_does_not_fill_in_a_rank_that_the_earlier_run_lacks(cluster, launch, config):
    cluster.finish(cluster.start("old", 0, launch, config=config))
    cluster.finish(*[cluster.start("new", rank, launch) for rank in (1, 0)])

    assert cluster.layout() == {"": {"new": whole()}, "earlier_runs/1": {"old": whole(ranks=[0])}}


def test_the_nodes_of_one_job_may_have_different_slurm_steps_or_call_the_master_localhost(cluster):
    steps = [UNNAMED | {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": step} for step in "01"]
    hosts = [UNNAMED | {"MASTER_ADDR": "localhost"}, UNNAMED]
    for run, launches in {"old": steps, "new": hosts}.items():
        cluster.finish(*[cluster.start(run, rank, launch) for rank, launch in enumerate(launches)])

    assert cluster.layout() == {"": {"new": whole()}, "earlier_runs/1": {"old": whole()}}


@pytest.mark.quick
@pytest.mark.parametrize(
    ("locks", "first", "second"),
    [
        ("local", UNNAMED, UNNAMED | {"MASTER_ADDR": "other"}),
        ("none", {"TENSORTAP_JOB": "a"}, {"TENSORTAP_JOB": "b"}),
    ],
)
def test_a_job_that_overlaps_another_goes_whole_into_one_folder(cluster, locks, first, second):
    cluster.locks = locks
    a0 = cluster.start("a", 0, first)
    b1 = cluster.start("b", 1, second, node=3)  # The first job has yet to use this rank.
    a1 = cluster.start("a", 1, first)
    b0 = cluster.start("b", 0, second, node=2)

    assert cluster.finish(a0, a1) == ""
    assert cluster.finish(b0, b1).count("Another process is dumping") == 2
    assert cluster.layout() == {"": {"a": whole()}, "diverted/1": {"b": whole()}}


@pytest.mark.parametrize("kills_daemon", [False, True])
def test_a_rerun_straight_after_a_kill_takes_the_dump_path(cluster, kills_daemon):
    cluster.locks = "none"
    old = [cluster.start("old", rank, NAMED, node=0) for rank in (0, 1)]
    daemon = cluster.daemon_of(0)
    if kills_daemon:
        freeze(daemon)
        for pid in [*map(link_of, old), daemon]:
            kill(pid)
    for trainer in old:
        trainer.kill()
    node = 0 if kills_daemon else 1
    cluster.finish(*[cluster.start("new", rank, NAMED, node=node) for rank in (0, 1)])

    assert cluster.layout() == {"": {"new": whole()}, "earlier_runs/1": {"old": whole(steps=[0])}}


def test_a_silent_run_is_moved_aside_and_a_rank_that_wakes_up_follows_it(cluster):
    lost, suspended = (cluster.start("old", rank, UNNAMED) for rank in (0, 1))
    daemons = [cluster.daemon_of(node) for node in (0, 1)]
    for daemon in daemons:
        freeze(daemon)
    try:
        for pid in (link_of(lost), lost.pid, daemons[0]):
            kill(pid)
        new = [cluster.start("new", rank, UNNAMED, node=2 + rank) for rank in (0, 1)]
    finally:
        os.kill(daemons[1], signal.SIGCONT)

    assert "This run goes on in" in cluster.finish(suspended)
    cluster.finish(*new)
    assert cluster.layout() == {
        "": {"new": whole()},
        "earlier_runs/1": {"old": ["step0/rank0", "step0/rank1", "step1/rank1"]},
    }


def test_a_daemon_that_dies_while_it_moves_the_earlier_run_loses_nothing(cluster, rig):
    rig.train(framework="0", steps=[0, 1])
    stride = int(os.environ.get("SWEEP_STRIDE", "9"))
    for run, call in enumerate(range(1, 90, stride), 1):
        eventually(lambda: rig.daemon_pid() is None)
        variables = rig.private_daemons(rig.fault(EVERY_CALL, "kill", at=call))
        rig.train(None, variables, framework=str(run), steps=[0, 1])

        expected = {f"earlier_runs/{old + 1}": str(old) for old in range(run)} | {"": str(run)}
        assert cluster.layout() == {
            folder: {name: whole(ranks=[""])} for folder, name in expected.items()
        }


def test_ranks_that_repeat_their_step_numbers_stay_together(cluster):
    cluster.finish(*[cluster.start("job", rank, UNNAMED, steps=[0, 1] * 3) for rank in (0, 1)])

    assert cluster.layout() == {each: {"job": whole()} for each in ("", "diverted/1", "diverted/2")}


def test_records_that_a_power_cut_has_spoilt_do_not_stop_a_rerun(cluster, rig):
    old = [cluster.start("old", rank, NAMED) for rank in (0, 1)]
    kept = shutil.copytree(rig.dump / ".tensortap-runs", rig.folder / "records")
    cluster.finish(*old)
    for rank in (0, 1):
        (kept / f"1/rank{rank}.left").touch()
    records = sorted(kept.rename(rig.dump / ".tensortap-runs").rglob("record"))
    for record, kept_bytes in zip(records, (0, None, 20), strict=True):
        record.write_bytes(b"\0" * 99 if kept_bytes is None else record.read_bytes()[:kept_bytes])
    cluster.finish(*[cluster.start("new", rank, NAMED) for rank in (0, 1)])

    assert cluster.layout() == {"": {"new": whole()}, "earlier_runs/1": {"old": whole()}}


@pytest.mark.parametrize(
    ("lacks", "cause"),
    [("rename rewrite delete", "rename a folder"), ("rewrite", "rewrite a file in place")],
)
def test_a_file_system_that_cannot_hold_a_dump_is_refused_and_left_empty(
    cluster, rig, node_layer, lacks, cause
):
    rig.dump.mkdir()
    variables = cluster.node(0) | {"NODE_LACKS": lacks, "LD_PRELOAD": str(node_layer)}
    path = str(rig.dump / "new/folder")
    trainer = cluster.launch(variables, {"dump_path": path})
    by_api = trainer.communicate(timeout=PATIENCE)[1]
    by_run = rig.run("tensortap", "run", "--out", path, "--", "touch", "ran", variables=variables)

    assert trainer.returncode != 0 and by_run.returncode != 0
    for message in (by_api, by_run.stderr):
        assert f"needs a file system that can {cause}" in message
        assert "Dump to a local disk" in message
    assert not list(rig.dump.iterdir()) and not (rig.folder / "ran").exists()


def test_the_online_checker_sees_writers_without_locks(cluster, rig):
    cluster.locks = "none"
    trainer = cluster.start("job", 0, NAMED)
    eventually(lambda: not (rig.step(0, 0) / ".journal").exists())
    steps = finished_steps(rig.dump, {0}, deletes=False)
    assert next(steps)[0] == 0
    cluster.finish(trainer)

    assert [step for step, _, _ in steps] == [1]


@pytest.mark.parametrize(("locks", "node"), [("local", 1), ("none", 0)])
def test_verify_and_recover_leave_alone_a_step_whose_lock_they_cannot_see(
    cluster, rig, node_layer, locks, node
):
    cluster.locks = locks
    trainer = cluster.launch(cluster.node(0), wait_at=["0:paused"])
    rig.reach(trainer, "0:paused")
    rig.environment |= cluster.node(node) | {"LD_PRELOAD": str(node_layer)}

    assert rig.verify() == {"step0/rank": "open"}
    assert "left alone" in rig.recover()
    assert cluster.finish(trainer) == ""
