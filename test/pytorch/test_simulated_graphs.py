"""Records of CUDA graphs' replays, which must be those of the same calls made one by one."""

import gc

import pytest
import torch
from torch.multiprocessing.reductions import StorageWeakRef

from support.descriptions import assert_same
from support.edges import replayable
from support.pytorch.rig import describes, mlp, train_step
from support.pytorch.simulated_gpu import Gpu, Graph
from tensortap.pytorch._graph_memory import TorchGraphMemory


def refill(tensor, values):
    torch.ops.aten.copy_._op(tensor, values)  # This private entry is not intercepted.


@pytest.mark.parametrize(
    "settings",
    [
        {"level": "L0"},
        {"level": "L1"},
        {"level": "mix"},
        {"level": "mix", "list": ["Module.2.Linear"], "data_mode": ["output"]},
        {"level": "L1", "scope": ["Functional.relu.1.forward", "Functional.linear.4.forward"]},
    ],
    ids=str,
)
def test_each_replay_gives_the_records_of_an_eager_step(rig, library, settings):
    gpu, model, static = Gpu(library), mlp(), torch.zeros(3, 4)
    debugger, batches = gpu.debugger(rig, **settings), list(torch.randn(3, 3, 4))
    with debugger.record(model):
        train_step(model, static)  # This stands for the warm-up.
        with Graph(gpu).capture() as graph:
            train_step(model, static)
    for run in (lambda: train_step(model, static), graph.replay):
        with debugger.record(model):
            for batch in batches:
                refill(static, batch)
                run()
    assert rig.records(2)
    assert list(rig.records(2)) == list(rig.records(3))
    assert_same(replayable(rig, 2), replayable(rig, 3))
    assert rig.read("construct", 2) == rig.read("construct", 3)
    assert (rig.read("manifest", 3)["complete"], rig.unseen(3)) == (True, [])


@pytest.mark.quick
def test_a_capture_gives_no_records_and_replays_count_with_eager_calls(rig, library):
    gpu, x, values = Gpu(library), torch.zeros(2), list(torch.arange(3))
    with gpu.debugger(rig, level="L1").record():
        with Graph(gpu).capture() as graph:
            x.neg()
        for value, run in zip(values, [graph.replay, x.neg, graph.replay], strict=True):
            refill(x, value)
            run()
    seen = {name: record["output"][0]["Max"] for name, record in rig.records(1).items()}
    assert seen == {f"Tensor.neg.{index}.forward": -index for index in range(3)}


def test_replays_neither_wait_nor_allocate(rig, library):
    gpu, x = Gpu(library), torch.zeros(2)
    with gpu.debugger(rig, level="L1").record():
        with Graph(gpu).capture() as graph:
            for _ in range(100):
                x.add_(1)
        allocations = gpu["allocations"]
        for _ in range(50):
            graph.replay()
        assert (gpu["waits"], gpu["allocations"]) == (0, allocations)
    assert [record["output"][0]["Max"] for record in rig.records(1).values()] == [*range(101, 5101)]


def test_forward_and_backward_may_be_two_graphs(rig, library):
    gpu, model, x = Gpu(library), mlp(), torch.randn(3, 4)
    debugger = gpu.debugger(rig)
    with debugger.record(model):
        with Graph(gpu).capture() as forward:
            loss = model(x).square().sum()
        with Graph(gpu).capture() as backward:
            loss.backward()
    refill(x, torch.randn(3, 4))
    with debugger.record(model):
        train_step(model, x)
    with debugger.record(model):
        forward.replay()
        backward.replay()
    with debugger.record(model):
        backward.replay()
    assert_same(replayable(rig, 2), replayable(rig, 3))
    assert ["unless its forward calls were" in each for each in rig.unseen(4)] == [True]


def test_a_graph_captured_again_unrecorded_keeps_no_stale_records(rig, library):
    gpu, x = Gpu(library), torch.ones(2)
    debugger, graph = gpu.debugger(rig, level="L1"), Graph(gpu)
    with debugger.record(), graph.capture():
        x.neg()
    with graph.capture():
        x.exp()
    with debugger.record():
        graph.replay()
    assert rig.records(2) == {}
    assert ["between start() and stop()" in each for each in rig.unseen(2)] == [True]


def test_a_capture_that_recording_left_gives_no_part_of_its_records(rig, library):
    gpu, x = Gpu(library), torch.ones(2)
    debugger = gpu.debugger(rig, level="L1")
    debugger.start()
    with Graph(gpu).capture() as graph:
        x.neg()
        debugger.stop()
        x.exp()
    with debugger.record():
        graph.replay()
    assert rig.records(1) == {}
    assert ["whole capture" in each for each in rig.unseen(1)] == [True]


