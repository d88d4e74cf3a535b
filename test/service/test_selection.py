"""Steps far from 0 can be selected, and "dump_enable": false selects none."""

import json

import pytest

from support.dump_files import steps_by_rank
from support.training_job import TRAIN, await_ranks, finish, start_idle
from support.warm_python import warm_python

FAR = 2**53 + 1  # A double can't hold it.


def write_config(rig, **settings):
    (rig.folder / "c.json").write_text(json.dumps({"dump_path": "out", **settings}))


def test_run_and_the_analysis_select_the_steps_of_a_resumed_job(rig):
    flags = ["--init-step", f"0{FAR}", "--step", f"{FAR},{FAR + 2}-{2**62 - 1}", "--out", "out"]

    result = rig.run("tensortap", "run", *flags, *warm_python(), TRAIN, "4")

    assert result.returncode == 0, result.stderr
    assert steps_by_rank(rig.folder / "out") == {"rank": [FAR, FAR + 2, FAR + 3]}
    compared = rig.json_of("compare", "out", "out", "--step", str(FAR + 2))["dumps"]
    assert [dump["step"] for dump in compared] == [FAR + 2]


def test_a_job_that_starts_disabled_is_switched_on_at_a_far_step(rig):
    write_config(rig, dump_enable=False)
    rig.start_daemon()
    variables = {"TENSORTAP_CONFIG": "c.json", "TENSORTAP_INIT_STEP": str(FAR)}
    job = start_idle(rig, "--pause", "0.002", variables=variables)
    await_ranks(rig, 1, past_step=FAR + 2)

    assert rig.json_of("set", "--config", "c.json")["idle"]
    assert "dump_enable" in rig.run("tensortap", "dump", "--config", "c.json").stderr
    assert not (rig.folder / "out").exists()
    dumped = rig.json_of("dump", "--wait")["first_step"]
    first = rig.json_of("set", "--step", f"{FAR}-{2 * FAR}")["first_step"]
    await_ranks(rig, 1, past_step=first)
    finish(rig, job)

    assert steps_by_rank(rig.folder / "out")["rank"][:2] == [dumped, first]


def test_run_starts_its_command_idle_when_its_config_disables_the_dump(rig):
    write_config(rig, dump_enable=False)

    flags = ["--config", "c.json", "--step", "1"]
    result = rig.run("tensortap", "run", *flags, "printenv", "TENSORTAP_CONFIG")

    assert json.loads(result.stdout)["dump_enable"] is False
    assert "Recording nothing" in result.stderr


@pytest.mark.parametrize(
    ("steps", "refusal"),
    [
        (list(range(0, 10**7, 100)), ""),
        ([number**2 for number in range(10_000)], "more than 4096 separate ranges"),
        ([2**62], f"from 0 to {2**62 - 1}"),
        ([1e30], "out of range"),
    ],
    ids=["evenly spaced", "uneven", "past the last", "huge"],
)
def test_long_and_large_lists_of_steps(rig, steps, refusal):
    write_config(rig, step=steps)

    result = rig.run("tensortap", "config", "check", "c.json")

    assert (result.returncode, refusal in result.stderr) == (int(bool(refusal)), True)
    assert refusal or json.loads(result.stdout)["step"] == steps


@pytest.mark.parametrize("flag", ["--monitor", "--run-ut"])
def test_the_advice_for_an_empty_config_of_a_check_is_a_valid_one(rig, flag):
    (rig.folder / "c.json").write_text("")
    advice = rig.run("tensortap", "config", "check", flag, "c.json").stderr
    (rig.folder / "c.json").write_text(advice[advice.index("{") : advice.rindex("}") + 1])

    result = rig.run("tensortap", "config", "check", flag, "c.json")

    assert (result.returncode, result.stderr, "dump_path" in advice) == (0, "", False)
