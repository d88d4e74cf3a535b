"""A dump's files and folders follow the umask of their own job."""

import pytest

from support.fault_rig import TENSORS
from support.file_modes import MODES, modes, umask
from support.waiting import eventually

EITHER_WAY = pytest.mark.parametrize(("own", "other"), [(0o000, 0o077), (0o077, 0o000)])


@EITHER_WAY
def test_the_job_that_started_the_daemon_has_no_say(rig, own, other):
    with umask(other):
        first = rig.trainer(wait_at=["0:over"])
    rig.reach(first, "0:over")
    top = rig.folder / "own"

    with umask(own):
        # The steps are large enough for the daemon to prepare files while a step runs.
        options = {"steps": [0, 1, 0], "text_bytes": 200_000, "wait_at": ["1:3"]}
        trainer = rig.trainer({**TENSORS, "dump_path": str(top / "tensors")}, **options)
        rig.reach(trainer, "1:3")
        eventually(lambda: list(top.glob("tensors/step1/rank/.payload-*")))
        assert modes(top) == MODES[own]
        rig.finish(trainer)
        rig.train({"dump_path": str(top / "tensors")}, {"TENSORTAP_TRANSPORT": "grpc"})
        rig.train({"task": "grad_probe", "level": "L1", "dump_path": str(top / "probe")})
        first_dump, rig.dump = rig.dump, top / "kernels"
        host = rig.kernel_sender()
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
