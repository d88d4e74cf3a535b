"""`tensortap dump`, `set` and `tail` on running jobs."""

import json
import os
import signal

import pytest

from support.dump_files import read_dump, steps_by_rank
from support.processes import freeze, program
from support.training_job import await_ranks, finish, start_idle
from support.waiting import PATIENCE


def as_rank(rank, world_size=2, job="job"):
    return {"RANK": str(rank), "WORLD_SIZE": str(world_size), "TENSORTAP_JOB": job}


def steps_of(switch):
    return list(range(switch["first_step"], switch["last_step"] + 1))


@pytest.mark.quick
@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_an_idle_job_is_dumped_refiltered_and_stopped(rig, transport):
    rig.start_daemon()
    job = start_idle(rig, "--pause", "0.002", variables={"TENSORTAP_TRANSPORT": transport})
    [idle] = await_ranks(rig, 1)
    assert (idle["state"], idle["records_written"]) == ("idle", 0)
    assert not (rig.folder / "dump_path").exists()

    first = rig.json_of("dump", "--next", "3", "--level", "L0", "--wait")
    scope = "Functional.linear.0.forward,Functional.linear.1.forward"
    second = rig.json_of("dump", "--scope", scope, "--summary-mode", "md5", "--wait")
    tensors = rig.json_of(
        "dump", "--task", "tensor", "--list", "tanh", "--out", "tensors", "--wait"
    )
    on = rig.json_of("set", "--on", "--level", "mix", "--out", "long")
    await_ranks(rig, 1, past_step=on["first_step"])
    narrowed = rig.json_of("set", "--list", "head")
    await_ranks(rig, 1, past_step=narrowed["first_step"])
    off = rig.json_of("set", "--off")
    await_ranks(rig, 1, past_step=off["first_step"] + 2)
    assert finish(rig, job) == ""

    def dumped(folder, switch):
        return read_dump(rig.folder / folder / f"step{switch['first_step']}/rank")

    assert steps_by_rank(rig.folder / "dump_path") == {"rank": steps_of(first) + steps_of(second)}
    assert dumped("dump_path", first)["level"] == "L0"
    assert "Module.encoder.0.Linear.parameters_grad" in dumped("dump_path", first)["data"]
    scoped = dumped("dump_path", second)["data"]
    assert [name.split(".")[1] for name in scoped] == ["linear", "tanh", "linear"]
    assert "md5" in scoped["Torch.tanh.0.forward"]["output"][0]
    saved = dumped("tensors", tensors)
    name = saved["data"]["Torch.tanh.0.forward"]["output"][0]["data_name"]
    assert os.path.exists(os.path.join(saved["dump_data_dir"], name))
    assert steps_by_rank(rig.folder / "long") == {
        "rank": list(range(on["first_step"], off["first_step"]))
    }
    assert "Torch.tanh.0.forward" in dumped("long", on)["data"]
    assert "Torch.tanh.0.forward" not in dumped("long", narrowed)["data"]
    assert "Module.head.Linear.forward.0" in dumped("long", narrowed)["data"]


def test_tail_streams_the_matching_records(rig):
    rig.start_daemon()
    job = start_idle(rig, "--pause", "0.002", "--nan-at", "0", variables=as_rank(1))
    await_ranks(rig, 1)
    tails = [
        rig.start(program("tensortap"), "tail", *flags)
        for flags in (
            ["--match", "tanh", "--non-finite", "--rank", "1", "--count", "2", "--json"],
            ["--count", "1", "--non-finite"],
            ["--rank", "0"],
            ["--job", "another"],
        )
    ]
    for tail in tails:
        assert "Waiting" in tail.stderr.readline()

    step = rig.json_of("dump", "--partial", "--wait")["first_step"]

    whole, brief = (tail.communicate(timeout=PATIENCE)[0] for tail in tails[:2])
    records = read_dump(rig.folder / f"dump_path/step{step}/rank1")["data"]
    for line, name in zip(
        whole.splitlines(), ["Torch.tanh.0.forward", "Torch.tanh.0.backward"], strict=True
    ):
        expected = {"job": "job", "rank": 1, "step": step, "name": name, "record": records[name]}
        assert line == json.dumps(expected, separators=(",", ":"))
    assert brief == (
        f"job rank1 step{step} Functional.linear.0.forward  torch.float32[3,8] "
        "max=NaN min=NaN mean=NaN norm=NaN\n"
    )
    [process] = rig.status("--history", "5")["processes"]
    assert process["first_nan"] == {
        "step": step,
        "call": "Functional.linear.0.forward",
        "kind": "nan",
    }
    assert [(each["step"], each["records"]) for each in process["history"]] == [
        (step, len(records))
    ]
    finish(rig, job)
    for tail in tails[2:]:
        tail.terminate()
        assert tail.communicate(timeout=PATIENCE)[0] == ""


