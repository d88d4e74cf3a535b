"""A trainer can't wait for what we start, and may do as it likes with its descriptors."""

import json
import subprocess
import sys
import textwrap

import pytest

from support.dump_files import differences, gaps
from support.paths import PACKAGE, import_path
from support.processes import is_running, kill, link_of
from support.waiting import eventually

PROLOGUE = f"""
import ctypes, json, os, signal, sys
from pathlib import Path
from support.programs.quick_trainer import DEFAULTS, Trainer

def attach(**options):
    return Trainer({str(PACKAGE)!r}, DEFAULTS | json.loads(sys.argv[1]) | options)

def wait():
    print("here", flush=True)
    sys.stdin.readline()

def reap_workers():
    "Starts two, and returns whether os.wait() gave those and no others."
    workers = {{os.fork() or os._exit(0) for _ in range(2)}}
    reaped = set()
    try:
        while True:
            reaped.add(os.wait()[0])
    except ChildProcessError:
        return reaped == workers

def children():
    return "".join(file.read_text() for file in Path("/proc/self/task").glob("*/children"))
"""
AS_INIT = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]


def start(rig, source, prefix=()):
    options = json.dumps({"config": {"dump_path": str(rig.dump), "level": "mix"}})
    script = PROLOGUE + textwrap.dedent(source)
    return rig.start(
        *prefix, sys.executable, "-c", script, options, variables=import_path(), stdin=-1
    )


@pytest.mark.quick
@pytest.mark.parametrize("is_subreaper", [0, 1])
def test_the_trainer_gains_no_child_and_gets_no_sigchld(rig, is_subreaper):
    source = f"""
        prctl, flag = ctypes.CDLL(None).prctl, ctypes.c_int()
        prctl(36, ctypes.c_ulong({is_subreaper}))  # PR_SET_CHILD_SUBREAPER
        signal.signal(signal.SIGCHLD, lambda *_: os._exit(3))
        trainer = attach()
        assert children() == ""
        trainer.train()
        assert children() == ""
        prctl(37, ctypes.byref(flag))
        assert flag.value == {is_subreaper}
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        attach()
        assert reap_workers()
    """
    assert rig.finish(start(rig, source)) == []
    assert "whole" in rig.verify().values()


def test_the_first_process_of_a_container_can_wait_for_its_own_children(rig):
    if subprocess.run([*AS_INIT, "true"], check=False).returncode != 0:
        pytest.skip("needs the right to make a PID namespace")
    source = """
        import select, time
        assert os.getpid() == 1
        output, held = os.pipe()
        signal.signal(signal.SIGCHLD, lambda *_: os._exit(3))
        trainer = attach()
        os.close(held)
        assert select.select([output], [], [], 0)[0]
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        assert reap_workers()
        signal.signal(signal.SIGCHLD, lambda *_: os._exit(3))
        trainer.train()
        while children():  # Until the private daemon has gone, and no zombie is left.
            time.sleep(0.05)
    """
    assert rig.finish(start(rig, source, AS_INIT)) == []
    assert list(rig.verify().values()) == ["whole"] * 3


def test_a_trainer_that_ignores_sigchld_is_recorded(rig):
    source = "signal.signal(signal.SIGCHLD, signal.SIG_IGN); attach().train()"

    assert rig.finish(start(rig, source)) == []
    assert list(rig.verify().values()) == ["whole"] * 3


def test_a_preloaded_config_is_checked_without_a_child(rig):
    (rig.folder / "bad.json").write_text('{"level": "L9"}')
    source = """
        from tensortap._control.preload_settings import PreloadSettings
        signal.signal(signal.SIGCHLD, lambda *_: os._exit(3))
        try:
            PreloadSettings.of({"TENSORTAP_CONFIG": "bad.json"})
        except ValueError as error:
            print(error, file=sys.stderr)
    """
    assert "L9" in "".join(rig.finish(start(rig, source)))


def test_the_link_sees_the_trainer_die_while_its_forked_worker_lives(rig):
    source = """
        trainer = attach(wait_at=["1:3"])
        if os.fork() == 0:
            os.read(0, 1)
            os._exit(0)
        trainer.train()
    """
    trainer = start(rig, source)
    rig.reach(trainer, "1:3")
    link = link_of(trainer)

    trainer.kill()

    eventually(lambda: not is_running(link))
    assert [gaps(rig.step(step)) for step in range(2)] == [{}, {"cut_short": None}]
    trainer.communicate()


@pytest.mark.parametrize(
    "take_over",
    ["os.closerange(3, 4096)", "for fd in range(3, 40): os.dup2(0, fd)"],
    ids=["closed", "replaced"],
)
def test_recording_goes_on_and_leaves_reused_descriptors_alone(rig, take_over):
    expected = rig.undisturbed()
    source = f"""
        held = os.listdir("/proc/self/fd")
        trainer = attach()
        assert os.listdir("/proc/self/fd") == held
        {take_over}
        logs = [open(f"log{{n}}", "w") for n in range(12)]

        def are_all_open():
            return all(os.path.exists(f"/proc/self/fd/{{n}}") for n in range(logs[-1].fileno() + 1))

        if os.fork() == 0:
            os._exit(not are_all_open())
        assert os.wait()[1] == 0
        trainer.train()
        assert are_all_open()
    """
    assert rig.finish(start(rig, source)) == []
    assert differences(rig.dump, expected) == []
    assert [log.read_text() for log in rig.folder.glob("log*")] == [""] * 12


def test_no_warning_goes_into_a_file_that_has_taken_standard_errors_number(rig):
    source = """
        from tensortap._errors import warn
        trainer = attach(patience_ms=100)
        os.close(2)
        warn("closed")
        data = open("data", "w")
        assert data.fileno() == 2
        wait()
        trainer.train()
        warn("reused")
    """
    trainer = start(rig, source)
    rig.reach(trainer, "here")
    kill(link_of(trainer))
    eventually(lambda: rig.daemon_pid() is None)

    assert rig.finish(trainer) == []
    assert (rig.folder / "data").read_text() == ""
