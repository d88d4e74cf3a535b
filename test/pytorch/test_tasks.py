"""Saving tensors, overflow_check, and level debug."""

import math
import shutil
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

from support.pytorch.rig import describes, mlp, torch_is_at_least, train_step
from support.waiting import said
from tensortap.pytorch._tensors import ELEMENT_TYPES


def descriptions(value):
    if isinstance(value, dict) and "dtype" in value and "shape" in value:
        yield value
    elif isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from descriptions(item)


def saved_names(rig, step=0):
    return sorted(path.name for path in (rig.rank_folder(step) / "dump_tensor_data").iterdir())


@pytest.fixture(params=["host", "device"])
def either_path(request, monkeypatch):
    if request.param == "device":
        monkeypatch.setenv("TENSORTAP_DEVICE_PATH", "always")


@pytest.mark.quick
@pytest.mark.usefixtures("either_path")
def test_tensor_task_saves_a_file_for_every_description(rig):
    debugger, model = rig.debugger(task="tensor"), mlp()
    with debugger.record(model):
        train_step(model)
    found = list(descriptions(rig.records() | rig.extra_calls()))
    assert sorted(each["data_name"] for each in found) == saved_names(rig)
    # The NPU's stand-in makes empty tensors of its own.
    assert all(describes(each, rig.saved(each)) for each in found if 0 not in each["shape"])
    gradient = rig.records()["Module.0.Linear.parameters_grad"]["weight"][0]
    assert gradient["data_name"] == "Module.0.Linear.parameters_grad.weight.pt"
    assert torch.equal(rig.saved(gradient), model[0].weight.grad)
    assert rig.read("dump")["dump_data_dir"] == str(rig.rank_folder() / "dump_tensor_data")


@pytest.mark.host_only("the chip can't copy a strided complex32 tensor")
def test_every_dtype_and_shape_is_saved_as_it_is(rig):
    bytes_ = torch.randint(0, 2, (6, 160), dtype=torch.uint8)
    # Old versions of torch load no file of these types, not even their own.
    too_new = () if torch_is_at_least(2, 3) else ("torch.float8", "torch.complex32")
    dtypes = [dtype for dtype in ELEMENT_TYPES if not str(dtype).startswith(too_new)]
    tensors = [bytes_.view(dtype).t()[::2] for dtype in dtypes]
    tensors += [torch.tensor(2.5), torch.zeros(0, 3), torch.ones(1).expand(3, 2)]
    debugger = rig.debugger(task="tensor", level="debug")
    debugger.save(tensors, "all", save_backward=False)
    debugger.step()
    for tensor, found in zip(tensors, rig.read("debug")["data"]["all.0.debug"], strict=True):
        saved = rig.saved(found)
        assert (saved.dtype, saved.shape) == (tensor.dtype, tensor.shape)
        flat = [
            each.clone(memory_format=torch.contiguous_format).reshape(-1)
            for each in (saved, tensor)
        ]
        assert tensor.numel() == 0 or torch.equal(*(each.view(torch.uint8) for each in flat))


def test_tensor_larger_than_the_ring_streams_through(rig):
    large = torch.randn(3000, 4000).t()
    with rig.debugger(task="tensor", level="L1", data_mode=["input"]).record():
        torch.sum(large)
    assert torch.equal(rig.saved(rig.records()["Torch.sum.0.forward"]["input_args"][0]), large)


@pytest.mark.release
@pytest.mark.host_only("the stand-in would take half a minute")
def test_tensor_file_over_4_gib_opens(rig):
    disk = shutil.disk_usage(rig.folder)
    if disk.free < 10e9 + disk.total / 20:
        pytest.skip("needs 10 GB of free disk beyond the reserve")
    row = torch.arange(1 << 20, dtype=torch.int32)
    debugger = rig.debugger(task="tensor", level="debug")
    debugger.save(row.expand(1025, -1), "huge", save_backward=False)
    debugger.step()
    file = rig.rank_folder() / "dump_tensor_data/huge.0.debug.pt"
    try:
        with zipfile.ZipFile(file) as archive:
            assert archive.testzip() is None
        saved = torch.load(str(file), weights_only=True, mmap=True)
        assert saved.shape == (1025, 1 << 20)
        assert torch.equal(saved[-1], row)
    finally:
        file.unlink()


