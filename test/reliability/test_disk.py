"""The disk is full, read-only or slow, descriptors run out, or the output reaches its limits."""

import errno
import itertools
import os
import resource
import subprocess
from pathlib import Path

import pytest

from support.dump_files import contents, differences, gaps, read_manifest
from support.fault_rig import TENSORS
from support.processes import kill, open_files
from support.waiting import eventually


def folder_of(name):
    return "/".join(name.split("/")[:2])


def check_nothing_is_lost_silently(rig, expected):
    """Checks that each folder that differs from `expected` says so, and returns the states."""
    rig.recover()
    states = rig.verify()
    assert set(states) == {folder_of(name) for name in expected}
    assert set(states.values()) <= {"whole", "incomplete"}, rig.run("tensortap", "verify", rig.dump)
    for name in differences(rig.dump, expected):
        assert states[folder_of(name)] == "incomplete" or name.endswith("manifest.json"), name
    return states


@pytest.mark.parametrize(
    ("calls", "error"),
    [
        ("write", errno.ENOSPC),
        ("rename", errno.EROFS),
        ("open", errno.EMFILE),
        ("mkdir link", errno.EDQUOT),
    ],
)
def test_whichever_call_fails_the_job_goes_on_and_only_that_step_may_suffer(rig, calls, error):
    """The trainer's last step is there to show that writing goes on. CI takes a sample."""
    options = {"calls": 2, "wait_at": ["1:over"]}
    expected = rig.undisturbed(TENSORS, **options)
    stride = int(os.environ.get("SWEEP_STRIDE", "3"))

    for number in itertools.count(1, stride):
        daemons = rig.private_daemons(rig.fault(calls, error, at=number))
        trainer = rig.trainer(TENSORS, daemons, **options)
        rig.reach(trainer, "1:over")
        has_struck = rig.mark.exists()
        warnings = rig.finish(trainer)
        if not has_struck:
            break
        states = list(check_nothing_is_lost_silently(rig, expected).values())
        assert states.count("incomplete") <= len(warnings) <= 1, (number, warnings)
        assert states[-1] == "whole", number
        rig.clear()
    assert number > 10


def train_through(rig, begin, end, config=None, variables=None):
    """Trains five steps with a fault during steps 1 and 2, and returns the one warning."""
    trainer = rig.trainer(config, variables, steps=5, wait_at=["0:over", "2:over"])
    rig.reach(trainer, "0:over")
    begin()
    rig.go_on(trainer, to="2:over")
    assert rig.status()["processes"][0]["steps_incomplete"] == 2
    end()
    (warning,) = rig.finish(trainer)
    assert "Training goes on" in warning
    assert read_manifest(rig.step(4))["unwritten_steps"] == [1, 2]
    return warning


TWO_BAD_STEPS = ["whole", "incomplete", "incomplete", "whole", "whole"]


def by_step(states):
    return [states[name] for name in sorted(states)]


@pytest.fixture
def small_disk(rig):
    """Mounts a file system of 1 MiB, which is reached through the process that holds the mount."""
    place = rig.folder / "disk"
    place.mkdir()
    script = 'mount -t tmpfs -o size=1m none "$0" && echo && exec cat'
    holder = rig.start("unshare", "-rm", "sh", "-c", script, place, stdin=subprocess.PIPE)
    if not holder.stdout.readline():
        pytest.skip("needs the right to make a mount namespace")
    return Path(f"/proc/{holder.pid}/root{place}")


def is_deleted_from_dump(link):
    return "/dump/" in link and link.endswith("(deleted)")


def test_a_full_disk_costs_the_steps_that_meet_it(rig, small_disk):
    rig.dump = small_disk / "dump"
    filler = small_disk / "filler"

    def fill():
        # The daemon frees the last step's pages after it has answered, which would make room.
        daemon = rig.daemon_pid()
        eventually(lambda: not list(rig.dump.glob(".tensortap-unsynced-*")))
        eventually(lambda: not any(map(is_deleted_from_dump, open_files(daemon).values())))
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(1 << 20))

    no_reserve = {"TENSORTAP_MIN_FREE": "0"}
    assert "No space left" in train_through(rig, fill, filler.unlink, variables=no_reserve)
    assert [(rig.step(step) / "manifest.json").exists() for step in (1, 2)] == [False, False]
    assert [read_manifest(rig.step(step))["complete"] for step in (0, 3, 4)] == [True] * 3


@pytest.mark.quick
def test_a_read_only_disk_costs_the_steps_that_meet_it(rig):
    expected = rig.undisturbed(TENSORS, steps=5)
    flag = rig.folder / "read-only"
    fault = rig.fault("write rename mkdir link unlink", errno.EROFS, while_exists=flag)

    warning = train_through(rig, flag.touch, flag.unlink, TENSORS, rig.private_daemons(fault))

    assert "Read-only file system" in warning
    assert by_step(check_nothing_is_lost_silently(rig, expected)) == TWO_BAD_STEPS


def test_a_lack_of_descriptors_costs_the_steps_that_meet_it(rig):
    expected = rig.undisturbed(steps=5)
    daemon = rig.start_daemon()
    limits = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)
    trainer = rig.trainer(steps=5, wait_at=["0:over", "2:over"])
    rig.reach(trainer, "0:over")

    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (5, limits[1]))
    assert len(open_files(daemon.pid)) > 5
    rig.go_on(trainer, to="2:over")
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, limits)

    (warning,) = rig.finish(trainer)
    assert "Too many open files" in warning
    assert by_step(check_nothing_is_lost_silently(rig, expected)) == TWO_BAD_STEPS


