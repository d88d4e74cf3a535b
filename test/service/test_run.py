"""`tensortap run`, and the launchers below it."""

import json
import os
import signal
import sys

import pytest

from support.dump_files import files_of, read_dump, steps_by_rank
from support.processes import free_port, freeze, is_running, program
from support.training_job import ON_LOOPBACK, SLOW, TRAIN
from support.waiting import PATIENCE, eventually

RUN = ["run", "--level", "mix", "--step", "1-2", "--out", "out", "--"]


@pytest.mark.quick
def test_it_leaves_the_losses_alone_and_ends_with_a_summary(rig):
    script = [sys.executable, TRAIN, "4", "--nan-at", "2"]
    plain = rig.run(*script)

    result = rig.run("tensortap", *RUN, "sh", "-c", 'cd / && "$@"', "sh", *script)

    assert (result.returncode, result.stdout) == (0, plain.stdout)
    assert steps_by_rank(rig.folder / "out") == {"rank": [1, 2]}
    notice, recorded, first = result.stderr.splitlines()
    assert "Recording steps 1-2 of every rank (task statistics, level mix) to " in notice
    assert f" to {rig.folder}/out. " in notice
    assert recorded.startswith(f"tensortap: Recorded 2 steps of 1 process in {rig.folder}/out: ")
    assert first == "tensortap: First NaN at step 2, Input.Net.0."


def launchers(services):
    port = str(free_port())
    script = [TRAIN, "4", "--launch"]
    torchrun = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    mpirun = [services / "mpirun", "-np", "2", "--allow-run-as-root", "--oversubscribe"]
    accelerate = ["--multi_gpu", "--num_processes=2", "--main_process_ip=127.0.0.1"]
    accelerate += [f"--main_process_port={port}"]
    return {
        "torchrun": [sys.executable, "-m", "torch.distributed.run", *torchrun, *script, "ddp"],
        # With no process group, the ranks come from mpirun's variables alone.
        "mpirun": [*mpirun, sys.executable, *script, "single"],
        "accelerate": [
            sys.executable,
            "-m",
            "accelerate.commands.launch",
            *accelerate,
            *script,
            "accelerate",
        ],
        "spawn": [sys.executable, *script, "spawn"],
        "fork": [sys.executable, *script, "fork"],
    }


@pytest.mark.parametrize(
    "launcher",
    [
        "torchrun",
        "mpirun",
        "fork",
        *(pytest.param(name, marks=pytest.mark.release) for name in ("accelerate", "spawn")),
    ],
)
def test_each_rank_below_a_launcher_is_dumped(rig, services, launcher):
    command = launchers(services)[launcher]

    result = rig.run("tensortap", *RUN, *command, variables=ON_LOOPBACK, timeout=SLOW)

    assert result.returncode == 0, result.stderr
    assert steps_by_rank(rig.folder / "out") == {"rank0": [1, 2], "rank1": [1, 2]}
    assert "Recorded 2 steps of 2 processes" in result.stderr
    wrapper = "" if launcher == "mpirun" else "module."
    assert (
        f"Module.{wrapper}head.Linear.backward.0"
        in read_dump(rig.folder / "out/step2/rank1")["data"]
    )