def test_the_step_is_past_the_furthest_rank_and_other_jobs_are_left_alone(rig):
    for rank, step in enumerate([5, 6]):
        rig.attach(variables=as_rank(rank)).enter_step(step)
    rig.attach(variables={"TENSORTAP_JOB": "other"})

    unnamed = rig.run("tensortap", "dump")
    switch = rig.json_of("dump", "--job", "job", "--next", "2")

    assert unnamed.returncode == 2
    assert "job, other" in unnamed.stderr
    assert switch["ranks"] == [0, 1]
    assert 6 < switch["first_step"] == switch["last_step"] - 1


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--level", "L9"], '"level" is "L9"'),
        (["--scope", "Module.a.B.forward.0,Module.a.B.forward.1"], "rank 0-1: "),
        (["--rank", "5"], "none is selected"),
        (["--out", "/dev/null/x"], "which is unusable"),
        (["--next", "0"], "--next is 0"),
    ],
)
def test_a_bad_change_is_refused_and_the_next_is_taken(rig, flags, said):
    for rank in range(2):
        rig.attach(variables=as_rank(rank))

    result = rig.run("tensortap", "dump", *flags)

    assert result.returncode != 0
    assert said in result.stderr
    assert rig.json_of("dump")["ranks"] == [0, 1]


def test_a_job_with_a_rank_elsewhere_is_changed_only_if_asked(rig):
    rig.attach(variables=as_rank(0, world_size=4))

    result = rig.run("tensortap", "set", "--off")

    assert result.returncode == 1
    assert "no daemon here has rank 1-3" in result.stderr
    assert rig.json_of("set", "--off", "--partial")["ranks"] == [0]


def test_a_suspended_rank_is_reported_and_changes_nothing(rig):
    _, suspended = (rig.attach(variables=as_rank(rank)) for rank in range(2))
    freeze(suspended.link.pid)

    result = rig.run("tensortap", "set", "--level", "L0")
    suspended.link.send_signal(signal.SIGCONT)

    assert result.returncode == 1
    assert "rank 1: The process didn't answer" in result.stderr
    assert "Nothing was changed" in result.stderr
    assert "/L1 to " in rig.run("tensortap", "dump").stdout


def test_recording_can_be_stopped_however_many_dumps_wait_and_they_are_told(rig):
    trainer = rig.attach()
    waiting = rig.start(program("tensortap"), "dump", "--next", "900", "--wait")
    assert "records steps 1-900" in waiting.stdout.readline()
    dumps = [rig.run("tensortap", "dump", "--next", count).returncode for count in ("800", "700")]

    off = rig.run("tensortap", "set", "--off")
    trainer.enter_step(901)

    assert (dumps, off.returncode) == ([0, 1], 0)
    assert "This ends the dump of steps 1-800" in off.stderr
    assert "Only 0 of 900 steps" in waiting.communicate(timeout=PATIENCE)[1]


def test_a_job_at_level_state_is_dumped_closely_and_returns_to_it(rig):
    rig.start_daemon()
    job = start_idle(rig, "--pause", "0.002")
    await_ranks(rig, 1)

    on = rig.json_of("set", "--on", "--level", "state")
    await_ranks(rig, 1, past_step=on["first_step"])
    close = rig.json_of("dump", "--level", "mix", "--wait")
    await_ranks(rig, 1, past_step=close["last_step"] + 1)
    assert finish(rig, job) == ""

    levels = {on["first_step"]: "state", close["last_step"]: "mix", close["last_step"] + 1: "state"}
    for step, level in levels.items():
        folder = rig.folder / f"dump_path/step{step}/rank"
        dump, state = read_dump(folder), json.loads((folder / "state.json").read_text())["data"]
        assert (dump["level"], bool(dump["data"])) == (level, level == "mix")
        assert {"Input.Net.0", "Loss.0", "Parameter.head.weight.0", "Step.SGD.0"} <= set(state)
        assert "micro_batch" not in state["Step.SGD.0"]["tensortap"]