def test_keys_cannot_lead_a_file_out_of_its_folder(rig):
    debugger = rig.debugger(task="tensor", level="debug")
    keys = ["../../up", "a/b", "a_b", "x" * 300, "x" * 301, "nul\0"]
    debugger.save({key: torch.tensor(n) for n, key in enumerate(keys)}, "../name", False)
    debugger.step()
    (found,) = rig.read("debug")["data"].values()
    assert [rig.saved(found[key]).item() for key in keys] == list(range(len(keys)))
    assert len(list(rig.folder.rglob("*.pt"))) == len(saved_names(rig)) == len(keys)


def test_tensor_list_saves_only_what_it_names(rig):
    debugger, model = rig.debugger(tensor_list=["relu.0.forward"]), mlp()
    with debugger.record(model):
        train_step(model)
    assert saved_names(rig) == [
        "Functional.relu.0.forward.input.0.pt",
        "Functional.relu.0.forward.output.0.pt",
    ]
    assert "Module.0.Linear.forward.0" in rig.records()


@pytest.mark.usefixtures("either_path")
def test_async_dump_saves_values_as_they_were(rig):
    x = torch.ones(3)
    with rig.debugger(task="tensor", level="L1", async_dump=True, list=["mul_"]).record():
        x.mul_(2)
        x.add_(1)
    record = rig.records()["Tensor.mul_.0.forward"]
    assert rig.saved(record["input_args"][0]).tolist() == [1, 1, 1]
    assert rig.saved(record["output"][0]).tolist() == [2, 2, 2]


@pytest.mark.quick
@pytest.mark.usefixtures("either_path")
def test_overflow_check_keeps_the_first_bad_calls_and_their_tensors(rig, capfd):
    debugger = rig.debugger(task="overflow_check", level="L1", overflow_nums=2)
    for step in range(4):
        x = torch.tensor([1.0, 0.0 if step else 2.0])
        with debugger.record():
            torch.clamp(x, max=math.inf)
            x.log_()
    assert rig.records(step=0) == {}
    assert rig.folders() == ["step0/rank", "step1/rank", "step2/rank"]
    ((name, record),) = rig.records(step=2).items()
    assert name == "Tensor.log_.0.forward"
    assert rig.saved(record["input_args"][0], step=2).tolist() == [1, 0]
    assert rig.saved(record["output"][0], step=2).tolist() == [0, -math.inf]
    assert len(saved_names(rig, step=2)) == 2
    assert rig.read("manifest", step=2)["complete"]
    said(capfd, "Tensor.log_.0.forward", "overflow_nums")


@pytest.mark.usefixtures("either_path")
def test_overflow_check_finds_a_bad_gradient(rig):
    class Root(nn.Module):
        def forward(self, x):
            return x.sqrt()

    debugger, model = rig.debugger(task="overflow_check", overflow_nums=-1), nn.Sequential(Root())
    with debugger.record(model):
        model(torch.zeros(2, requires_grad=True)).sum().backward()
    assert list(rig.records()) == ["Tensor.sqrt.0.backward", "Module.0.Root.backward.0"]
    record = rig.records()["Module.0.Root.backward.0"]
    assert rig.saved(record["input"][0]).tolist() == [1, 1]
    assert rig.saved(record["output"][0]).tolist() == [math.inf, math.inf]


@pytest.mark.quick
@pytest.mark.usefixtures("either_path")
def test_save_describes_values_and_later_their_gradients(rig):
    debugger = rig.debugger(level="debug")
    x, frozen = torch.randn(3, requires_grad=True), torch.randn(2)
    debugger.save({"pair": [x, frozen], "rate": 0.5}, "bundle")
    debugger.save(x, "bundle", save_backward=False)
    (x * x).sum().backward()
    debugger.step()
    entries = rig.read("debug")["data"]
    assert list(entries) == ["bundle.0.debug", "bundle_grad.0.debug", "bundle.1.debug"]
    assert describes(entries["bundle.0.debug"]["pair"][1], frozen)
    gradients = entries["bundle_grad.0.debug"]
    assert describes(gradients["pair"][0], x.grad)
    assert (gradients["pair"][1], gradients["rate"]) == (None, None)
    assert not (rig.rank_folder() / "dump.json").exists()


def test_save_skips_what_it_cannot_describe(rig, capfd):
    debugger = rig.debugger(level="debug")
    debugger.save([np.ones(1)], "array")
    debugger.save(1, "number")
    debugger.step()
    said(capfd, "array", "skipped", "ndarray")
    assert list(rig.read("debug")["data"]) == ["number.0.debug", "number_grad.0.debug"]


def test_save_does_nothing_at_other_levels(rig, capfd):
    debugger = rig.debugger(level="L1")
    debugger.save(torch.ones(1), "x")
    debugger.step()
    assert rig.folders() == []
    said(capfd, "save()", "level is debug")