def test_records_over_grpc_give_the_same_files(rig, keys):
    """The tensors are larger than the ring, so that it wraps and fills."""
    code = (
        "import torch; torch.manual_seed(0)\n"
        "model = torch.nn.Sequential(torch.nn.Linear(1500, 1500))\n"
        "for _ in range(2): model(torch.ones(3, 1500)).sum().backward()"
    )
    daemon = rig.start_daemon("--listen", "0", *keys.tls, *keys.tokens, "--allow-root", rig.folder)
    remote = {
        "TENSORTAP_REMOTE": daemon.listening["listen"],
        "TENSORTAP_TLS_CA": keys.ca,
        "TENSORTAP_TOKEN_FILE": keys.token,
    }
    dumps = []
    for variables in ({}, {"TENSORTAP_TRANSPORT": "grpc"}, remote):
        flags = ["--task", "tensor", "--level", "mix", "--out", "out"]
        result = rig.run(
            "tensortap", "run", *flags, sys.executable, "-c", code, variables=variables
        )
        assert result.returncode == 0, result.stderr
        assert steps_by_rank(rig.folder / "out") == {"rank": [0, 1]}
        dumps.append(files_of(rig.folder / "out"))

    assert dumps[0] == dumps[1] == dumps[2]
    transports = sorted(process["transport"] for process in rig.status()["departed"])
    assert transports == ["grpc", "grpc", "shared_memory"]


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill -SEGV $$", -signal.SIGSEGV)])
def test_it_ends_as_the_command_did(rig, script, status):
    result = rig.run("tensortap", "run", "sh", "-c", script)

    assert result.returncode == status
    assert "Nothing was recorded" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP])
def test_it_passes_a_signal_on(rig, number):
    code = (
        f"import signal, sys, time; signal.signal({number:d}, lambda *_: sys.exit(9))\n"
        "print(flush=True); time.sleep(600)"
    )
    runner = rig.start(program("tensortap"), "run", "--", sys.executable, "-c", code)
    runner.stdout.readline()

    runner.send_signal(number)

    assert runner.wait(PATIENCE) == 9


def test_a_signal_for_the_whole_group_arrives_once(rig):
    code = (
        "import signal; both = {signal.SIGUSR1, signal.SIGUSR2}\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, both); print(flush=True)\n"
        "while signal.sigwait(both) == signal.SIGUSR1: print('got one', flush=True)"
    )
    runner = rig.start(
        program("tensortap"), "run", sys.executable, "-c", code, start_new_session=True
    )
    runner.stdout.readline()
    # The runner is suspended, so that a signal that it passed on couldn't merge with the first.
    freeze(runner.pid)

    os.killpg(runner.pid, signal.SIGUSR1)
    assert runner.stdout.readline() == "got one\n"
    runner.send_signal(signal.SIGCONT)
    runner.send_signal(signal.SIGUSR2)

    assert runner.communicate(timeout=PATIENCE)[0] == ""


def test_killing_it_kills_the_command(rig):
    runner = rig.start(program("tensortap"), "run", "sh", "-c", "echo $$; exec sleep 600")
    command = int(runner.stdout.readline())

    os.kill(runner.pid, signal.SIGKILL)

    eventually(lambda: not is_running(command))


def test_the_commands_words_and_other_preloads_arrive_as_they_stand(rig):
    words = ["--level", "[a,b]", "", "--", "'x y'", "++", "--help"]
    code = "import json, os, sys; print(json.dumps([sys.argv[1:], os.environ['LD_PRELOAD']]))"

    result = rig.run(
        "tensortap",
        "run",
        "--list",
        "a",
        sys.executable,
        "-c",
        code,
        *words,
        variables={"LD_PRELOAD": "libm.so.6"},
    )

    arrived, preload = json.loads(result.stdout)
    assert arrived == words
    assert preload.startswith("libm.so.6:")


@pytest.mark.parametrize(
    ("flags", "level", "said"),
    [
        ([], "mix", "Recording every step of every rank (task statistics, level mix) to /"),
        (["--idle"], "mix", "Recording nothing until"),
        (
            ["--level", "L1", "--rank", "3", "--list", "a"],
            "L1",
            "of rank 3 (task statistics, level L1, selected",
        ),
        (["--config", "c.json"], "L0", "level L0"),
        (["--task", "free_benchmark"], "L1", "task free_benchmark"),
        ([], "mix", "pauses while it would leave less than 5% of the disk free"),
        (["--min-free", "1.5G"], "mix", "less than 1.5 GiB free"),
        (["--min-free", "0"], "mix", "Nothing bounds"),
        (["--task", "flight"], "mix", "in memory"),
        (
            ["--keep-steps", "5", "--max-bytes", "2G"],
            "mix",
            "last 5 steps. A process stops recording at 2 GiB.",
        ),
    ],
)
def test_it_says_first_what_it_will_record_which_by_default_is_level_mix(rig, flags, level, said):
    (rig.folder / "c.json").write_text('{"level": "L0", "dump_path": "d"}')

    result = rig.run("tensortap", "run", *flags, "sh", "-c", "printenv TENSORTAP_CONFIG >&2")

    notice, config, _ = result.stderr.splitlines()
    assert said in notice
    assert json.loads(config)["level"] == level


