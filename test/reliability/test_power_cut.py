"""A finished step survives a power cut, and no step waits for the disk to make it so."""

import errno
import random
import shutil
from pathlib import Path

import pytest

from support.dump_files import contents, gaps
from support.fault_rig import TENSORS
from support.forgetful_disk import ForgetfulDisk, lost, restore
from support.parts import part
from support.processes import is_running, open_files
from support.waiting import eventually
from support.warm_python import warm_python

NPY = {"framework": "mindspore", "elements": 300}
UNSYNCED = ".tensortap-unsynced-*"


@pytest.fixture
def disk(rig):
    disk = ForgetfulDisk(rig.folder, part("libpower_cut.so"))
    rig.dump = disk.folder / "new" / "dump"
    yield disk
    disk.close()


def files_of(image, folder):
    return {path: data for path, data in image.items() if path.startswith(f"{folder}/")}


def await_exit(daemon):
    eventually(lambda: not is_running(daemon))


@pytest.mark.parametrize(
    ("config", "kind"), [({}, {}), (TENSORS, {}), (TENSORS, NPY)], ids=["statistics", "pt", "npy"]
)
def test_wherever_the_power_is_cut_a_step_is_whole_or_is_not_called_so(rig, disk, config, kind):
    rig.train(config, rig.private_daemons(disk.variables), steps=2, calls=1, **kind)
    assert lost(disk) == []
    final = disk.now().everything()
    steps = [f"new/dump/step{step}/rank" for step in range(2)]

    chance, images = random.Random(5), []
    for state in disk.states:
        live, synced = state.everything(), state.only_synced()
        for number, step in enumerate(steps):
            journals = {f"{step}/.journal", f"new/dump/.tensortap-unsynced-step{number}-rank"}
            if f"{step}/manifest.json" in live and not journals & live.keys():
                assert files_of(synced, step) == files_of(final, step), "its journal went too soon"
        images += [image for image in (synced, state.some_data(chance)) if image not in images]
    for number, image in enumerate(images):
        restore(image, rig.folder / f"cuts/{number}")

    for _ in ("before recovery", "after it"):
        states = rig.verify(rig.folder / "cuts")
        for place in (place for place, state in states.items() if state == "whole"):
            step = place.partition("/")[2]
            found = {f"{step}/{k}": v for k, v in contents(rig.folder / "cuts" / place).items()}
            assert found == {k: v for k, v in files_of(final, step).items() if v is not None}, place
        assert "whole" in states.values() and len(set(states.values())) > 1
        quick = {"LD_PRELOAD": disk.variables["LD_PRELOAD"]}
        rig.run("tensortap", "recover", rig.folder / "cuts", variables=quick)


@pytest.mark.quick
def test_a_step_is_synced_while_the_job_runs_on(rig, disk):
    trainer = rig.trainer(TENSORS, rig.private_daemons(disk.variables), calls=1, wait_at=["0:over"])
    rig.reach(trainer, "0:over")

    eventually(lambda: not any("/step0" in path for path in lost(disk)))


def test_a_step_of_many_files_is_synced(rig, disk):
    rig.train(TENSORS, rig.private_daemons(disk.variables), steps=1, calls=70)
    assert len(contents(rig.dump)) > 256
    assert lost(disk) == []


def test_the_steps_of_a_daemon_that_died_are_synced_by_the_next(rig, disk):
    daemons = rig.private_daemons(rig.fault("sync", "kill", "sync", at=1), disk.variables)
    (warning,) = rig.train(TENSORS, daemons, calls=1)

    assert "another has taken over" in warning
    assert lost(disk) == []
    assert not list(rig.dump.glob(UNSYNCED))


def test_kernels_are_synced(rig, disk):
    host = rig.kernel_sender(rig.private_daemons(disk.variables))
    for step in (0, 1):
        host("step", step)
        host("send", "kernel", 1)
    eventually(lambda: not any("step0" in path or "step_0" in path for path in lost(disk)))
    rig.finish(host.process)

    assert len(list(rig.dump.glob("rank_0/*/step_*/*.npy"))) == 2
    assert lost(disk) == []


def test_the_flight_recorders_steps_are_synced_while_the_job_hangs(rig, disk):
    config = {"task": "flight", "flight": {"hang_seconds": 0.5}}
    trainer = rig.trainer(config, rig.private_daemons(disk.variables), wait_at=["2:1"])
    rig.reach(trainer, "2:1")
    assert "Steps 0 to 2 are in" in trainer.stderr.readline()

    eventually(lambda: not any("/step" in path for path in lost(disk)))


def test_the_training_checks_files_are_synced(rig, disk):
    script = Path(__file__).with_name("checks_trainer.py")
    daemons = rig.private_daemons(disk.variables)
    trainer = rig.start(*warm_python(), script, disk.folder, variables=daemons, stdin=-1)
    for _ in range(4):
        rig.reach(trainer, "here")
        eventually(lambda: lost(disk) == [])
        rig.go_on(trainer)
    rig.finish(trainer)

    assert (disk.folder / "probe/rank0/step3/weight.npy").exists()
    assert "AnomalyNan" in (disk.folder / "monitor/anomaly_detected/rank0/anomaly.json").read_text()