def test_a_disk_that_hangs_holds_training_up_once_and_the_drops_are_counted(rig):
    flag = rig.folder / "hung"
    daemons = rig.private_daemons(rig.fault("write", "hang", while_exists=flag))
    places = ["0:over", "3:over", "5:over"]
    trainer = rig.trainer({}, daemons, steps=6, wait_at=places, ring_bytes=16384, patience_ms=1000)
    rig.reach(trainer, "0:over")
    flag.touch()
    rig.go_on(trainer, to="3:over")
    assert rig.status()["processes"][0]["records_dropped"] > 0

    flag.unlink()
    rig.await_drained()
    rig.go_on(trainer, to="5:over")

    dropped = sum(gaps(rig.step(step)).get("dropped_records", 0) for step in range(6))
    assert dropped == rig.status()["processes"][0]["records_dropped"]
    (warning,) = rig.finish(trainer)
    assert "not responding" in warning
    assert [gaps(rig.step(step)) for step in (0, 5)] == [{}, {}]


@pytest.mark.quick
def test_keep_steps_deletes_only_the_processs_own_older_steps(rig):
    other = rig.trainer(rank=1, steps=2, wait_at=["1:over"])
    rig.reach(other, "1:over")
    trainer = rig.trainer(
        TENSORS, {"TENSORTAP_KEEP_STEPS": "2"}, rank=0, steps=6, wait_at=["2:over"]
    )
    rig.reach(trainer, "2:over")
    (rig.dump / "step2/checkpoint.pt").write_text("the user's")
    kill(rig.daemon_pid())
    rig.finish(trainer)
    rig.finish(other)

    kept = ["step0/rank1", "step1/rank1", "step4/rank0", "step5/rank0"]
    assert rig.verify() == dict.fromkeys(kept, "whole")
    assert (rig.dump / "step2/checkpoint.pt").exists()
    assert not (rig.dump / "step3").exists()


def test_one_jobs_limits_do_not_bind_another_that_shares_its_private_daemon(rig):
    first = rig.trainer(variables={"TENSORTAP_KEEP_STEPS": "1"}, wait_at=["0:over"])
    rig.reach(first, "0:over")
    rig.train({"dump_path": str(rig.folder / "other")})
    rig.finish(first)

    assert list(rig.verify()) == ["step2/rank"]
    assert len(rig.verify(rig.folder / "other")) == 3


@pytest.mark.parametrize(("config", "elements"), [({}, 8), (TENSORS, 1000)])
def test_max_bytes_ends_the_recording_and_says_so(rig, config, elements):
    # The limit counts a hard-linked file once, and `contents` under each of its names.
    options = {"steps": 30, "elements": elements, "in_place": False}
    expected = rig.undisturbed(config, **options)

    (warning,) = rig.train(config, {"TENSORTAP_MAX_BYTES": "400k"}, **options)

    assert "has reached --max-bytes" in warning
    *whole, last = rig.verify().items()
    assert {state for _, state in whole} == {"whole"}
    assert last[1] == "incomplete"
    assert gaps(rig.dump / last[0])["over_budget"] > 0
    assert 370 << 10 < sum(map(len, contents(rig.dump).values())) < 415 << 10
    changed = {folder_of(name) for name in differences(rig.dump, expected)}
    assert not changed & dict(whole).keys()


def test_the_daemons_limits_hold_for_every_trainer_and_deleted_steps_make_room(rig):
    rig.start_daemon("--keep-steps", "3", "--max-bytes", "0.2MiB")

    assert rig.train(variables={"TENSORTAP_KEEP_STEPS": "20"}, steps=30) == []
    assert rig.verify() == {f"step{step}/rank": "whole" for step in (27, 28, 29)}


def test_old_steps_go_early_to_leave_the_newest_whole(rig):
    rig.train(steps=2)
    size = sum(map(len, contents(rig.step(1)).values()))
    rig.clear()

    limits = {"TENSORTAP_KEEP_STEPS": "9", "TENSORTAP_MAX_BYTES": str(size * 9 // 2)}
    assert rig.train(variables=limits, steps=12) == []
    assert rig.verify() == {f"step{step}/rank": "whole" for step in (10, 11)}


def test_run_passes_its_limits_on(rig):
    show = "echo $TENSORTAP_MAX_BYTES $TENSORTAP_KEEP_STEPS"
    result = rig.run("tensortap", "run", "--max-bytes", "2G", "--keep-steps", "5", "sh", "-c", show)
    assert result.stdout == "2G 5\n"


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("max-bytes", "lots"),
        ("max-bytes", "0"),
        ("max-bytes", "nan"),
        ("keep-steps", "1001"),
        ("min-free", "5%"),
    ],
)
def test_a_bad_limit_is_refused_at_the_start(rig, flag, value):
    trainer = rig.trainer(variables={f"TENSORTAP_{flag.upper().replace('-', '_')}": value})
    errors = [trainer.communicate()[1]]
    for command in (["tensortapd"], ["tensortap", "run"]):
        result = rig.run(*command, f"--{flag}", value, *["true"] * (len(command) - 1))
        assert result.returncode == 2
        errors.append(result.stderr)

    assert all(f"--{flag}" in error and f'"{value}". Give' in error for error in errors)
    assert not rig.dump.exists()