def test_flags_replace_the_keys_of_a_config(rig):
    text = '{"level": "L0", "rank": 3, "statistics": {"list": ["a"], "summary_mode": "md5"}}'
    (rig.folder / "c.json").write_text(text)
    flags = [
        "--config",
        "c.json",
        "--task",
        "Tensor",
        "--step",
        "0-2,7",
        "--rank",
        "all",
        "--out",
        "o",
    ]

    config = json.loads(rig.run("tensortap", "run", *flags, "printenv", "TENSORTAP_CONFIG").stdout)

    assert (config["level"], config["step"], config["rank"]) == ("L0", ["0-2", 7], [])
    assert (config["tensor"]["list"], config["tensor"]["summary_mode"]) == (["a"], "md5")
    assert config["dump_path"] == str(rig.folder / "o")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["--level", "L9", "echo"], 2, '"level" is "L9"'),
        (["--step", "5-3", "echo"], 2, "runs backwards"),
        (["--step-at", "epoch", "echo"], 2, "auto, optimizer, forward or batch"),
        (["--out", "/dev/null/x", "echo"], 2, "Choose another --out"),
        (["--idle", "--out", "/proc/x", "echo"], 2, "Choose another --out"),
        (["--window", "3", "echo"], 2, "Add --task flight"),
        (["--task", "grad_probe", "echo"], 2, "call its monitor(model)"),
        (["--levl", "L0", "echo"], 2, "Did you mean --level?"),
        (["--config", "none.json", "echo"], 2, "No such file"),
        ([], 2, "no command"),
        (["no-such-program"], 127, "Can't run no-such-program"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(rig, arguments, status, said):
    result = rig.run("tensortap", "run", *arguments)

    assert (result.returncode, result.stdout) == (status, "")
    assert said in result.stderr


@pytest.mark.parametrize(
    ("is_replaced", "phrase"),
    [(False, "The daemon died during this run"), (True, "Recorded 2 steps of 1 process")],
)
def test_its_summary_says_when_the_daemon_died_and_none_took_over(rig, is_replaced, phrase):
    if not is_replaced:
        rig.start_daemon()  # Only a private daemon is replaced by the trainer's link.
    code = (
        "import os, signal, socket, struct, torch\n"
        "def kill_daemon():\n"
        "    peer = socket.socket(socket.AF_UNIX)\n"
        "    peer.connect(os.environ['TENSORTAP_SOCKET'])\n"
        "    credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)\n"
        "    os.kill(struct.unpack('3i', credentials)[0], signal.SIGKILL)\n"
        "model = torch.nn.Sequential(torch.nn.Linear(2, 2))\n"
        "optimizer = torch.optim.SGD(model.parameters(), 0.1)\n"
        "for step in range(2):\n"
        "    model(torch.ones(2)).sum().backward()\n"
        "    step == 1 and kill_daemon()\n"
        "    optimizer.step()\n"
    )

    command = ["run", "--out", "out", "--", sys.executable, "-c", code]
    result = rig.run(
        "tensortap", *command, variables={} if is_replaced else {"TENSORTAP_LINK_TIMEOUT": "5"}
    )

    assert result.returncode == 0
    assert phrase in result.stderr
    assert read_dump(rig.folder / "out/step0/rank")["data"]
