"""The daemon dies and comes back, stays away, or stalls; or the link dies."""

import errno
import itertools
import os
import signal
import time

import pytest

from support.dump_files import contents, differences, gaps, read_dump, read_manifest
from support.fault_rig import EVERY_CALL, TENSORS
from support.processes import freeze, is_running, kill, link_of
from support.waiting import eventually

KILLABLE = f"{EVERY_CALL} memory"
SMALL_RING = {"ring_bytes": 16 << 10}
IMPATIENT = {**SMALL_RING, "patience_ms": 200}


def train_through_kills(rig, places, *arguments, **options):
    trainer = rig.trainer(*arguments, wait_at=places, **options)
    for place in places:
        rig.reach(trainer, place)
        rig.await_drained()
        daemon = rig.daemon_pid()
        kill(daemon)
        eventually(lambda: rig.daemon_pid() not in {None, daemon})  # noqa: B023
        eventually(lambda: rig.status()["processes"])
        rig.go_on(trainer)
    return rig.finish(trainer)


PLACES = ["0:2", "0:paused", "0:6", "0:over", "1:0", "2:7", "2:over"]


@pytest.mark.parametrize(
    "config",
    [
        {},
        TENSORS,
        {"step": [0, 2]},
        {"statistics": {"list": ["op0", "op2", "nowhere"], "tensor_list": ["op2"]}},
        {"statistics": {"scope": ["Quick.op0.1.forward", "Quick.op0.6.forward"]}, "level": "L1"},
    ],
    ids=["statistics", "tensor", "steps", "list", "scope"],
)
def test_a_private_daemon_is_restarted_and_the_files_are_the_same(rig, config):
    notices = rig.train(config)
    expected = contents(rig.dump)
    rig.clear()

    warning, *others = train_through_kills(rig, PLACES, config)

    assert "died, and another has taken over" in warning
    assert others == notices
    assert differences(rig.dump, expected) == []


@pytest.mark.parametrize(
    ("config", "kind"),
    [
        pytest.param({}, {}, id="statistics"),
        pytest.param(TENSORS, {"elements": 600}, id="pt"),
        pytest.param(
            TENSORS, {"elements": 1200, "framework": "mindspore", "element_type": 13}, id="npy-bf16"
        ),
    ],
)
def test_the_files_are_the_same_at_whichever_call_the_daemon_is_killed(rig, config, kind):
    """The next daemon is killed too, early in its replay. CI takes a sample of the calls."""
    options = {"steps": [0, 1], "calls": 3, **kind, **SMALL_RING}
    expected = rig.undisturbed(config, **options)
    stride = int(os.environ.get("SWEEP_STRIDE", "17" if config else "3"))

    for number in itertools.count(1, stride):
        faults = [rig.fault(KILLABLE, "kill", at=at) for at in (number, 1 + number * 7 % 41)]
        warnings = rig.train(config, rig.private_daemons(*faults), **options)
        if not rig.mark.exists():
            break
        assert len(warnings) == 1, (number, warnings)
        assert differences(rig.dump, expected) == [], number
        rig.clear()
    assert number > 100


@pytest.mark.quick
def test_ranks_that_share_a_daemon_stay_one_run(rig):
    def start(**options):
        trainers = []
        for rank in (0, 1):
            trainers.append(rig.trainer(rank=rank, **options))
            rig.reach(trainers[-1], "0:over")
        return trainers

    for trainer in start(wait_at=["0:over"]):
        rig.finish(trainer)
    expected = contents(rig.dump)
    rig.clear()

    trainers = start(wait_at=["0:over"])
    kill(rig.daemon_pid())
    assert [len(rig.finish(trainer)) for trainer in trainers] == [1, 1]
    assert differences(rig.dump, expected) == []


def test_a_diverted_process_goes_on_in_its_own_folders(rig):
    steps = [0, 1, 0, 1, 2]
    expected = rig.undisturbed(steps=steps)
    train_through_kills(rig, ["0:3", "1:over", "0:3", "1:over"], steps=steps)

    assert "diverted/1/step2/rank/dump.json" in expected
    assert differences(rig.dump, expected) == []


def test_status_and_a_live_switch_outlast_the_daemon(rig):
    idle = 1
    places = ["0:paused", *(f"{n}:over" for n in range(40))]
    trainer = rig.trainer(flags=idle, steps=40, wait_at=places)
    rig.reach(trainer, "0:paused")
    # A switch is put 0.1 s ahead, which after a step of a millisecond is past this run's end.
    time.sleep(0.3)
    rig.go_on(trainer, to="0:over")
    steps = itertools.count(1)

    def switch(*command):
        result = rig.run("tensortap", *command)
        assert result.returncode == 0, result.stderr
        for _ in range(12):
            rig.go_on(trainer, to=f"{next(steps)}:over")

    switch("dump", "--next", "20", "--level", "L1")
    (before,) = rig.status()["processes"]
    daemon = rig.daemon_pid()
    kill(daemon)
    eventually(lambda: rig.daemon_pid() not in {None, daemon})
    (after,) = eventually(lambda: [p for p in rig.status()["processes"] if p["calls"]])
    for key in ("calls", "records_written", "steps_recorded", "level", "last_call"):
        assert after[key] == before[key]
    switch("set", "--on", "--level", "L0")
    rig.finish(trainer)

    assert set(rig.verify().values()) == {"whole"}
    levels = [read_dump(rig.dump / folder)["level"] for folder in rig.verify()]
    assert [level for level, _ in itertools.groupby(levels)] == ["L1", "L0"]


