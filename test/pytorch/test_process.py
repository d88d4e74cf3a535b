"""However the trainer or the daemon ends, the other is unharmed and the files tell the truth."""

import os
import signal
import socket
import struct
import subprocess

import pytest
import torch

from support.pytorch.rig import ON_NPU, mlp, train_step
from support.waiting import eventually, said

ONE_CALL = """
    import os, signal, sys, threading, time
    debugger.start()
    torch.tanh(torch.ones(1))
"""


def reasons(rig):
    return [gap["reason"] for gap in rig.read("manifest")["missing"]]


@pytest.mark.parametrize(
    ("ending", "status"),
    [("pass", 0), ("raise ValueError", 1), ("os.kill(os.getpid(), signal.SIGKILL)", -9)],
)
def test_step_that_never_stops_is_written_and_marked(rig, ending, status):
    rig.run_script(f"{ONE_CALL}    {ending}", status, level="L1")
    manifest = rig.rank_folder() / "manifest.json"
    # A killed process takes with it the statistics that were still on its device.
    lost = ["device_statistics_lost"] if ON_NPU and status == -9 else []
    eventually(lambda: manifest.exists() and reasons(rig) == ["cut_short", *lost])
    assert list(rig.records()) == ["Torch.tanh.0.forward"]


def test_statistics_that_die_on_the_device_are_declared(rig, monkeypatch):
    monkeypatch.setenv("TENSORTAP_DEVICE_PATH", "always")
    rig.run_script(f"{ONE_CALL}    os._exit(0)", level="L1")
    manifest = rig.rank_folder() / "manifest.json"
    eventually(lambda: manifest.exists() and "device_statistics_lost" in reasons(rig))
    assert rig.records()["Torch.tanh.0.forward"]["output"][0]["shape"] == [1]


def test_exit_with_a_daemon_thread_inside_an_operator(rig):
    script = f"""{ONE_CALL}
    import types
    entered, ending = threading.Event(), threading.Event()
    loader = types.ModuleType("loader")
    loader.fetch = lambda: (entered.set(), ending.wait())
    debugger.register_custom_api(loader, "fetch")
    threading.Thread(target=lambda: loader.fetch(), daemon=True).start()
    entered.wait()

    class WakesItDuringShutdown:
        def __del__(self, wake=ending.set, sleep=time.sleep, write=os.write):
            wake()
            sleep(0.3)
            write(1, b"survived")

    sys.modules["late"] = WakesItDuringShutdown()
    """
    assert rig.run_script(script, level="L1").stdout == "survived"
    assert "loader.fetch.0.forward" in rig.records()


def test_ctrl_c_inside_our_code_reaches_the_user(rig):
    class Interrupts(torch.Tensor):
        @property
        def is_meta(self):
            raise KeyboardInterrupt

    x = torch.ones(1).as_subclass(Interrupts)
    with pytest.raises(KeyboardInterrupt), rig.debugger(level="L1", data_mode="input").record():
        torch.tanh(x)
        for _ in range(1000):
            pass


def test_forked_child_can_record_for_itself(rig):
    debugger, model = rig.debugger(), mlp()

    def body(_rank):
        with debugger.record(model):
            train_step(model)

    rig.run_ranks(body)
    assert rig.folders() == ["step0/rank0", "step0/rank1"]


def own_daemon(rig):
    """Makes a debugger with a private daemon, and returns both it and the daemon's process id."""
    path = os.environ["TENSORTAP_SOCKET"] = f"{os.environ['TENSORTAP_SOCKET']}{os.getpid()}"
    debugger = rig.debugger()
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(path)
        credentials = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return debugger, struct.unpack("3i", credentials)[0]


@pytest.mark.quick
def test_training_goes_on_when_the_daemon_is_killed(rig, capfd):
    (debugger, daemon), model = own_daemon(rig), mlp()
    batch = torch.ones(3, 4)
    losses = []
    for step in range(3):
        with debugger.record(model):
            if step == 1:
                os.kill(daemon, signal.SIGKILL)
            losses.append(train_step(model, batch).item())
    assert losses == [losses[0]] * 3
    assert rig.read("manifest")["complete"]
    said(capfd, "tensortap:", "daemon")


def test_stages_keep_their_folders_when_the_daemon_is_killed(rig):
    (debugger, daemon), model = own_daemon(rig), mlp()
    for stage in "abc":
        debugger.service.config.dump_path = rig.folder / stage
        debugger.start(model)
        if stage == "b":
            os.kill(daemon, signal.SIGKILL)
        train_step(model, torch.ones(3, 4))
        debugger.stop()
    debugger.step()
    records = []
    for stage in "abc":
        rig.dump_path = rig.folder / stage
        assert rig.read("manifest")["complete"]
        records.append(list(rig.records()))
    assert records == [records[0]] * 3


def test_status_shows_the_trainer(rig):
    (debugger, _), model = own_daemon(rig), mlp()
    debugger.set_init_step(41)
    debugger.start(model)
    train_step(model)
    debugger.stop()
    report = subprocess.run(["tensortap", "status"], capture_output=True, text=True, check=True)
    (line,) = (
        line for line in report.stdout.splitlines() if "Functional.linear.0.backward" in line
    )
    assert {str(os.getpid()), "41"} <= set(line.split())
