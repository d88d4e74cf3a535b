"""`verify`, `nan` and `compare` give no clean answer from a dump that lacks something."""

import json
import random
import re
import shutil
import signal

import pytest

from support.dump_files import read_manifest
from support.processes import kill, link_of
from support.waiting import eventually

# The trainer's compiled region would leave `nan` without a verdict in any case.
SEEN = {"has_compiled_region": False}
CLEAN, NO_VERDICT = (0, 0, 0), (3, 2, 2)


def answers(rig, *flags, part=""):
    """Returns the exit statuses of verify, nan and compare, and the text of each."""
    dump = rig.dump / part
    commands = [("verify", dump), ("nan", dump, *flags), ("compare", dump, dump, *flags)]
    results = [rig.run("tensortap", *command) for command in commands]
    return tuple(each.returncode for each in results), [each.stdout for each in results]


def check(rig, expected, *phrases):
    statuses, texts = answers(rig)
    assert statuses == expected, texts
    for text in texts:
        assert all(phrase in text for phrase in phrases), text


def train_ranks(rig, config=None, steps=(3, 3)):
    trainers = [
        rig.trainer(config, {"TENSORTAP_JOB": "job"}, rank=rank, steps=own, **SEEN)
        for rank, own in enumerate(steps)
    ]
    for trainer in trainers:
        rig.finish(trainer)


def cut_after_step_1(rig, how, config=None):
    """Returns the trainer, which waits to go on."""
    is_streamed = how == "kill a streamed daemon"
    variables = {"TENSORTAP_LINK_TIMEOUT": "1", "TENSORTAP_TRANSPORT": "grpc" * is_streamed}
    daemon = rig.start_daemon()
    trainer = rig.trainer(
        config, variables, steps=4, wait_at=["1:over", "3:over"], patience_ms=3000, **SEEN
    )
    rig.reach(trainer, "1:over")
    if how == "stop the daemon":
        daemon.send_signal(signal.SIGTERM)
        daemon.wait()
    elif how == "kill the link":
        kill(link_of(trainer))
        eventually(lambda: all(p["state"] == "died" for p in rig.status()["processes"]))
    else:
        daemon.kill()
        daemon.wait()
        if how == "kill both":
            kill(link_of(trainer))
    return trainer


@pytest.mark.parametrize(
    "how",
    ["stop the daemon", "kill the daemon", "kill a streamed daemon", "kill the link", "kill both"],
)
def test_a_recording_that_is_cut_between_steps_says_so_while_the_job_runs_and_after(rig, how):
    trainer = cut_after_step_1(rig, how)
    rig.go_on(trainer, to="3:over")
    eventually(lambda: answers(rig)[0] == NO_VERDICT)
    rig.finish(trainer)

    check(rig, NO_VERDICT, "Recording stopped while the job ran on", "--step")
    assert answers(rig, part="step1")[0] == CLEAN
    assert answers(rig, "--step", "1")[0][1:] == (0, 0)


@pytest.mark.parametrize("how", ["stop the daemon", "kill the link"])
def test_a_cut_after_the_last_selected_step_costs_nothing(rig, how):
    rig.finish(cut_after_step_1(rig, how, {"step": ["0-1"]}))
    check(rig, CLEAN, "the steps other than steps 0-1")


def test_a_daemon_that_comes_back_in_time_leaves_no_note(rig):
    trainer = cut_after_step_1(rig, "kill the daemon")
    rig.go_on(trainer, to="3:over")
    eventually((rig.dump / "recording_stopped").exists)
    rig.start_daemon()
    eventually(lambda: not (rig.dump / "recording_stopped").exists())
    rig.finish(trainer)
    check(rig, CLEAN)


def test_the_note_goes_aside_with_its_run(rig):
    rig.finish(cut_after_step_1(rig, "stop the daemon"))
    rig.train(**SEEN)
    assert answers(rig)[0][1:] == (0, 0)
    assert answers(rig, part="earlier_runs/1")[0] == NO_VERDICT


def test_the_finished_steps_of_a_job_that_runs_or_was_killed_are_whole(rig):
    trainer = rig.trainer(steps=4, wait_at=["1:over"], **SEEN)
    rig.reach(trainer, "1:over")
    check(rig, CLEAN)
    kill(trainer.pid)
    eventually(lambda: rig.daemon_pid() is None)
    check(rig, CLEAN)


def test_a_limit_that_ends_the_recording_gives_no_verdict(rig):
    rig.train(variables={"TENSORTAP_MAX_BYTES": "100k"}, steps=30, **SEEN)
    check(rig, NO_VERDICT, "No later step is recorded")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("lost", "phrase"),
    [
        ("step*/rank1", "lacks rank 1 of the job in steps 0-2"),
        ("step2/rank0", "lacks rank 0 of the job in step 2"),
        ("step1/rank1", "has lost step 1 of rank 1"),
        ("step1", "has lost step 1 of ranks 0-1"),
        ("step0", "has lost step 0 of ranks 0-1"),
    ],
)
def test_an_absent_rank_or_step_is_named(rig, lost, phrase):
    train_ranks(rig)
    check(rig, CLEAN)
    for folder in rig.dump.glob(lost):
        shutil.rmtree(folder)

    check(rig, NO_VERDICT, phrase)
    assert "the steps other than" not in rig.run("tensortap", "verify", rig.dump).stdout
    report = json.loads(rig.run("tensortap", "verify", rig.dump, "--json").stdout)
    assert [phrase in gap for gap in report["gaps"]] == [True]
    page = rig.folder / "report.html"
    assert rig.run("tensortap", "compare", rig.dump, rig.dump, "--html", page).returncode == 2
    assert "No verdict" in page.read_text() and phrase in page.read_text()


