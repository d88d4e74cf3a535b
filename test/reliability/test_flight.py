"""The flight recorder, on real training under `tensortap run`."""

import errno
import http.server
import json
import sys
import threading
from pathlib import Path

import pytest

from support.dump_files import contents, gaps, read_dump, read_manifest
from support.processes import kill, program
from support.waiting import PATIENCE, eventually
from support.warm_python import warm_python

SCRIPT = Path(__file__).with_name("flight_trainer.py")


def start_job(
    rig, flight=None, variables=None, *, level="mix", task="flight", python=None, **options
):
    config = {"task": task, "level": level, "dump_path": str(rig.dump)}
    config[task] = {"window": 3, **(flight or {})} if task == "flight" else {}
    (rig.folder / "config.json").write_text(json.dumps(config))
    command = [
        program("tensortap"),
        "run",
        "--config",
        "config.json",
        "--",
        *(python or warm_python()),
    ]
    return rig.start(*command, SCRIPT, json.dumps(options), variables=variables, stdin=-1)


def end_job(trainer, status=0):
    """Returns the job's output, and our lines between the opening notice and the summary."""
    output, errors = trainer.communicate(timeout=4 * PATIENCE)
    assert trainer.returncode == status, errors
    return output, [line for line in errors.splitlines() if line.startswith("tensortap:")][1:-1]


def written(rig, rank=""):
    return sorted(int(path.parent.name[4:]) for path in rig.dump.glob(f"step*/rank{rank}"))


@pytest.mark.quick
def test_a_nan_writes_the_window_once_as_an_ordinary_dump(rig):
    losses = end_job(start_job(rig, task="statistics", events={7: "nan"}))[0]
    ordinary = contents(rig.dump)
    rig.clear()

    output, (notice,) = end_job(start_job(rig, events={7: "nan"}))

    assert output == losses
    assert "Tensor.sqrt.0.forward had a NaN at step 7. Steps 4 to 7 are in" in notice
    assert rig.verify() == {f"step{step}/rank": "whole" for step in range(4, 8)}
    for name, content in contents(rig.dump).items():
        assert name.endswith("manifest.json") or content == ordinary[name], name
    cause = read_manifest(rig.step(4))["flight"]
    assert (cause["kind"], cause["step"], cause["call"]) == ("nan", 7, "Tensor.sqrt.0.forward")


