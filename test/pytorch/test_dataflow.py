"""Which call each tensor and each gradient is said to come from, and what is marked unwritten."""

import copy
import ctypes
import gc
import math
import operator
import pickle
import random
import threading

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint

from support.edges import all_records, behind, check_edges, edge, tensors_in
from support.pytorch.rig import mlp, torch_is_at_least, train_step
from tensortap.pytorch import PrecisionDebugger


def probe(tensor):
    torch.sign(tensor)


def probed(rig, step=0, rank=""):
    """Returns the edge of each tensor that `probe` was given."""
    records = rig.records(step, rank)
    names = [name for name in records if name.startswith("Torch.sign.") and "forward" in name]
    return [edge(records[name]["input_args"][0]) for name in names]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(4), nn.Linear(4, 16), nn.Linear(8, 4)
        self.act = nn.ReLU(inplace=True)

    def forward(self, x):
        gate, value = self.up(self.norm(x)).chunk(2, -1)
        result = self.down(self.act(gate * value))
        result += x
        return result


def blocks():
    return nn.Sequential(nn.Linear(4, 4), Block(), Block())


@pytest.mark.quick
def test_a_step_can_be_walked_from_the_first_gradient_back_to_the_first_call(rig):
    model = blocks()
    with rig.debugger().record(model):
        train_step(model, torch.randn(2, 3, 4))
    records = all_records(rig.rank_folder())
    assert check_edges(records) > 60
    assert edge(records["Module.1.up.Linear.forward.0"]["output"][0]) == (
        "Functional.linear.1.forward:0"
    )
    assert edge(records["Functional.linear.1.forward"]["output"][0]) == ""
    assert edge(records["Output.Sequential.0"]["output"]) == "Tensor.__iadd__.1.forward:0"
    assert edge(records["Loss.0"]["value"]) == "Tensor.sum.0.forward:0"
    assert edge(records["Functional.linear.1.backward"]["input"][0]) == "Tensor.chunk.0.backward:0"
    # An in-place write to a view makes two nodes, and the record describes the other one.
    assert edge(records["Functional.linear.0.backward"]["input"][0]) in {
        "Functional.layer_norm.0.backward:0 Tensor.__iadd__.0.backward:None view",
        # The newest torch's linear gives no view, so the addition's own node sends the gradient.
        "Functional.layer_norm.0.backward:0 Tensor.__iadd__.0.backward:1",
    }
    reached = behind(records, records["Module.0.Linear.parameters_grad"]["weight"][0])
    assert {name for name in rig.records() if name.endswith(".backward")} <= reached
    reached = behind(records, records["Loss.0"]["value"])
    assert {name for name in rig.records() if name.endswith(".forward")} - reached == {
        "Torch.ones_like.0.forward"
    }


def test_modules_are_the_producers_at_level_l0(rig):
    model = blocks()
    with rig.debugger(level="L0").record(model):
        train_step(model, torch.randn(2, 3, 4))
    records = all_records(rig.rank_folder())
    assert check_edges(records) > 10

    def of(name, section):
        return edge(records[f"Module.{name}.0"][section][0])

    assert of("1.up.Linear.forward", "input_args") == "Module.1.norm.LayerNorm.forward.0:0"
    assert of("1.act.ReLU.forward", "input_args") == ""
    assert of("1.down.Linear.forward", "input_args") == "Module.1.act.ReLU.forward.0:0"
    # The block has added to its last child's result in place.
    assert of("2.Block.forward", "input_args") == "Module.1.Block.forward.0:0"
    assert of("2.Block.backward", "input") == "PowBackward0:None view"
    assert of("1.norm.LayerNorm.backward", "input") == "Module.1.up.Linear.backward.0:0"
    assert of("1.up.Linear.backward", "input") == "Module.1.Block.backward.0:None view"
    assert of("1.Block.backward", "input") == "Module.2.Block.backward.0:0 view"


