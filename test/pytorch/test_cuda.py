"""The device path on a real CUDA GPU."""

import math
import threading

import pytest
import torch
from torch import nn

from support.descriptions import assert_same
from support.edges import replayable
from support.pytorch.rig import describes, mlp, train_step
from support.pytorch.samples import samples
from tensortap._core.device_meter import DeviceMeter
from tensortap.pytorch import _cuda

# device_count leaves CUDA uninitialised, which the tests' forks need.
pytestmark = pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a CUDA GPU")


def on_gpu(tensor):
    """Copies a tensor to the GPU with the same strides and alignment."""
    whole = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage()).cuda()
    return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def large_samples():
    for dtype in (torch.bfloat16, torch.float16, torch.float32):
        flat = torch.randn(6_000_000).to(dtype)
        yield flat
        yield flat[5:-2]
        yield flat.view(4, 1500, 1000)
        yield flat.view(6, 1000, 25, 40).transpose(1, 2)
        yield flat[: 100 * 50257].view(100, 50257)
        yield flat[: 64 * 256 * 49].view(64, 256, 7, 7)
        yield flat.view(2000, 3000)[:, ::3]
        yield flat[:3000].expand(500, 3000)
        yield flat.view(2000, 3000).tril().log()
        yield flat.view(2000, 3000).masked_fill(flat.view(2000, 3000) > 0, torch.finfo(dtype).min)
        yield (flat * 1e-30).view(2000, 3000)
    yield torch.randn([2] * 9)  # This has too many axes for the kernel.


def inputs(rig):
    return [record["input_args"][0] for record in rig.records().values()]


def forbid_the_framework_path(monkeypatch):
    monkeypatch.setattr(DeviceMeter, "begin", None)


def ready_debugger(rig, **settings):
    """Returns a debugger whose kernel has already checked itself, in step 0."""
    debugger = rig.debugger(**settings)
    with debugger.record():
        torch.ones(1, device="cuda").neg()
    return debugger


@pytest.mark.parametrize(
    ("path", "summary_mode"), [("", "statistics"), ("", "md5"), ("framework", "statistics")]
)
def test_records_equal_the_host_kernels(rig, monkeypatch, capfd, path, summary_mode):
    monkeypatch.setenv("TENSORTAP_DEVICE_PATH", path)
    tensors = [*samples(), *large_samples()]
    copies = [on_gpu(tensor) for tensor in tensors]
    with rig.debugger(level="L1", summary_mode=summary_mode).record():
        for tensor in tensors + copies:
            torch.clone(tensor)
    assert (rig.read("manifest")["complete"], rig.unseen()) == (True, [])
    assert "kernel" not in capfd.readouterr().err
    assert_same(inputs(rig)[: len(tensors)], inputs(rig)[len(tensors) :])


def test_a_tensor_of_over_four_billion_elements(rig):
    if torch.cuda.mem_get_info()[0] < 10e9:
        pytest.skip("needs 10 GB on the GPU")
    x = torch.ones(2**32 + 1000, dtype=torch.bfloat16, device="cuda")
    x[-3], x[2**31 + 1] = 7, 0
    with rig.debugger(level="L1").record():
        x.squeeze()
    (seen,) = inputs(rig)
    assert (seen["Max"], seen["Min"], seen["tensortap"]["zeros"]) == (7, 0, 1)
    assert seen["Norm"] == pytest.approx(math.sqrt(2**32 + 1000 + 47), 1e-7)


def test_training_keeps_its_bits_and_so_do_the_records(rig):
    model = nn.Sequential(nn.Linear(512, 2048), nn.Dropout(), nn.GELU(), nn.Linear(2048, 8)).cuda()

    def step():
        torch.manual_seed(1)
        model.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(torch.randn(1024, 512, device="cuda")).square().sum()
        loss.backward()
        return [loss, torch.rand(1, device="cuda"), *(each.grad for each in model.parameters())]

    expected, debugger = step(), rig.debugger()
    for _ in range(2):
        with debugger.record(model):
            results = step()
        assert all(map(torch.equal, results, expected))
    assert rig.records(0) == rig.records(1)
    assert describes(rig.records()["Module.0.Linear.parameters_grad"]["weight"][0], expected[2])