def test_the_newest_steps_are_written_within_the_limits_and_it_watches_on(rig):
    (notice,) = end_job(start_job(rig, variables={"TENSORTAP_KEEP_STEPS": "2"}, events={7: "nan"}))[
        1
    ]
    assert "Steps 6 to 7 are in" in notice and written(rig) == [6, 7]
    size = sum(map(len, contents(rig.step(6)).values()))
    rig.clear()

    limit = {"TENSORTAP_MAX_BYTES": str(size * 8 // 3)}
    events = {8: "spike", 14: "inf", 20: "raise"}
    notices = end_job(start_job(rig, variables=limit, steps=22, events=events), 1)[1]
    # The notice of an infinity waits for the end of its step, so a later notice may overtake it.
    (first,), (last,) = ([each for each in notices if f"at step {n}" in each] for n in (8, 20))
    assert "Steps 7 to 8 are in" in first and "--max-bytes leaves too little room" in first
    assert [rig.verify()[f"step{step}/rank"] for step in (7, 8)] == ["whole", "whole"]
    assert "too little room" in last


def test_a_list_of_steps_gets_a_warning(rig):
    flags = ["--task", "flight", "--step", "0-2", "--out", rig.dump]
    assert "watches no other step" in rig.run("tensortap", "run", *flags, "true").stderr


@pytest.mark.parametrize(("event", "level"), [("inf", "L1"), ("spike", "L0"), ("spike", "L1")])
def test_an_infinity_or_a_spike_sets_it_off(rig, event, level):
    notices = end_job(start_job(rig, level=level, events={8: event}))[1]
    assert 8 in written(rig)
    cause = read_manifest(rig.step(8))["flight"]
    assert (cause["kind"], cause["step"], len(notices)) == (event, 8, 1)


@pytest.mark.parametrize("level", ["L0", "mix"])
def test_masks_unwritten_buffers_and_a_scaler_write_nothing_and_hide_no_nan(rig, level):
    trainer = start_job(rig, level=level, steps=40, half=True, scaler=True, events={35: "nan"})
    output, notices = end_job(trainer)
    assert int(output.split()[0]) > 8
    assert (written(rig), len(notices)) == ([32, 33, 34, 35], 1)


def test_a_scaler_in_float32_sets_it_off_at_most_twice(rig):
    output, notices = end_job(start_job(rig, {"spike_factor": False}, steps=40, scaler=True))
    assert int(output.split()[0]) > 8
    assert len(notices) <= 2


@pytest.mark.parametrize(
    "task", ["flight", pytest.param("overflow_check", marks=pytest.mark.release)]
)
def test_a_healthy_fsdp_job_has_no_nan(rig, task):
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    trainer = start_job(
        rig,
        task=task,
        python=torchrun,
        steps=2,
        fsdp=True,
        variables={"GLOO_SOCKET_IFNAME": "lo"},
    )
    errors = trainer.communicate(timeout=4 * PATIENCE)[1]
    assert trainer.returncode == 0, errors
    if task == "flight":
        assert "nothing set it off" in errors
        assert written(rig, "*") == []
    else:  # It stops at the mask, which comes after FSDP's buffers.
        assert list(read_dump(rig.step(0, 0))["data"]) == ["Tensor.masked_fill.0.forward"]


@pytest.mark.parametrize(
    ("event", "status", "steps", "why"),
    [
        ("kill", -9, [2, 3, 4, 5], "died"),
        ("raise", 1, [2, 3, 4, 5], "ValueError was raised at"),
        ("raise_later", 1, [3, 4, 5], "ValueError was raised at"),
    ],
)
def test_a_death_writes_the_window(rig, event, status, steps, why):
    (notice,) = end_job(start_job(rig, events={5: event}), status)[1]
    assert why in notice
    assert written(rig) == steps
    assert read_manifest(rig.step(5))["flight"]["kind"] == "death"
    assert ("cut_short" in gaps(rig.step(5))) == (event != "raise_later")


def test_a_hang_names_the_running_call_and_the_job_may_go_on(rig):
    trainer = start_job(rig, {"hang_seconds": 3}, events={5: "wait"})
    rig.reach(trainer, "here")
    eventually((rig.step(5) / "manifest.json").exists)
    manifest = read_manifest(rig.step(5))
    assert manifest["flight"]["kind"] == "hang"
    assert manifest["running"][0]["call"] == "Module.2.Faulty.forward.0"
    rig.go_on(trainer)
    end_job(trainer)
    assert set(rig.verify().values()) == {"whole"}
    assert written(rig) == [2, 3, 4, 5]


def test_dump_last_writes_what_is_held_and_dump_next_still_records(rig):
    trainer = start_job(rig, steps=150, events={5: "pause"}, flight={"spike_factor": False})
    rig.reach(trainer, "here")
    (process,) = rig.status()["processes"]
    assert (process["flight"]["steps_held"], written(rig)) == (3, [])
    assert "holds 3 steps" in rig.run("tensortap", "status").stdout
    for other in (("--level", "L0"), ("--next", "1")):
        assert rig.run("tensortap", "dump", "--last", "2", *other).returncode == 2

    result = rig.run("tensortap", "dump", "--last", "2")
    assert (result.returncode, written(rig)) == (0, [4, 5])
    assert f"wrote steps 4-5 to {rig.dump}" in result.stdout
    assert rig.json_of("dump", "--last", "9")["writes"][0]["steps"] == [3, 4, 5]
    following = rig.json_of("dump", "--next", "1")["first_step"]
    end_job(trainer)
    assert written(rig) == [3, 4, 5, following]


def test_dump_last_says_how_to_start_a_recorder(rig):
    trainer = rig.trainer(wait_at=["0:over", "2:over"])
    rig.reach(trainer, "0:over")
    result = rig.run("tensortap", "dump", "--last", "2")
    assert result.returncode == 1
    assert "--task flight" in result.stderr


def test_every_node_writes_and_the_command_and_webhook_run_once(rig):
    posts = []

    class Webhook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(
                (self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            )
            self.send_response(204)
            self.end_headers()

    server = http.server.HTTPServer(("127.0.0.1", 0), Webhook)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sockets = [str(rig.socket.with_name(f"node{node}.sock")) for node in range(2)]
    for socket in sockets:
        rig.start_daemon("--socket", socket, "--peers", ",".join(sockets))
    rig.dump = rig.folder / "a $(touch owned) dump"
    flight = {
        "command": 'echo "$TENSORTAP_FLIGHT_KIND $TENSORTAP_FLIGHT_PATH" >> calls',
        "webhook": f"http://127.0.0.1:{server.server_port}/hook?key=a%2Bb",
    }
    trainers = []
    for rank, events in enumerate([{5: "pause"}, {5: "nan", 6: "pause"}]):
        variables = {"TENSORTAP_SOCKET": sockets[rank], "TENSORTAP_JOB": "one"}
        variables |= {"RANK": str(rank), "WORLD_SIZE": "2"}
        trainers.append(start_job(rig, flight, variables, events=events, on_rank=rank))
        rig.reach(trainers[-1], "here")

    eventually(lambda: posts)
    assert (written(rig, 0), written(rig, 1)) == ([3, 4, 5], [2, 3, 4, 5])
    assert read_manifest(rig.step(3, 0))["flight"]["rank"] == 1
    assert [len(end_job(trainer)[1]) for trainer in trainers] == [0, 1]
    server.shutdown()
    ((path, body),) = posts
    assert (path, body["job"], body["cause"]["kind"]) == ("/hook?key=a%2Bb", "one", "nan")
    assert (rig.folder / "calls").read_text() == f"nan {rig.dump}\n"
    assert not (rig.folder / "owned").exists()


def quick_flight(rig, flight, **options):
    return rig.trainer({"task": "flight", "flight": flight}, **options)


def test_a_failing_command_or_webhook_is_reported_and_harms_nothing(rig):
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as closed:
        url = f"http://127.0.0.1:{closed.server_port}/secret"
    trainer = quick_flight(rig, {"command": ["/absent"], "webhook": url}, wait_at=["1:over"])
    rig.reach(trainer, "1:over")
    rig.json_of("dump", "--last", "1")
    said = "\n".join(rig.finish(trainer))
    assert "/absent, can't be run" in said
    assert "webhook failed" in said
    assert "secret" not in said


def test_memory_is_bounded_and_a_step_that_outgrows_it_says_so(rig):
    flight = {"window": 100, "max_memory": "1M"}
    trainer = quick_flight(rig, flight, steps=40, calls=100, wait_at=["39:over"])
    rig.reach(trainer, "39:over")
    held = rig.status()["processes"][0]["flight"]
    assert 0 < held["steps_held"] < 40
    assert held["bytes_held"] <= 1 << 20
    rig.finish(trainer)

    trainer = quick_flight(rig, flight, steps=1, calls=3000, wait_at=["0:over"])
    rig.reach(trainer, "0:over")
    rig.json_of("dump", "--last", "1")
    assert list(gaps(rig.step(0))) == ["over_limit"]


def test_a_new_daemon_has_the_open_step_and_goes_on_holding(rig):
    expected = rig.undisturbed()
    trainer = quick_flight(rig, {}, wait_at=["1:3", "2:over"])
    rig.reach(trainer, "1:3")
    kill(rig.daemon_pid())
    rig.go_on(trainer, to="2:over")
    assert written(rig) == []
    rig.json_of("dump", "--last", "5")
    assert written(rig) == [1, 2]
    assert contents(rig.dump)["step1/rank/dump.json"] == expected["step1/rank/dump.json"]


def test_steps_that_cannot_be_written_are_kept_for_another_try(rig):
    full = rig.folder / "full"
    variables = rig.private_daemons(rig.fault("write", errno.ENOSPC, while_exists=full))
    trainer = quick_flight(rig, {}, variables=variables, wait_at=["1:over"])
    rig.reach(trainer, "1:over")
    full.touch()
    result = rig.run("tensortap", "dump", "--last", "2")
    assert (result.returncode, "No space left" in result.stderr) == (1, True)
    full.unlink()
    assert rig.json_of("dump", "--last", "2")["writes"][0]["steps"] == [0, 1]
    assert set(rig.verify().values()) == {"whole"}


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"level": "L2"}, "works at L0, L1 and mix"),
        ({"flight": {"window": 0}}, "from 1 to 1000"),
        ({"flight": {"max_memory": "lots"}}, "must be a size"),
        ({"flight": {"spike_factor": 1}}, "above 1, or false"),
        ({"flight": {"command": ["echo", 1]}}, "shell command"),
        ({"flight": {"webhook": "example"}}, "http:// or https://"),
    ],
)
def test_bad_settings_are_refused_at_the_start(rig, config, named):
    trainer = rig.trainer({"task": "flight", **config})
    assert named in trainer.communicate()[1]
    assert trainer.returncode == 1