def test_views_slices_and_partial_writes(rig):
    with rig.debugger(level="L1").record():
        x = torch.full((4, 6), 1.0)
        first, second = x.t(), x.t()
        left, right = x.chunk(2, 1)
        for each in (x.detach(), first, second, right):
            probe(each)
        left.mul_(2)
        for each in (left, right, first):
            probe(each)
        torch.add(left, 1, out=right)
        x[0] = 5
        for each in (right[1:], x[0]):
            probe(torch.Tensor._make_subclass(torch.Tensor, each))  # This view has no record.
        probe(x)
    assert probed(rig) == [
        "Torch.full.0.forward:0",
        "Tensor.t.0.forward:0",
        "Tensor.t.1.forward:0",
        "Tensor.chunk.0.forward:1",
        "Tensor.mul_.0.forward:0",
        "Tensor.chunk.0.forward:1",
        "Tensor.mul_.0.forward:0 Torch.full.0.forward:0 view",
        "Torch.add.0.forward:0 view",
        "Tensor.__setitem__.0.forward:None",
        "Tensor.__setitem__.0.forward:None Tensor.mul_.0.forward:0 Torch.add.0.forward:0 view",
    ]


def test_random_programs_have_only_true_edges(rig):
    choose = random.Random(0)
    steps = [
        lambda a, b: a.t(),
        lambda a, b: a[:, choose.randrange(a.shape[1]) :],
        lambda a, b: a[:: choose.randint(1, 2)],
        lambda a, b: a.reshape(a.shape[1], -1),
        lambda a, b: a.detach(),
        lambda a, b: a.contiguous(),
        lambda a, b: a.float(),
        lambda a, b: -a,
        lambda a, b: a + b.mean(),
        lambda a, b: a.add_(1),
        lambda a, b: a.data.sin_(),
        lambda a, b: F.hardtanh(a, 0.1, 0.9, True),
        lambda a, b: a.uniform_(),
        lambda a, b: a.t_(),
        lambda a, b: torch.cos(a.clone(), out=a),
        lambda a, b: operator.setitem(a, 0, choose.random()),
        lambda a, b: operator.setitem(a, a > 0.5, choose.random()),
        lambda a, b: torch._foreach_add_([a, b], 0.5),
        lambda a, b: a.chunk(2)[-1],
        lambda a, b: torch.randn(4, 6),
    ]
    with rig.debugger(level="L1").record():
        pool = [torch.randn(4, 6) for _ in range(6)]
        for _ in range(1500):
            result = choose.choice(steps)(choose.choice(pool), choose.choice(pool))
            if isinstance(result, torch.Tensor):
                pool[choose.randrange(len(pool))] = result
            probe(choose.choice(pool))
    assert check_edges(all_records(rig.rank_folder())) > 500


@pytest.mark.host_only("it writes through a pointer")
def test_reused_or_rewritten_memory_has_no_producer_but_numpy_keeps_the_edge(rig):
    debugger, addresses = rig.debugger(level="L1"), set()
    with debugger.record():
        for _ in range(600):
            addresses.add(torch.full((64,), 1.0).data_ptr())
        for fresh in [torch.Tensor(64) for _ in range(20)]:
            addresses.discard(fresh.data_ptr())
            probe(fresh)
        changed, rewritten = torch.full((2,), 1.0), torch.full((2,), 1.0)
        (ctypes.c_float * 2).from_address(changed.data_ptr())[0] = 3
        debugger.stop()
        rewritten.add_(1)
        debugger.start()
        probe(rewritten)
        probe(changed)
    with debugger.record():
        probe(changed)
    assert probed(rig) == [""] * 21 + ["Torch.full.600.forward:0"]
    assert rig.records()["Torch.sign.21.forward"]["input_args"][0]["Max"] == 3
    assert probed(rig, 1) == [""]


def test_a_filtered_call_and_another_thread_are_producers(rig):
    made = []
    with rig.debugger(level="L1", list=["sign"]).record():
        thread = threading.Thread(target=lambda: made.append(torch.full((2,), 1.0).sort()))
        thread.start()
        thread.join()
        probe(made[0].indices)
    assert probed(rig) == ["Tensor.sort.0.forward:1"]