def test_no_operator_waits_or_allocates_and_each_side_of_a_call_is_one_launch(rig, monkeypatch):
    debugger, x = ready_debugger(rig, level="L1"), torch.randn(3, 64, 64, device="cuda")
    a, b, c = x
    forbid_the_framework_path(monkeypatch)
    torch.addmm(a, b, c)
    debugger.start()
    with torch.profiler.profile() as profile:
        for _ in range(3000):
            torch.addmm(a, b, c)
    debugger.stop()
    counts = {event.key: event.count for event in profile.key_averages()}
    assert counts["tensortap_reduce"] == 6000
    # The profiler itself waits, once.
    assert sum(count for name, count in counts.items() if "Synchronize" in name) <= 2
    assert not [name for name in counts if "alloc" in name.lower() or "DtoH" in name]
    assert describes(rig.records(1)["Torch.addmm.2999.forward"]["output"][0], a + b @ c)


def test_the_host_runs_ahead_of_a_busy_gpu(rig):
    debugger, x = ready_debugger(rig, level="L1"), torch.zeros(1000, device="cuda")
    x.add_(0)
    with debugger.record():
        torch.cuda._sleep(1 << 31)
        for _ in range(200):
            x.add_(1)
        assert not torch.cuda.current_stream().query()
    assert [each["Max"] for each in inputs_of(rig, "Tensor.add_")] == list(range(200))


def inputs_of(rig, name, step=1):
    return [each["input_args"][0] for key, each in rig.records(step).items() if name in key]


def test_each_thread_is_read_on_its_own_stream(rig):
    def count(operator):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.zeros(1 << 20, device="cuda")
            torch.cuda._sleep(1 << 27)
            for _ in range(500):
                getattr(x, operator)(1)

    threads = [threading.Thread(target=count, args=(name,)) for name in ("add_", "sub_")]
    with ready_debugger(rig, level="L1").record():
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert [each["Mean"] for each in inputs_of(rig, "add_")] == list(range(500))
    assert [-each["Mean"] for each in inputs_of(rig, "sub_")] == list(range(500))


@pytest.mark.parametrize("task", ["tensor", "overflow_check"])
def test_tensors_are_saved_as_they_were(rig, task):
    x = torch.tensor([1.0, -1.0], device="cuda")
    with rig.debugger(task=task, level="L1").record():
        x.log_()
        x.zero_()
    record = rig.records()["Tensor.log_.0.forward"]
    assert rig.saved(record["input_args"][0]).tolist() == [1, -1]
    assert rig.saved(record["output"][0]).isnan().tolist() == [False, True]


def test_the_samples_draw_no_random_numbers():
    before = torch.cuda.get_rng_state()
    assert len(_cuda.TorchCuda().samples(0)) > 1
    assert torch.equal(torch.cuda.get_rng_state(), before)


def test_each_replay_of_a_graph_gives_its_own_records(rig):
    model, x, graph = mlp().cuda(), torch.randn(3, 4, device="cuda"), torch.cuda.CUDAGraph()
    debugger, batches = rig.debugger(), list(torch.randn(3, 3, 4, device="cuda"))
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        train_step(model, x)
    model.zero_grad()
    capture = torch.cuda.graph(graph)
    with debugger.record(model), capture:
        train_step(model, x)
    for run in (lambda: train_step(model, x), graph.replay):
        with debugger.record(model):
            for batch in batches:
                x.copy_(batch)
                run()
    assert_same(replayable(rig, 1), replayable(rig, 2))
    assert (rig.read("manifest", 2)["complete"], rig.unseen(2)) == (True, [])