def test_tensors_that_a_replay_cannot_read_say_why(rig, library):
    gpu, x, deep = Gpu(library), torch.ones(2), torch.ones([2] * 8)
    with gpu.debugger(rig, level="L1").record():
        with Graph(gpu).capture() as graph:
            deep.neg()
            gpu.stream = 7
            x.neg()
            gpu.stream, gpu.holds_tensors = 0, False
            x.neg()
        graph.replay()
    outputs = [record["output"][0] for record in rig.records(1).values()]
    for output, words in zip(outputs, ["many axes", "side stream", "not on the GPU"], strict=True):
        assert output["Max"] is None
        assert words in output["tensortap"]["reason"]


def test_tensors_are_measured_but_not_saved(rig, library):
    gpu, x = Gpu(library), torch.randn(5)
    with gpu.debugger(rig, level="L1", task="tensor").record():
        with Graph(gpu).capture() as graph:
            x.neg()
        graph.replay()
    assert describes(rig.records(1)["Tensor.neg.0.forward"]["input_args"][0], x)
    assert ["not saved" in each for each in rig.unseen(1)] == [True]


def test_md5_leaves_the_graph_alone(rig, library):
    gpu, x = Gpu(library), torch.randn(5)
    with gpu.debugger(rig, level="L1", summary_mode="md5").record():
        captured = gpu["captured"]
        with Graph(gpu).capture() as graph:
            x.neg()
        graph.replay()
    assert gpu["captured"] == captured
    assert ["with md5" in each for each in rig.unseen(1)] == [True]


def test_dead_graphs_give_their_memory_to_new_ones(rig, library):
    gpu, x = Gpu(library), torch.ones(2)
    debugger, allocations = gpu.debugger(rig, level="L1"), []
    for _ in range(8):
        with debugger.record():
            with Graph(gpu).capture() as graph:
                x.neg()
            graph.replay()
        del graph
        gc.collect()
        allocations.append(gpu["allocations"])
    assert allocations[2] == allocations[-1]


def test_a_graph_keeps_what_only_we_read_for_as_long_as_it_lives(rig, library):
    gpu, x = Gpu(library), torch.ones(2)
    others = [torch.full([1 << 20], 5.0), torch.full([1 << 20], 7.0)]
    storages = [StorageWeakRef(each.untyped_storage()) for each in others]
    gpu.ordinary_memory = [(others[0].data_ptr(), 4 << 20)]
    debugger = gpu.debugger(rig, level="L1")
    with debugger.record():
        with Graph(gpu).capture() as graph:
            x.type_as(others.pop(0))
            x.type_as(others[0])
        others.clear()
        graph.replay()
    assert [record["input_args"][1]["Mean"] for record in rig.records(1).values()] == [5, 7]
    del graph
    gc.collect()
    assert [each.expired() for each in storages] == [False, False]
    debugger.step()
    assert [each.expired() for each in storages] == [True, True]


def test_a_pools_memory_may_be_reused_during_the_capture():
    memory, temporary = TorchGraphMemory([]), torch.ones(3)
    storage = StorageWeakRef(temporary.untyped_storage())
    memory.add(temporary)
    del temporary
    assert storage.expired()
    memory.end_capture()


def test_a_graph_that_gives_no_records_overwrites_no_other_calls_sums(rig, library):
    gpu, x, ones = Gpu(library), torch.full([2], 777.0), torch.ones(2)
    debugger = gpu.debugger(rig, level="L1")
    debugger.start()
    with Graph(gpu).capture() as graph:
        x.neg()
        debugger.stop()
    for _ in range(2):
        with debugger.record():
            for gpu.stream in (0, 7):
                ones.abs()
            graph.replay()
    assert [record["output"][0]["Max"] for record in rig.records(2).values()] == [1, 1]


def test_a_module_that_replays_its_own_call_is_recorded_once(rig, library):
    gpu, model, x = Gpu(library), torch.nn.Sequential(mlp()), torch.randn(3, 4)
    debugger = gpu.debugger(rig)
    with torch.no_grad():
        with debugger.record(model):
            model(x)
            with Graph(gpu).capture() as graph:
                y = model[0](x)
        model[0].forward = lambda _: (graph.replay(), y)[1]  # make_graphed_callables does this.
        with debugger.record(model):
            model(x)
    assert_same(replayable(rig, 1), replayable(rig, 2))
    assert rig.read("construct", 1) == rig.read("construct", 2)