def test_a_trainer_killed_with_its_daemon_gets_its_files_from_another(rig):
    trainer = rig.trainer(wait_at=["0:3"])
    rig.reach(trainer, "0:3")
    daemon, link = rig.daemon_pid(), link_of(trainer)
    freeze(daemon)
    kill(trainer.pid)
    kill(daemon)

    eventually(lambda: not is_running(link))
    assert gaps(rig.step(0)) == {"cut_short": None}
    assert read_manifest(rig.step(0))["running"][0]["call"] == "Quick.op0.3.forward"
    eventually(lambda: rig.daemon_pid() is None)


def test_a_daemon_started_by_hand_is_waited_for_and_not_replaced(rig):
    expected = rig.undisturbed()
    daemon = rig.start_daemon()
    trainer = rig.trainer(wait_at=["1:2"])
    rig.reach(trainer, "1:2")

    kill(daemon.pid)
    assert "once a daemon is started there again" in trainer.stderr.readline()
    rig.go_on(trainer)
    rig.start_daemon()

    assert rig.finish(trainer) == []
    assert differences(rig.dump, expected) == []


@pytest.mark.parametrize("absence", ["killed", "suspended"])
def test_what_is_dropped_while_the_daemon_is_away_is_counted(rig, absence):
    daemon = rig.start_daemon()
    trainer = rig.trainer(steps=6, wait_at=["0:over", "3:over", "5:over"], **IMPATIENT)
    rig.reach(trainer, "0:over")
    (kill if absence == "killed" else freeze)(daemon.pid)

    rig.go_on(trainer, to="3:over")
    if absence == "killed":
        rig.start_daemon()
    else:
        daemon.send_signal(signal.SIGCONT)
    eventually(lambda: rig.status()["processes"])
    rig.await_drained()
    rig.go_on(trainer, to="5:over")
    eventually(lambda: rig.status()["processes"][0]["steps_recorded"] == 6)

    dropped = [gaps(rig.step(step)).get("dropped_records", 0) for step in range(6)]
    assert dropped[0] == 0
    assert all(dropped[1:4])
    assert sum(dropped) == rig.status()["processes"][0]["records_dropped"]
    assert len(rig.finish(trainer)) == 1
    assert set(rig.verify().values()) == {"whole", "incomplete"}


def test_training_ends_with_one_warning_if_no_daemon_comes_back(rig):
    daemon = rig.start_daemon()
    variables = {"TENSORTAP_LINK_TIMEOUT": "2"}
    trainer = rig.trainer(variables=variables, steps=50, wait_at=["1:3"], **IMPATIENT)
    rig.reach(trainer, "1:3")
    rig.await_drained()
    kill(daemon.pid)

    (warning,) = rig.finish(trainer)

    assert "tensortap recover" in warning
    rig.recover()
    assert rig.verify()["step1/rank"] == "incomplete"


def test_a_private_daemon_that_cannot_be_started_again_costs_one_warning(rig):
    variables = rig.private_daemons({}, then="echo no libfoo; exit 127;")
    trainer = rig.trainer(variables=variables, wait_at=["1:3"])
    rig.reach(trainer, "1:3")
    kill(rig.daemon_pid())

    (warning,) = rig.finish(trainer)

    assert "none could take over" in warning
    assert "no libfoo" in warning
    assert rig.verify()["step0/rank"] == "whole"


def test_a_daemon_that_keeps_dying_at_one_record_is_given_up(rig):
    faults = [rig.fault("mkdir", "kill", at=1)] * 20

    warnings = rig.train(variables=rig.private_daemons(*faults))

    assert "10 daemons in a row died" in warnings[-1]
    assert len((rig.folder / "starts").read_text()) == 11


def test_a_daemon_without_memory_for_its_log_still_writes_but_has_no_successor(rig):
    variables = rig.private_daemons(rig.fault("memory", errno.ENOSPC, at=3))
    trainer = rig.trainer(variables=variables, wait_at=["1:over"])
    rig.reach(trainer, "1:over")
    kill(rig.daemon_pid())

    (warning,) = rig.finish(trainer)

    assert "no memory for a replay log" in warning
    assert rig.verify() == {"step0/rank": "whole", "step1/rank": "whole"}


def test_a_dead_link_costs_one_warning_and_the_open_step_is_written(rig):
    trainer = rig.trainer(steps=50, wait_at=["1:3"])
    rig.reach(trainer, "1:3")
    kill(link_of(trainer))
    eventually(lambda: rig.daemon_pid() is None and rig.verify().get("step1/rank") == "incomplete")

    (warning,) = rig.finish(trainer)

    assert "the link to the daemon has died" in warning
    assert rig.verify() == {"step0/rank": "whole", "step1/rank": "incomplete"}
    assert gaps(rig.step(1)) == {"cut_short": None}


def test_a_streamed_ring_is_not_resumed_but_its_journal_is_there(rig):
    trainer = rig.trainer(variables={"TENSORTAP_TRANSPORT": "grpc"}, wait_at=["1:3"])
    rig.reach(trainer, "1:3")
    eventually(lambda: rig.status()["processes"][0]["last_call"] == "Quick.op1.3.forward")
    kill(rig.daemon_pid())

    (warning,) = rig.finish(trainer)

    assert "nothing more is recorded" in warning
    assert "step1/rank: rebuilt" in rig.recover()
