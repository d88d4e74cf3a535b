"""A weight's checksum and update, and the narrowest floats, on each way of measuring."""

import math
import os
import struct
import sys
import zlib

import numpy as np
import pytest
import torch

from support.descriptions import sketch_of
from support.pytorch.rig import USE_NPU
from support.pytorch.samples import samples
from support.pytorch.simulated_gpu import Gpu
from support.waiting import said
from support.weights import checksum_by_definition, send_weights, sent_weights, sketch_by_definition
from tensortap._core import device_reduction
from tensortap._core.devices import HostView
from tensortap.pytorch import _device_buffers, _device_operators
from tensortap.pytorch._tensors import ELEMENT_TYPES

pytestmark = pytest.mark.host_only("these tests choose their own device")
WAYS = [
    pytest.param("host", marks=pytest.mark.quick),
    "kernel",
    "operators",
    "operators without float64",
]
needs_npu = pytest.mark.skipif(
    not hasattr(torch._C, "_acc"), reason="this torch takes no Python backend"
)


def debugger_for(way, rig, library, **settings):
    """Returns a debugger that measures CPU tensors in that way, and the step that it is at."""
    if way == "kernel":
        return Gpu(library).debugger(rig, **settings), 1
    if way != "host":
        os.environ["TENSORTAP_DEVICE_PATH"] = "always"
        device_reduction.PIECE_ELEMENTS = 10_000
    if way == "operators without float64":
        _device_operators._HAVE_FLOAT64 = frozenset()
    return rig.debugger(**settings), 0


def bytes_of(tensor):
    return tensor.unsqueeze(-1).view(torch.uint8).contiguous().numpy().tobytes()


def checksums(entries):
    return [entry["weight"]["tensortap"]["checksum"] for entry in entries]


def small_updates():
    for shape in [(300, 200), (30_000,), (40, 70, 3, 3)]:
        before = torch.randn(shape)
        before.view(-1)[7] = 300  # Real weights have outliers.
        if len(shape) == 4:
            before = before.contiguous(memory_format=torch.channels_last)
        yield before, before * (1 + 1e-6 * torch.randn(shape))


def assert_update(entry, before, after):
    expected = sketch_by_definition((after.double() - before.double()).numpy())
    rounding = entry["weight"]["tensortap"].get("sketch_error", 0) * entry["weight"]["Max"]
    allowed = 1e-6 * np.linalg.norm(expected) + rounding * math.sqrt(before.numel())
    assert allowed < 1e-3 * np.linalg.norm(expected)
    assert np.linalg.norm(sketch_of({"tensortap": entry["update"]}) - expected) < allowed
    assert entry["update"]["estimated_norm"] == pytest.approx(np.linalg.norm(expected), abs=allowed)


@pytest.mark.parametrize("way", WAYS)
def test_checksums_and_updates_match_their_definitions(rig, library, capfd, way):
    weights = [each for each in samples() if 0 < each.numel() < 1000] + [torch.randn(12_000)[1:]]
    updates = list(small_updates())
    debugger, step = debugger_for(way, rig, library, level="L0", summary_mode="md5")
    with debugger.record(torch.nn.Identity()):
        send_weights(debugger, [*updates, *((each, None) for each in weights)])

    entries = sent_weights(rig, step)
    for entry, (before, after) in zip(entries, updates, strict=False):
        assert_update(entry, before, after)
        assert "md5" not in entry["weight"]
        assert ("sketch_error" in entry["weight"]["tensortap"]) == ("float64" in way)
    expected = [checksum_by_definition(bytes_of(each), each.shape) for each in weights]
    assert checksums(entries[len(updates) :]) == expected
    assert "can't be" not in capfd.readouterr().err