@pytest.mark.parametrize("level", ["L0", "mix"])
def test_inference_mode_has_no_versions_and_still_no_false_edge(rig, level):
    model = blocks()
    with rig.debugger(level=level).record(model), torch.inference_mode():
        model(torch.randn(2, 3, 4))
    assert (check_edges(all_records(rig.rank_folder())) > 0) == (level == "mix")


@pytest.mark.host_only("the stand-in can't copy a storage")
def test_nothing_is_kept_alive_or_attached(rig):
    with rig.debugger(level="L1").record():
        x = torch.full((3,), 1.0)
        view = x.unsqueeze(0)
        assert vars(x) == vars(copy.deepcopy(x)) == vars(pickle.loads(pickle.dumps(x))) == {}
        reference = StorageWeakRef(x.untyped_storage())
        gc.disable()
        del x, view
        assert reference.expired()


def test_only_the_senders_of_this_pass_are_named(rig):
    leaf = torch.randn(3, requires_grad=True)
    with rig.debugger(level="L1").record():
        x = leaf.exp()
        x.tanh()
        first, second = x.sin(), x.cos()
        second.register_hook(lambda gradient: gradient * 2)
        first.sum().backward(retain_graph=True)
        (second * second.detach()).sum().backward()
    records = all_records(rig.rank_folder())
    check_edges(records)
    assert edge(records["Tensor.exp.0.backward"]["input"][0]) == "Tensor.cos.0.backward:0"
    assert edge(records["Tensor.cos.0.backward"]["input"][0]) == "Tensor.__mul__.0.backward:0 view"


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_and_accumulation(rig, reentrant):
    model = blocks()
    with rig.debugger().record(model):
        for _ in range(2):
            hidden = model[0](torch.randn(2, 3, 4))
            model[2](checkpoint(model[1], hidden, use_reentrant=reentrant)).sum().backward()
    records = all_records(rig.rank_folder())
    assert check_edges(records) > 100
    reached = behind(records, records["Module.0.Linear.backward.1"]["input"][0])
    assert "Tensor.sum.1.backward" in reached
    inner = "Function.CheckpointFunction.1" if reentrant else "Functional.relu.3"
    assert f"{inner}.backward" in reached
    assert "Tensor.sum.0.backward" not in reached


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.add(x, x)

    @staticmethod
    def backward(ctx, gradient):
        return torch.mul(gradient, 2)


def test_a_function_and_an_optimizer_continue_the_edges(rig):
    weight = nn.Parameter(torch.randn(3))
    optimizer = torch.optim.SGD([weight], 0.1, foreach=True)
    with rig.debugger(level="L1").record():
        Doubled.apply(weight).sin().sum().backward()
        optimizer.step()
        probe(weight)
    records = all_records(rig.rank_folder())
    check_edges(records)
    assert edge(records["Function.Doubled.0.forward"]["output"][0]) == "Torch.add.0.forward:0"
    assert edge(records["Torch.mul.0.forward"]["input_args"][0]) == "Tensor.sin.0.backward:0"
    assert edge(records["Function.Doubled.0.backward"]["output"][0]) == "Torch.mul.0.forward:0"
    assert probed(rig) == ["Op.Torch._foreach_add_.0.forward:0"]


@pytest.mark.host_only("the stand-in can't resize a storage")
def test_memory_is_unwritten_until_all_of_a_tensor_is_written(rig):
    with rig.debugger(level="L1").record():
        x = torch.full((4, 2), 1.0)
        for fresh in (torch.empty_like(x), x.new_empty(3), torch.empty_strided((2,), (1,))):
            probe(fresh)
        probe(torch.empty(4).half())
        probe(x.clone().resize_(9))
        freed = x.clone()
        freed.untyped_storage().resize_(0)
        freed.untyped_storage().resize_(32)
        probe(freed)
        buffer = torch.empty(4, 4)
        buffer[:, ::2] = x
        probe(buffer[1:])
        probe(buffer[:, 1])

        probe(buffer[:, 2])
        torch.exp(x, out=buffer[:, 1::2])
        probe(buffer)
        probe(torch.empty(2, 2).index_copy_(0, torch.arange(2), x[:2]))
        probe(freed.zero_())
    assert ["unwritten" in each for each in probed(rig)] == [True] * 8 + [False] * 4


