"""The path for device tensors, run on CPU tensors, gives the host kernels' records."""

import struct

import pytest
import torch

from support.descriptions import assert_same
from support.forks import in_fork
from support.pytorch.rig import mlp
from support.pytorch.samples import samples
from tensortap._core import device_reduction
from tensortap.pytorch import _device_buffers, _device_operators

pytestmark = pytest.mark.quick


def record_samples(debugger):
    device_reduction.PIECE_ELEMENTS = 2000
    _device_buffers._ROWS = 50
    tensors, model = list(samples()), mlp()
    with debugger.record(model):
        for tensor in tensors:
            torch.clone(tensor)
        for _ in range(150):  # This makes more tensors than one batch holds.
            model(torch.randn(3, 4)).sum().backward()


@pytest.mark.parametrize("summary_mode", ["statistics", "md5"])
def test_records_equal_the_host_kernels(rig, monkeypatch, summary_mode):
    dumps = []
    for path in ("", "always"):
        monkeypatch.setenv("TENSORTAP_DEVICE_PATH", path)
        rig.dump_path = rig.folder / f"dump{path}"
        in_fork(lambda: record_samples(rig.debugger(summary_mode=summary_mode)))
        assert (rig.read("manifest")["complete"], rig.unseen()) == (True, [])
        dumps.append(rig.records())
    assert_same(*dumps)


def test_reduction_never_asks_for_a_value():
    """A meta tensor has no values, so anything that would wait for a device raises."""
    buffers = _device_buffers.DeviceBuffers()
    for dtype in (torch.float32, torch.bfloat16, torch.int64, torch.bool, torch.complex64):
        assert (
            buffers.reduce(torch.empty(3, 50, dtype=dtype, device="meta"), None, True).count == 150
        )


def test_results_are_read_back_once_for_a_batch(rig, monkeypatch):
    monkeypatch.setenv("TENSORTAP_DEVICE_PATH", "always")
    fetch, counts = _device_buffers._Page.fetch, []
    monkeypatch.setattr(
        _device_buffers._Page,
        "fetch",
        lambda page, count: counts.append(count) or fetch(page, count),
    )
    x = torch.ones(3)
    with rig.debugger(level="L1").record():
        for _ in range(100):
            torch.tanh(x)
        assert counts == [3]  # These are the samples that check the device.
    assert counts == [3, 200]


def test_sums_in_float32_serve_a_device_without_float64(monkeypatch):
    monkeypatch.setattr(_device_operators, "_HAVE_FLOAT64", frozenset())
    x = torch.randn(300, 300) * 1e30
    buffers = _device_buffers.DeviceBuffers()
    (packed,) = buffers.read_back([buffers.reduce(x, None, False)])
    expected = [x.max(), x.min(), x.double().mean(), x.double().norm()]
    assert struct.unpack_from("=4d", packed) == pytest.approx(
        [each.item() for each in expected], 1e-4
    )