def test_a_shards_checksum_uses_its_origin_on_the_host_and_on_a_device():
    buffers = _device_buffers.DeviceBuffers()
    for shape, origin in [((5, 1, 30), (1022, 7, 2**40)), ((9000,), (5000,))]:
        shard = torch.randn(shape).bfloat16()
        view = HostView(shard, shard.data_ptr(), ELEMENT_TYPES[shard.dtype], shape, shard.stride())
        results = [view.statistics(origin, True)]
        results += buffers.read_back([buffers.reduce(shard, origin, True)])
        found = {f"{struct.unpack('=Q', each[-8:])[0]:016x}" for each in results}
        assert found == {checksum_by_definition(bytes_of(shard), shape, origin)}


def test_a_large_weight_has_the_same_record_with_any_threads(rig):
    weight, debugger = torch.randn(1500, 1100), rig.debugger(level="L0")
    cores = os.sched_getaffinity(0)
    for threads, allowed in [(1, {min(cores)}), (1, cores), (3, cores)]:
        os.sched_setaffinity(0, allowed)
        torch.set_num_threads(threads)
        with debugger.record(torch.nn.Identity()):
            send_weights(debugger, [(weight, weight)] * 5)
    found = [(e["weight"], e["update"]) for step in range(3) for e in sent_weights(rig, step)]
    assert found == [found[0]] * 15
    assert found[0][1]["estimated_norm"] == 0


@pytest.mark.parametrize(("threads", "summary_mode"), [(1, "statistics"), (1, "md5"), (3, "md5")])
def test_an_optimizers_tensors_have_the_records_that_each_would_have_alone(
    rig, threads, summary_mode
):
    torch.set_num_threads(threads)
    shapes = [(1500, 1100), (7,), (600, 500), (0, 3), *[(300, 129)] * 12, (700, 900)]
    model = torch.nn.ParameterList(torch.randn(shape) for shape in shapes)
    model.append(torch.randn(90, 70, dtype=torch.bfloat16))
    model.append(torch.randn(5))  # This one has no gradient, and so no state.
    for parameter in list(model)[:-1]:
        parameter.grad = torch.randn_like(parameter)
    optimizer = torch.optim.AdamW(model.parameters())
    before = [each.detach().clone() for each in model]
    debugger = rig.debugger(level="L0", summary_mode=summary_mode)
    with debugger.record(model):
        optimizer.step()
        send_weights(debugger, zip(before, model, strict=True))
        with debugger._controlling() as controller:
            recorder = controller._recorder()
        for each in model:
            members = {"gradient": each.grad, "state": optimizer.state.get(each, {})}
            recorder.send_state("Others", members)

    def measured(value):
        if not isinstance(value, dict):
            return value
        ignored = ("type", "requires_grad", "order", "stack", "micro_batch", "mode")
        return {key: measured(each) for key, each in value.items() if key not in ignored}

    entries = rig.read("state")["data"]
    for number in range(len(model)):
        alone = entries[f"Pair.{number}"] | entries[f"Others.{number}"]
        assert measured(entries[f"Parameter.{number}.0"]) == measured(alone)


@needs_npu
@pytest.mark.parametrize("chip", ["910A", "910B"])
def test_an_npu_gives_the_hosts_checksums_without_a_wait(rig, capfd, chip):
    os.environ["SIMULATED_NPU"] = chip
    exec(USE_NPU)
    device, debugger = sys.modules["torch_npu"].simulator, rig.debugger(level="L0")
    updates = list(small_updates())
    pairs = [*updates, *((torch.randn(9, 40).to(dtype),) * 2 for dtype in (torch.half, torch.long))]
    on_device = [(before.cuda(), after.cuda()) for before, after in pairs]
    for tensors in (on_device, pairs, on_device):  # The first step checks the device.
        with debugger.record(torch.nn.Identity()):
            device.counts.clear()
            send_weights(debugger, tensors)
            counts = dict(device.counts)

    assert not counts
    assert "can't be" not in capfd.readouterr().err
    assert checksums(sent_weights(rig, 2)) == checksums(sent_weights(rig, 1))
    for entry, (before, after) in zip(sent_weights(rig, 2), updates, strict=False):
        assert_update(entry, before, after)
        # Only a weight that the NPU measured itself has this member.
        assert ("sketch_error" in entry["weight"]["tensortap"]) == (chip == "910B")