def test_the_user_may_ask_about_the_ranks_that_are_there(rig):
    train_ranks(rig, steps=[3])
    assert answers(rig, part="step1")[0] == NO_VERDICT
    assert answers(rig, part="step1/rank0")[0] == CLEAN
    assert answers(rig, "--rank", "0")[0][1:] == (0, 0)


def test_steps_that_a_script_never_started_are_no_gap(rig):
    train_ranks(rig, steps=([0, 5, 9], [0, 9]))
    check(rig, CLEAN, "the steps other than steps 0, 5, 9")


def test_steps_that_keep_steps_deleted_are_no_gap_but_others_are(rig):
    rig.train(variables={"TENSORTAP_KEEP_STEPS": "3"}, steps=6, **SEEN)
    check(rig, CLEAN, "the steps other than steps 3-5, which --keep-steps deleted")
    shutil.rmtree(rig.dump / "step4")
    check(rig, NO_VERDICT, "has lost step 4")


def test_steps_that_the_flight_recorder_dropped_are_no_gap_but_others_are(rig):
    config = {"task": "flight", "flight": {"window": 3}}
    trainer = rig.trainer(config, steps=12, wait_at=["4:over", "10:over"], **SEEN)
    for place in ("4:over", "10:over"):
        rig.reach(trainer, place)
        assert rig.run("tensortap", "dump", "--last", "3").returncode == 0
        rig.go_on(trainer)
    rig.finish(trainer)

    check(rig, CLEAN, "the steps other than steps 2-4, 8-10, which the flight recorder")
    shutil.rmtree(rig.dump / "step9")
    check(rig, NO_VERDICT, "has lost step 9")


def test_a_script_may_move_its_dump_away_between_steps(rig):
    trainer = rig.trainer(wait_at=["1:over"], **SEEN)
    rig.reach(trainer, "1:over")
    rig.dump.rename(rig.folder / "archive")
    rig.finish(trainer)
    check(rig, CLEAN, "the steps other than step 2")


def test_a_clean_answer_names_each_filter(rig):
    calls = ["Quick.op1.0.forward", "Quick.op1.5.forward"]
    filters = {"list": ["op1"], "scope": calls, "data_mode": ["forward"]}
    train_ranks(rig, {"level": "L1", "step": [1], "rank": [0], "statistics": filters})

    assert read_manifest(rig.step(1, 0))["filters"] == {
        "step": [[1, 1]],
        "rank": [[0, 0]],
        **filters,
    }
    check(
        rig,
        CLEAN,
        "the steps other than step 1, which `step` does not select",
        "rank 1, which `rank` does not select",
        "`list` does not match (op1)",
        f"outside `scope` ({calls[0]} to {calls[1]})",
        "it keeps only forward",
        "the level is L1",
    )


def test_a_dump_of_ours_that_lost_its_manifest_gives_no_verdict(rig):
    rig.train(**SEEN)
    (rig.step(1) / "manifest.json").unlink()
    statuses, texts = answers(rig)
    assert statuses == (1, 2, 2)
    assert all("manifest.json" in text for text in texts)


def test_exactly_the_absent_ranks_are_named_for_any_selection(rig):
    rig.train(rank=0, steps=1, **SEEN)
    template = shutil.move(rig.step(0, 0), rig.folder / "template")
    chance = random.Random(16)
    for _ in range(25):
        world = chance.randrange(1, 12)
        selected = sorted({0, *chance.sample(range(14), chance.randrange(14))})
        existing = [rank for rank in selected if rank < world]
        present = chance.sample(existing, chance.randint(1, len(existing)))
        shutil.rmtree(rig.dump / "step0")
        for rank in present:
            folder = shutil.copytree(template, rig.step(0, rank))
            filters = {"rank": [[each, each] for each in selected]}
            changes = {"rank": rank, "world_size": world, "filters": filters}
            (folder / "manifest.json").write_text(json.dumps(read_manifest(folder) | changes))

        gaps = json.loads(rig.run("tensortap", "verify", rig.dump, "--json").stdout)["gaps"]

        named = re.findall(r"(\d+)(?:-(\d+))?", "".join(re.findall("lacks (.*) of the", str(gaps))))
        absent = {n for first, last in named for n in range(int(first), int(last or first) + 1)}
        assert absent == set(existing) - set(present), gaps


def test_a_manifest_with_any_key_damaged_is_refused_and_never_crashes_a_reader(rig):
    rig.train(**SEEN)
    whole, chance = read_manifest(rig.step(1)), random.Random(16)
    oddities = ["", "x", -1, 1.5, 2**70, [[3, 1]], [[0]], [[-2, 2**63 - 1]], True]
    for _ in range(25):
        key = chance.choice(["world_size", "previous_step", "filters", "rank", "step"])
        odd = chance.choice(oddities)
        changes = {"filters": {key: odd}} if key in {"rank", "step"} else {key: odd}
        (rig.step(1) / "manifest.json").write_text(json.dumps(whole | changes))
        assert answers(rig)[0] == (1, 2, 2), changes
