"""Steps that a new daemon can't replay: they are written as far as they got, and say so."""

import json
import subprocess
import sys
from pathlib import Path

import service_rig
from fault_rig import gaps, kill, read
from service_rig import eventually


class KernelHost:
    def __init__(self, rig, variables=None):
        script = Path(service_rig.__file__).with_name("send_kernels.py")
        config = json.dumps({"level": "L2", "task": "tensor", "dump_path": str(rig.dump)})
        command = [sys.executable, script, config]
        self.process = rig.start(*command, variables=variables, stdin=subprocess.PIPE)

    def __call__(self, *command):
        print(json.dumps(command), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


def test_a_step_of_kernels_keeps_what_came_before_the_kill_and_counts_the_rest(rig):
    host = KernelHost(rig)
    for step in (0, 1):
        host("step", step)
        host("send", "before", 1)
    rig.await_drained()
    kill(rig.daemon_pid())
    for name in ("after", "later"):
        host("send", name, 1)
    host("step", 2)
    host("send", "next", 1)
    host("step", 3)
    warnings = rig.finish(host.process)

    assert "Step 1 lacks what came after the daemon died" in "".join(warnings)
    assert [gaps(rig.step(step)) for step in range(3)] == [{}, {"daemon_died": 2}, {}]
    assert list(read(rig.step(1), "dump")["data"]) == ["Kernel.Add.before.0.forward"]
    assert [rig.verify()[f"step{step}/rank"] for step in range(3)] == [
        "whole",
        "incomplete",
        "whole",
    ]


def test_keep_steps_deletes_both_folders_of_a_step_of_kernels(rig):
    host = KernelHost(rig, {"TENSORTAP_KEEP_STEPS": "2"})
    for step in range(4):
        host("step", step)
        host("send", "kernel", 1)
    rig.finish(host.process)

    assert list(rig.verify()) == ["step2/rank", "step3/rank"]
    assert sorted(path.name for path in rig.dump.glob("rank_0/*/*")) == ["step_2", "step_3"]


def test_a_step_beyond_the_replay_log_keeps_what_came_before_the_kill(rig):
    """Texts that data_mode leaves out fill the log, and not the disk."""
    config = {"statistics": {"data_mode": ["output"]}}
    options = {"steps": 2, "calls": 10, "text_bytes": 9 << 20, "wait_at": ["0:16"]}
    trainer = rig.trainer(config, **options)
    rig.reach(trainer, "0:16")
    eventually(lambda: rig.status()["processes"][0]["last_call"] == "Quick.op0.16.forward")
    rig.await_drained()
    kill(rig.daemon_pid())
    rig.finish(trainer)

    assert gaps(rig.step(0)) == {"daemon_died": 9}
    assert "Quick.op0.15.forward" in read(rig.step(0), "dump")["data"]
    assert rig.verify() == {"step0/rank": "incomplete", "step1/rank": "whole"}
