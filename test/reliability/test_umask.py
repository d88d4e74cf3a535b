"""A dump's files and folders follow the umask of their own job."""

import contextlib
import os
import stat

import pytest
from fault_rig import TENSORS
from service_rig import eventually
from test_large_steps import KernelHost

MODES = {0o000: {"drwxr-x---", "-rw-r-----"}, 0o077: {"drwx------", "-rw-------"}}
EITHER_WAY = pytest.mark.parametrize(("own", "other"), [(0o000, 0o077), (0o077, 0o000)])


@contextlib.contextmanager
def umask(mask):
    earlier = os.umask(mask)
    try:
        yield
    finally:
        os.umask(earlier)


def modes(folder):
    found = set()
    for path in [folder, *folder.rglob("*")]:
        with contextlib.suppress(FileNotFoundError):  # The daemon is at work.
            found.add(stat.filemode(path.stat().st_mode))
    return found


@EITHER_WAY
def test_the_job_that_started_the_daemon_has_no_say(rig, own, other):
    with umask(other):
        first = rig.trainer(wait_at=["0:over"])
    rig.reach(first, "0:over")
    top = rig.folder / "own"

    with umask(own):
        # Large enough for a spare journal and for files that are prepared while the step runs.
        options = {"steps": [0, 1, 0], "text_bytes": 200_000, "wait_at": ["1:3"]}
        trainer = rig.trainer({**TENSORS, "dump_path": str(top / "tensors")}, **options)
        rig.reach(trainer, "1:3")
        eventually(lambda: list(top.glob("tensors/step1/rank/.payload-*")))
        assert modes(top) == MODES[own]
        rig.finish(trainer)
        rig.train({"dump_path": str(top / "tensors")}, {"TENSORTAP_TRANSPORT": "grpc"})
        rig.train({"task": "grad_probe", "level": "L1", "dump_path": str(top / "probe")})
        first_dump, rig.dump = rig.dump, top / "kernels"
        host = KernelHost(rig)
    host("step", 0)
    host("send", "kernel", 9)
    rig.finish(host.process)
    rig.finish(first)

    assert (top / "tensors/earlier_runs/1/diverted").exists()
    assert modes(top) == MODES[own]
    assert modes(first_dump) == MODES[other]


@EITHER_WAY
def test_neither_a_daemon_that_was_started_by_hand_nor_recover_has_a_say(rig, own, other):
    with umask(other):
        rig.start_daemon()
    with umask(own):
        trainer = rig.trainer(wait_at=["1:3"])
    rig.reach(trainer, "1:3")
    rig.await_drained()
    rig.kill_everything(trainer)
    with umask(other):
        assert "step1/rank: rebuilt" in rig.recover()

    assert modes(rig.dump) == MODES[own]
