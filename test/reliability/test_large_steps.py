"""Steps that a new daemon can't replay: they are written as far as they got, and say so."""

from support.dump_files import gaps, read_dump
from support.processes import kill
from support.waiting import eventually


def test_a_step_of_kernels_keeps_what_came_before_the_kill_and_counts_the_rest(rig):
    host = rig.kernel_sender()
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
    assert list(read_dump(rig.step(1))["data"]) == ["Kernel.Add.before.0.forward"]
    assert [rig.verify()[f"step{step}/rank"] for step in range(3)] == [
        "whole",
        "incomplete",
        "whole",
    ]


def test_keep_steps_deletes_both_folders_of_a_step_of_kernels(rig):
    host = rig.kernel_sender({"TENSORTAP_KEEP_STEPS": "2"})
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
    assert "Quick.op0.15.forward" in read_dump(rig.step(0))["data"]
    assert rig.verify() == {"step0/rank": "incomplete", "step1/rank": "whole"}