@needs_npu
def test_an_npu_whose_integers_do_not_wrap_is_found_out(rig, capfd):
    os.environ["SIMULATED_NPU"] = "910B"
    exec(USE_NPU)
    sys.modules["torch_npu"].simulator.wrong_results["mul"] = lambda result: (
        torch.ops.aten.clamp(result, -(2**62), 2**62) if result.dtype == torch.int64 else result
    )
    weight, debugger = torch.randn(6, 50), rig.debugger(level="L0")
    with debugger.record(torch.nn.Identity()):
        send_weights(debugger, [(weight.cuda(), None)])
    said(capfd, "float32 weights on npu:0", "known sample", "copied to the host")
    assert checksums(sent_weights(rig)) == [checksum_by_definition(bytes_of(weight), weight.shape)]


@needs_npu
def test_an_npu_without_float8_can_save_a_strided_tensor_of_it(rig):
    os.environ["SIMULATED_NPU"] = "910B"
    exec(USE_NPU)
    host = torch.randn(6, 50).to(torch.float8_e5m2)
    tensor = host.cuda()[:, ::2]
    with rig.debugger(level="L1", task="tensor").record():
        tensor.t()
    saved = rig.saved(rig.records()["Tensor.t.0.forward"]["input_args"][0])
    assert bytes_of(saved) == bytes_of(host[:, ::2])


def values_of(tensor):
    """Returns the values as float64, with those of a packed element along a new first axis."""
    if "float4" not in str(tensor.dtype):
        return tensor.double().numpy()[None]
    sizes = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    codes = tensor.view(torch.uint8).numpy()
    return np.concatenate([sizes, -sizes])[np.stack([codes & 15, codes >> 4])]


@pytest.mark.parametrize("way", WAYS[:3])
def test_the_narrowest_floats_are_measured_checksummed_and_saved(rig, library, capfd, way):
    names = ["float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu", "float4_e2m1fn_x2"]
    dtypes = [getattr(torch, name) for name in names if hasattr(torch, name)]
    if not dtypes:
        pytest.skip("this torch has none of these types")
    codes = torch.arange(256, dtype=torch.uint8)
    drawn = torch.randint(129, 255, (40, 37), dtype=torch.uint8)
    tensors = [
        each.view(dtype)
        for dtype in dtypes
        for each in (*codes[::15, None], codes[128:129], codes, drawn.t())
    ]
    saves = way != "kernel"  # The simulated GPU has no host to copy to.
    settings = {"task": "tensor", "summary_mode": "md5"} if saves else {}
    debugger, step = debugger_for(way, rig, library, level="L1", **settings)
    with debugger.record():
        for tensor in tensors:
            torch.unsqueeze(tensor, 0)

    for tensor, record in zip(tensors, rig.records(step).values(), strict=True):
        found = record["input_args"][0]
        values, extra = values_of(tensor), found["tensortap"]
        expected = [values.max(), values.min(), values.mean(), np.linalg.norm(values)]
        margin = 1e-6 * np.abs(np.nan_to_num(values)).mean()
        numbers = [found[key] for key in ("Max", "Min", "Mean", "Norm")]
        assert numbers == pytest.approx(expected, rel=1e-6, abs=margin, nan_ok=True)
        assert (extra["nan"], extra["zeros"]) == (np.isnan(values).sum(), (values == 0).sum())
        parts = enumerate(map(sketch_by_definition, np.nan_to_num(values)))
        sketch = sum(np.roll(part, 8 * number) for number, part in parts)
        assert np.allclose(sketch_of(found), sketch, 0, 1e-5 * np.abs(sketch).max())
        if saves:
            assert found["md5"] == f"{zlib.crc32(bytes_of(tensor)):08x}"
            saved = rig.saved(found, step)
            assert (saved.dtype, bytes_of(saved)) == (tensor.dtype, bytes_of(tensor))
    assert "can't be" not in capfd.readouterr().err
