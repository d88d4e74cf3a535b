"""Jobs in different containers or batch jobs of one node, which share /tmp and so the socket."""

import json
import subprocess
import sys

import pytest

from support.fault_rig import QUICK_TRAINER
from support.paths import PACKAGE
from support.processes import kill, program
from support.waiting import PATIENCE

UNSHARE = ["unshare", "--map-root-user", "--mount"]
CAN_UNSHARE = subprocess.run([*UNSHARE, "true"], capture_output=True, check=False).returncode == 0
needs_namespaces = pytest.mark.skipif(not CAN_UNSHARE, reason="namespaces can't be made here")


def container(rig, host_folder, *flags):
    """Returns a prefix that makes a command see `host_folder` at <rig>/data."""
    for name in (host_folder, "data"):
        (rig.folder / name).mkdir(exist_ok=True)
    return [*UNSHARE, *flags, "sh", "-c", f'mount --bind {host_folder} data && exec "$@"', "sh"]


def start(rig, within, job, config=None, variables=None, **options):
    config = {"dump_path": str(rig.folder / "data" / job), "level": "mix", **(config or {})}
    options = {"config": config, "wait_at": ["0:over"], **options}
    command = [*within, sys.executable, "-S", QUICK_TRAINER, PACKAGE, json.dumps(options)]
    return rig.start(*command, variables={"TENSORTAP_JOB": job, **(variables or {})}, stdin=-1)


def running(rig, *arguments, **options):
    trainer = start(rig, *arguments, **options)
    rig.reach(trainer, "0:over")
    return trainer


def dumps(rig):
    return sorted(str(step.parent.relative_to(rig.folder)) for step in rig.folder.glob("*/*/step2"))


@needs_namespaces
@pytest.mark.parametrize("flags", [[], ["--pid", "--fork", "--mount-proc"]], ids=["mounts", "pids"])
def test_each_container_writes_through_its_own_mounts_and_outlives_the_other(rig, flags):
    first = running(rig, container(rig, "hostA", *flags), "a")
    second = running(rig, container(rig, "hostB", *flags), "b")

    assert [job["job"] for job in rig.status()["jobs"]] == ["a", "b"]
    assert rig.finish(first) == []
    assert [job["job"] for job in rig.status()["jobs"] if not job["ended"]] == ["b"]
    assert rig.finish(second) == []
    assert dumps(rig) == ["hostA/a", "hostB/b"]


def test_a_slurm_job_does_not_depend_on_the_daemon_of_another(rig):
    first = running(rig, [], "a", variables={"SLURM_JOB_ID": "1"})
    ranks = [running(rig, [], "b", variables={"SLURM_JOB_ID": "2"}, rank=rank) for rank in (0, 1)]
    assert len(rig.status()["nodes"]) == 2

    rig.kill_everything(first)

    assert rig.json_of("set", "--off", "--job", "b")["ranks"] == [0, 1]
    assert [rig.finish(trainer) for trainer in ranks] == [[], []]


def test_a_daemon_beside_anothers_is_replaced_when_it_dies(rig):
    first = running(rig, [], "a", variables={"SLURM_JOB_ID": "1"})
    second = running(rig, [], "b", variables={"SLURM_JOB_ID": "2"})

    kill(rig.status()["nodes"][1]["pid"])

    assert "another has taken over" in rig.finish(second)[0]
    assert rig.finish(first) == []
    assert set(rig.verify(rig.folder / "data/b").values()) == {"whole"}


@needs_namespaces
def test_the_flight_recorder_reaches_ranks_that_have_a_container_each(rig):
    ranks = [
        running(rig, container(rig, "host"), "job", {"task": "flight"}, rank=rank)
        for rank in (0, 1)
    ]

    ranks[0].kill()
    ranks[0].communicate(timeout=PATIENCE)

    assert (rig.folder / "host/job/step0/rank1/dump.json").exists()


@needs_namespaces
def test_the_users_daemon_serves_a_container_only_where_both_see_the_same_folder(rig):
    rig.start_daemon()
    within = container(rig, "host")
    refused = start(rig, within, "a")
    message = refused.communicate(timeout=PATIENCE)[1]
    served = running(rig, within, "b", {"dump_path": str(rig.dump)})
    switched = rig.run("tensortap", "dump", "--next", "1", "--out", rig.folder / "data/later")

    assert refused.returncode != 0 and switched.returncode != 0
    for text in (message, switched.stderr):
        assert "the daemon and the trainer see different folders" in text
    assert not (rig.folder / "data/a").exists()
    assert rig.finish(served) == []
    assert list(rig.verify().values()) == ["whole"] * 3


@needs_namespaces
def test_status_finds_a_job_that_has_another_user_id_in_its_container(rig):
    if str(PACKAGE).startswith("/tmp/"):
        pytest.skip("the package is installed in /tmp")
    del rig.environment["TENSORTAP_SOCKET"]
    options = {"config": {"dump_path": "dump"}, "wait_at": ["0:over"]}
    # The checkout may be in /tmp, which the new one hides.
    (rig.folder / "trainer.py").write_text(QUICK_TRAINER.read_text())
    script = """
        mount --no-canonicalize --bind . /tmp && cd /tmp && mkfifo go &&
        unshare --map-user=4321 "$1" -S trainer.py "$2" "$3" <> go |
        { read _; "$4" status; echo > go; cat; }
    """
    arguments = [sys.executable, PACKAGE, json.dumps(options), program("tensortap")]
    shell = rig.start(
        *UNSHARE, "sh", "-c", script, "sh", *arguments, variables={"TENSORTAP_JOB": "j"}
    )
    output, errors = shell.communicate(timeout=PATIENCE)

    assert "Job j" in output, errors