class Extension(nn.Module):
    def forward(self, x):
        result = torch.empty_like(x)
        ctypes.memset(result.data_ptr(), 0xFF, result.nbytes)
        return result


@pytest.mark.host_only("an unseen write is noticed only on the host")
def test_a_nan_from_an_unseen_writer_counts_once_it_is_used_or_returned(rig):
    model = nn.Sequential(Extension())
    with rig.debugger(task="overflow_check", overflow_nums=-1).record(model):
        buffer = torch.empty(8, dtype=torch.float64)
        np.ctypeslib.as_array((ctypes.c_double * 8).from_address(buffer.data_ptr()))[:] = math.nan
        buffer.unsqueeze(0).float()
        torch.isfinite(buffer)
        model(torch.full((8,), 1.0))
    assert [name for name in rig.records() if "Sequential" not in name] == [
        "Torch.isfinite.0.forward",
        "Module.0.Extension.forward.0",
    ]


def test_collectives_write_only_their_outputs(rig):
    config = rig.config(level="L1")

    def body(rank):
        with PrecisionDebugger(config).record():
            mine, whole, theirs = torch.full((2,), rank + 1.0), torch.empty(4), torch.empty(2)
            work = dist.all_gather(list(whole.chunk(2)), mine, async_op=True)
            work.wait()
            operations = [(dist.isend, mine), (dist.irecv, theirs)]
            for work in dist.batch_isend_irecv(
                [dist.P2POp(*each, 1 - rank) for each in operations]
            ):
                work.wait()
            for each in (mine, whole, theirs):
                probe(each)
            dist.all_reduce(tensor=mine)
            probe(mine)

    rig.run_ranks(body)
    assert probed(rig, rank=0) == [
        "Torch.full.0.forward:0",
        "Distributed.all_gather.0.forward:0 Distributed.all_gather.0.forward:1 view",
        "Distributed.batch_isend_irecv.0.forward:1",
        "Distributed.all_reduce.0.forward:0",
    ]


@pytest.mark.skipif(not torch_is_at_least(2, 6), reason="needs torch 2.6's DTensor")
def test_fsdp_and_its_dtensors(rig):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    config = rig.config()

    def body(_rank):
        torch.use_deterministic_algorithms(True)  # This fills each torch.empty with NaN.
        model, mesh = mlp(), init_device_mesh("cpu", (2,))
        for part in (model[0], model):
            fully_shard(part, mesh=mesh)
        debugger = PrecisionDebugger(config)
        for _ in range(2):
            with debugger.record(model):
                train_step(model)
                probe(model[0].weight.grad.exp())

    rig.run_ranks(body)
    records = all_records(rig.rank_folder(1, 0))
    assert check_edges(records) > 10
    assert probed(rig, 1, 0) == ["Tensor.exp.0.forward:0"]
    flags = [tensor.get("tensortap", {}) for tensor in tensors_in(records)]
    assert {own.get("unwritten") for own in flags if own.get("nan")} == {True}
    computed = [record for name, record in records.items() if name.startswith("Functional.")]
    assert not any("unwritten" in edge(tensor) for tensor in tensors_in(computed))
    weight = records["Functional.linear.0.forward"]["input_args"][1]
    assert "Distributed" in " ".join(behind(records, weight))


def test_an_array_over_unwritten_memory_is_unwritten(rig):
    with rig.debugger(level="L1").record():
        buffer = torch.empty(3, 16)
        buffer.numpy()
        buffer.zero_().numpy()
    arrays = [rig.records()[f"Tensor.numpy.{n}.forward"]["output"][0] for n in (0, 1)]
    assert [each["tensortap"].get("unwritten") for each in arrays] == [True, None]