def test_what_recover_leaves_is_synced(rig, disk):
    trainer = rig.trainer(TENSORS, wait_at=["0:7"])
    rig.reach(trainer, "0:7")
    rig.await_drained()
    rig.kill_everything(trainer)

    assert rig.run("tensortap", "recover", rig.dump, variables=disk.variables).returncode == 0

    assert not [path for path in lost(disk) if "/step0" in path]
    assert gaps(rig.step(0))["cut_short"] is None


def test_a_step_that_was_stopped_when_the_power_went_may_have_had_more(rig, disk):
    trainer = rig.trainer({}, rig.private_daemons(disk.variables), wait_at=["0:paused"])
    rig.reach(trainer, "0:paused")
    rig.kill_everything(trainer)
    assert "gone down before" in rig.run("tensortap", "nan", rig.dump).stdout
    rig.recover()

    assert gaps(rig.step(0)) == {"cut_short": None}


@pytest.fixture
def hung(rig):
    """Yields a file that makes each sync hang for as long as it exists."""
    flag = rig.folder / "hung"
    flag.touch()
    yield flag
    flag.unlink(missing_ok=True)


def behind(rig, hung, steps=2, thread="sync", **options):
    """Returns a trainer that has ended `steps` steps, none of which is synced."""
    daemons = rig.private_daemons(rig.fault("sync", "hang", thread, while_exists=hung))
    trainer = rig.trainer({}, daemons, steps=steps, wait_at=[f"{steps - 1}:over"], **options)
    rig.reach(trainer, f"{steps - 1}:over")
    return trainer


def test_no_step_waits_for_a_sync_and_a_backlog_takes_few_descriptors(rig, hung):
    steps = 1100  # The daemon's list of unsynced steps holds fewer than this.
    trainer = behind(rig, hung, steps=steps, thread="", calls=1)
    daemon = rig.daemon_pid()

    assert sum("/dump" in link for link in open_files(daemon).values()) < 30
    assert len(list(rig.dump.glob(UNSYNCED))) == steps
    assert not list(rig.dump.glob("step*/rank/.*"))
    assert list(rig.verify().values()) == ["whole"] * steps

    hung.unlink()
    assert rig.finish(trainer) == []
    await_exit(daemon)
    assert not list(rig.dump.glob(UNSYNCED))


def test_a_copy_that_is_made_before_the_sync_is_whole(rig, hung):
    behind(rig, hung)
    copy = shutil.copytree(rig.dump, rig.folder / "copy")
    assert list(rig.verify(copy).values()) == ["whole"] * 2


def test_the_job_can_exit_but_the_daemon_stays_until_it_has_synced(rig, hung):
    trainer = behind(rig, hung)
    daemon = rig.daemon_pid()
    assert rig.finish(trainer) == []
    eventually(lambda: rig.daemon_pid() is None)
    assert is_running(daemon)
    assert len(list(rig.dump.glob(UNSYNCED))) == 2

    hung.unlink()
    await_exit(daemon)
    assert not list(rig.dump.glob(UNSYNCED))


def test_files_that_were_lost_are_rebuilt_from_the_journal_after_a_new_run(rig, hung):
    rig.kill_everything(behind(rig, hung))
    expected = contents(rig.step(1))
    for path in rig.step(1).iterdir():
        path.write_bytes(b"")
    rig.train(steps=1)
    rig.recover()

    assert contents(rig.dump / "earlier_runs/1/step1/rank") == expected
    assert not list(rig.dump.rglob(UNSYNCED))


def test_a_step_of_which_only_names_are_left_does_not_hide_the_others(rig, hung):
    rig.kill_everything(behind(rig, hung))
    for path in [*rig.step(1).iterdir(), rig.dump / ".tensortap-unsynced-step1-rank"]:
        path.write_bytes(b"")
    rig.recover()

    assert rig.verify() == {"step0/rank": "whole", "step1/rank": "incomplete"}
    for command in (["nan", rig.dump], ["compare", rig.dump, rig.dump]):
        result = rig.run("tensortap", *command)
        assert result.returncode == 2 and "Nothing of this step was written" in result.stdout


def test_a_reused_journal_that_still_holds_an_earlier_step_is_not_taken_for_this_one(rig, disk):
    rig.train({}, rig.private_daemons(disk.variables), steps=2)
    name = "new/dump/.tensortap-unsynced-step0-rank"
    earlier = next(image[name] for state in disk.states if name in (image := state.everything()))
    (rig.step(1) / ".journal").write_bytes(earlier)
    expected = (rig.step(1) / "dump.json").read_bytes()
    rig.recover()

    assert (rig.step(1) / "dump.json").read_bytes() == expected
    assert rig.verify()["step1/rank"] == "incomplete"


def test_a_step_whose_sync_fails_says_so_and_keeps_its_journal(rig):
    flag = rig.folder / "failing"
    flag.touch()
    daemons = rig.private_daemons(rig.fault("sync", errno.EIO, "", while_exists=flag))
    trainer = rig.trainer({}, daemons, wait_at=["0:over", "1:1"])
    rig.reach(trainer, "0:over")
    rig.go_on(trainer, to="1:1")
    assert "may not have reached the disk" in trainer.stderr.readline()
    flag.unlink()
    rig.finish(trainer)

    assert gaps(rig.step(0)) == {"write_error": None}
    assert [path.name for path in rig.dump.glob(UNSYNCED)] == [".tensortap-unsynced-step0-rank"]
    assert rig.verify()["step2/rank"] == "whole"
