"""The CUDA path with a simulated driver, for which CPU tensors pass as a GPU's."""

import ctypes

import pytest
import torch

from support.descriptions import assert_same
from support.pytorch.rig import describes, mlp, train_step
from support.pytorch.samples import samples
from support.pytorch.simulated_gpu import Gpu
from support.waiting import eventually, said
from tensortap._core.shared_callbacks import SharedCallbacks


@pytest.mark.quick
def test_records_equal_the_host_kernels(rig, library, capfd):
    gpu, tensors, model = Gpu(library), [*samples(), torch.randn([2] * 8)], mlp()
    debugger, batch = gpu.debugger(rig), torch.randn(3, 4)
    for gpu.holds_tensors in (False, True):
        with debugger.record(model):
            for tensor in tensors:
                torch.clone(tensor)
            for _ in range(30):
                train_step(model, batch)
    assert gpu["tensors"] > 1000
    assert (rig.read("manifest", 2)["complete"], rig.unseen(2)) == (True, [])
    assert not capfd.readouterr().err
    assert_same(rig.records(1), rig.records(2))


def test_a_launch_covers_a_calls_distinct_tensors_and_only_stop_waits(rig, library):
    gpu, (a, b) = Gpu(library), torch.randn(2, 5, 5)
    with gpu.debugger(rig, level="L1").record():
        for _ in range(3000):
            torch.addmm(a, b, a)
        assert (gpu["reductions"], gpu["tensors"], gpu["waits"]) == (6000, 9000, 0)
    assert gpu["waits"] == 1
    assert describes(rig.records(1)["Torch.addmm.2999.forward"]["input_args"][2], a)


def test_a_tensor_is_read_before_the_call_that_changes_it(rig, library):
    x = torch.zeros(3)
    with Gpu(library).debugger(rig, level="L1").record():
        for _ in range(3):
            x.add_(1)
    seen = [(r["input_args"][0]["Max"], r["output"][0]["Max"]) for r in rig.records(1).values()]
    assert seen == [(0, 1), (1, 2), (2, 3)]


def test_a_killed_trainer_loses_only_the_last_results(rig, library):
    def train():
        x = torch.zeros(3)
        Gpu(library).debugger(rig, level="L1").start()
        for _ in range(200):
            x.add_(1)
        ctypes.CDLL(None)["raise"](9)

    trainer = torch.multiprocessing.get_context("fork").Process(target=train)
    trainer.start()
    trainer.join()
    # A manifest is there from the step's start, before the records are.
    manifest = rig.rank_folder(1) / "manifest.json"
    eventually(lambda: manifest.exists() and "device_statistics_lost" in manifest.read_text())
    results = [record["output"][0]["Max"] for record in rig.records(1).values()]
    assert results == [*range(1, 193), *[None] * 8]


def test_nothing_is_launched_during_a_capture_that_began_unseen(rig, library):
    gpu, x = Gpu(library), torch.ones(2, 3)
    with gpu.debugger(rig, level="L1").record():
        for gpu["capturing"] in (0, 1, 0):
            x.exp()
    before, captured, after = (record["output"][0] for record in rig.records(1).values())
    assert before == after
    assert (captured["shape"], captured["Max"]) == ([2, 3], None)
    assert "captured" in captured["tensortap"]["reason"]


def test_a_kernel_that_disagrees_is_dropped_with_a_warning(rig, library, monkeypatch, capfd):
    gpu, x = Gpu(library), torch.randn(9)

    def read_back(callbacks, measurements):
        """This spoils the framework's last bucket, against which the kernel is checked."""
        results = callbacks.device_meter.read_back(measurements)
        return tuple(each[:-8] + bytes(8) for each in results)

    monkeypatch.setattr(SharedCallbacks, "read_back", read_back)
    debugger = gpu.debugger(rig, level="L1")
    with debugger.record():
        x.abs()
    said(capfd, "can't be used on GPU 0", "disagrees")
    assert gpu["reductions"] == 0
    assert describes(rig.records(1)["Tensor.abs.0.forward"]["input_args"][0], x)


def test_a_failing_driver_costs_only_the_results_in_flight(rig, library, capfd):
    gpu, x = Gpu(library), torch.ones(4)
    with gpu.debugger(rig, level="L1").record():
        gpu["launches_left"] = 2
        for _ in range(3):
            x.neg()
    said(capfd, "can't be used on GPU 0", "cuLaunchKernel failed: unspecified launch failure")
    assert [record["output"][0]["Max"] for record in rig.records(1).values()] == [None, -1, -1]
    assert not rig.read("manifest", 1)["complete"]


def test_only_a_stream_that_the_framework_owns_has_its_results_finished_later(rig, library):
    gpu, x = Gpu(library), torch.randn(5)
    gpu.owns_current_stream = lambda device: gpu.stream == 7
    debugger, launches = gpu.debugger(rig, level="L1"), []
    for gpu.stream in (7, 8):
        with debugger.record():
            gpu["launches_left"] = 100
            torch.neg(x)
            launches.append(100 - gpu["launches_left"])

    assert launches == [2, 4]
    assert rig.records(1) == rig.records(2)
    assert describes(rig.records(2)["Torch.neg.0.forward"]["output"][0], -x)
