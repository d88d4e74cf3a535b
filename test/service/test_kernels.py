"""Level L2 through the C API, the link and a real daemon."""

import re
from pathlib import Path

import numpy as np
import pytest

from support.dump_files import read_dump, read_manifest
from support.kernel_sender import KernelSender
from support.waiting import eventually


def peak_mebibytes(process):
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) >> 10
    )


@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_what_was_sent_before_a_kill_reaches_files(rig, transport):
    rig.start_daemon()
    host = KernelSender(rig, {"TENSORTAP_TRANSPORT": transport}, task="tensor")
    host("step", 0)
    assert host("send", "whole", 12)
    assert host("send", "unfinished", 1, False)
    host.process.kill()

    [process] = eventually(lambda: rig.status()["departed"])
    folder = rig.folder / "dump_path/step0/rank"
    assert process["records_written"] == 1
    saved = np.load(folder / "dump_tensor_data/Kernel.Add.whole.0.forward.input.0.npy")
    np.testing.assert_array_equal(saved, np.tile(np.float32([1, 2, 3, -6]), 12 << 16))
    missing = read_manifest(folder)["missing"]
    assert [gap["reason"] for gap in missing] == ["cut_short", "kernel_error"]
    [kept] = (folder / "damaged_kernels").iterdir()
    assert kept.stat().st_size > 1 << 20


def test_a_large_kernel_does_not_fill_the_daemons_memory(rig):
    daemon = rig.start_daemon()
    before = peak_mebibytes(daemon)
    host = KernelSender(rig)
    host("step", 0)
    assert host("send", "large", 256)
    host("step", 1)

    [record] = read_dump(rig.folder / "dump_path/step0/rank")["data"].values()
    [tensor] = record["input_args"]
    assert (tensor["shape"], tensor["Min"], tensor["Mean"]) == ([64 << 20], -6, 0)
    assert peak_mebibytes(daemon) - before < 80


def test_a_running_job_can_be_changed_within_l2_only(rig):
    rig.start_daemon()
    host = KernelSender(rig, step=[0, 70], statistics={"list": ["net/Add-op1"], "device": "device"})
    assert host("step", 0) == {"statistics": 127, "layer": "net/Add-op1", "next": 70}
    assert "can't leave" in rig.run("tensortap", "set", "--level", "L1").stderr

    flags = ["--task", "tensor", "--file-format", "bin", "--list", "name-regex(a{1,2}),sub"]
    switch = rig.json_of("dump", *flags)
    step = switch["first_step"]
    assert host("step", step) == {"statistics": 0, "layer": "", "next": step + 1}
    assert host("send", "aa", 1)
    assert host("send", "aaa", 1)
    assert '"sub" matched no kernel' in host.finish()
    assert [path.name for path in rig.folder.glob("dump_path/rank_0/**/Add.*")] == ["Add.aa.1.1.1"]


def test_a_running_job_is_not_switched_to_l2(rig):
    rig.start_daemon()
    rig.attach()
    result = rig.run("tensortap", "dump", "--level", "L2")
    assert result.returncode != 0
    assert "Start it at that level" in result.stderr
