"""Real training that crashes, forks or execs, or that loses its daemon; and a scribbled ring."""

import mmap
import os
import re
import signal
import struct
import sys
import textwrap
from pathlib import Path

from support.dump_files import contents, differences, gaps, read_dump, read_manifest
from support.fake_trainer import CAPACITY, CONSUMER_GONE, DATA_OFFSET, WRITE_CURSOR_AT
from support.processes import is_running, kill, link_of, open_files
from support.waiting import eventually

PROLOGUE = """
import ctypes, os, sys, threading, torch
from tensortap.pytorch import PrecisionDebugger

class Layer(torch.nn.Linear):
    def forward(self, batch):
        batch = super().forward(batch)
        inside()
        return batch.tanh()

def inside():
    pass

def wait():
    print("here", flush=True)
    sys.stdin.readline()

def train(steps):
    global step
    for step in range(steps):
        with debugger.record(model):
            loss = model(torch.randn(3, 4)).square().sum()
            loss.backward()
            optimizer.step()
        print(loss.item().hex(), file=losses, flush=True)

torch.manual_seed(0)
model = torch.nn.Sequential(Layer(4, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
losses = open("losses", "w")
debugger = PrecisionDebugger(level="mix", task=sys.argv[1], dump_path="dump")
"""


def start(rig, source, task="statistics"):
    script = rig.folder / "train.py"
    script.write_text(PROLOGUE + textwrap.dedent(source))
    return rig.start(sys.executable, script, task, stdin=-1)


def test_losses_and_files_are_the_same_when_the_daemon_is_killed_in_each_step(rig):
    source = "inside = wait; train(3)"
    assert rig.finish(start(rig, source, "tensor")) == []
    expected, losses = contents(rig.dump), (rig.folder / "losses").read_text()
    rig.clear()

    trainer = start(rig, source, "tensor")
    for _ in range(3):
        rig.reach(trainer, "here")
        kill(eventually(rig.daemon_pid))
        rig.go_on(trainer)

    assert len(rig.finish(trainer)) == 1
    assert (rig.folder / "losses").read_text() == losses
    assert differences(rig.dump, expected) == []


def test_a_segfault_leaves_the_running_calls_with_their_stacks(rig):
    trainer = start(rig, "inside = lambda: step == 1 and ctypes.string_at(1); train(2)")
    trainer.communicate()

    assert trainer.returncode == -signal.SIGSEGV
    assert rig.verify() == {"step0/rank": "whole", "step1/rank": "incomplete"}
    assert gaps(rig.step(1)) == {"cut_short": None}
    innermost = read_manifest(rig.step(1))["running"][0]
    assert innermost["call"] == "Module.0.Layer.forward.0"
    assert any("loss = model(" in frame for frame in innermost["stack"])
    assert "output" in read_dump(rig.step(1))["data"]["Functional.linear.0.forward"]


def test_children_threads_and_exec_mix_no_records_and_leave_nothing_behind(rig):
    source = """
        def inside():
            if os.fork() == 0:
                torch.cos(torch.ones(1))
                os._exit(0) if step == 0 else os.execvp("true", ["true"])
            os.wait()
            for _ in range(20):
                thread = threading.Thread(target=torch.sin, args=(model[0].bias.data,))
                thread.start()
                thread.join()
            if step == 2:
                wait()
                os.execvp("sh", ["sh", "-c", "echo replaced; read line"])
        train(3)
    """
    trainer = start(rig, source)
    rig.reach(trainer, "here")
    link, daemon = link_of(trainer), rig.daemon_pid()
    rig.go_on(trainer, to="replaced")

    eventually(lambda: not is_running(link) and not is_running(daemon))
    assert not [path for path in rig.socket.parent.iterdir() if path.is_socket()]
    assert "tensortap" not in Path(f"/proc/{trainer.pid}/maps").read_text()
    assert not [file for file in open_files(trainer.pid).values() if re.match("/memfd|sock", file)]
    assert [gaps(rig.step(step)) for step in range(3)] == [{}, {}, {"cut_short": None}]
    for step in range(3):
        names = " ".join(read_dump(rig.step(step))["data"])
        assert (names.count("Torch.sin"), names.count("Torch.cos")) == (20, 0)


def test_a_daemon_keeps_nothing_of_trainers_that_have_come_and_gone(rig):
    daemon = rig.start_daemon()

    def holdings():
        maps = Path(f"/proc/{daemon.pid}/maps").read_text()
        files = [*open_files(daemon.pid).values(), *maps.splitlines()]
        return [file for file in files if "memfd" in file or str(rig.dump) in file]

    trainers = [rig.trainer(rank=rank, wait_at=["1:3"]) for rank in (0, 1)]
    for trainer in trainers:
        rig.reach(trainer, "1:3")
    assert holdings()
    trainers[0].kill()
    rig.finish(trainers[1])

    eventually(lambda: not holdings())


def test_a_scribbled_ring_detaches_only_its_own_trainer(rig):
    expected = rig.undisturbed()
    bystander = rig.trainer(wait_at=["1:3"])
    rig.reach(bystander, "1:3")
    scribbler = rig.attach()
    scribbler.record_one_call()
    eventually(lambda: sum(p["calls"] == 1 for p in rig.status()["processes"]))

    scribbler.memory[DATA_OFFSET:] = b"\xff" * CAPACITY
    struct.pack_into("<B", scribbler.memory, WRITE_CURSOR_AT + 1, 16)

    eventually(lambda: scribbler.consumer_state == CONSUMER_GONE)
    (warning,) = scribbler.leave().splitlines()
    assert f"stopped reading the ring of process {os.getpid()}, because" in warning
    assert rig.recorded_calls() == ["Torch.add.0.forward"]
    assert rig.finish(bystander) == []
    assert differences(rig.dump, expected) == []


def test_a_scribbled_replay_log_costs_only_its_own_trainer(rig):
    expected = rig.undisturbed()
    bystander = rig.trainer(wait_at=["1:3"])
    victim = rig.trainer({"dump_path": str(rig.folder / "other")}, wait_at=["1:3"])
    for trainer in (bystander, victim):
        rig.reach(trainer, "1:3")
    rig.await_drained()
    link = link_of(victim)
    (log,) = (fd for fd, file in open_files(link).items() if "replay-log" in file)
    with open(f"/proc/{link}/fd/{log}", "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        at = memory.find(b"Quick.op0", 24 << 20)
        memory[at - 64 : at] = b"\xff" * 64

    kill(rig.daemon_pid())

    assert "stopped reading the ring" in "".join(rig.finish(victim))
    assert len(rig.finish(bystander)) == 1
    assert differences(rig.dump, expected) == []
