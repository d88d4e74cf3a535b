"""Collectives, DDP, FSDP2 and DTensor, on two real ranks."""

import pytest
import torch
import torch.distributed as dist

from support.cli import place, verdict
from support.descriptions import sketch_of
from support.pytorch.rig import describes, mlp, torch_is_at_least, train_step
from support.waiting import eventually
from tensortap.pytorch import PrecisionDebugger

needs_dtensor = pytest.mark.skipif(not torch_is_at_least(2, 6), reason="needs torch 2.6's DTensor")


@pytest.mark.quick
def test_collective_shows_its_arguments_before_and_after(rig):
    config = rig.config(level="L1")

    def body(rank):
        x = torch.full((2,), rank + 1.0)
        with PrecisionDebugger(config).record():
            dist.all_reduce(x, op=dist.ReduceOp.SUM, group=dist.group.WORLD)

    rig.run_ranks(body)
    record = rig.records(rank=1)["Distributed.all_reduce.0.forward"]
    assert (record["input_args"][0]["Max"], record["output"][0]["Max"]) == (2, 3)
    assert record["input_kwargs"] == {
        "op": {"type": "torch.distributed.ReduceOp", "value": "RedOpType.SUM"},
        "group": {"type": "torch.ProcessGroup", "group_ranks": [0, 1], "group_id": "77849d8c"},
    }


def test_asynchronous_collective_is_not_waited_for(rig):
    config, went_on = rig.config(level="L1"), rig.folder / "went_on"

    def body(rank):
        x = torch.full((2,), rank + 1.0)
        with PrecisionDebugger(config).record():
            if rank == 1:  # Rank 1 joins after rank 0's call, so a wait there would hang.
                eventually(went_on.exists)
            work = dist.all_reduce(x, async_op=True)
            went_on.touch()
            torch.tanh(torch.ones(1))
            work.wait()

    rig.run_ranks(body)
    records = rig.records(rank=0)
    assert list(records) == ["Distributed.all_reduce.0.forward", "Torch.tanh.0.forward"]
    assert records["Distributed.all_reduce.0.forward"]["output"][0]["Max"] == 3


def test_point_to_point(rig):
    config = rig.config(level="L1")

    def body(rank):
        mine, theirs = torch.full((2,), rank + 1.0), torch.zeros(2)
        with PrecisionDebugger(config).record():
            operations = [
                dist.P2POp(dist.isend, mine, 1 - rank),
                dist.P2POp(dist.irecv, theirs, 1 - rank),
            ]
            for work in dist.batch_isend_irecv(operations):
                work.wait()
            (dist.irecv(theirs, 1) if rank == 0 else dist.isend(mine * 5, 0)).wait()

    rig.run_ranks(body)
    records = rig.records(rank=0)
    receive = records["Distributed.batch_isend_irecv.0.forward"]["output"][0][1]
    assert (receive["op"], receive["peer"], receive["tensor"]["Max"]) == ("irecv", 1, 2)
    assert records["Distributed.irecv.0.forward"]["output"][0]["Max"] == 10


def train_both_ways(config, rank, parallelise):
    """Checks that recording changes no gradient, and returns them."""
    runs = []
    for debugger in (None, PrecisionDebugger(config)):
        torch.manual_seed(0)
        model = parallelise(mlp())
        if debugger:
            debugger.start(model)
        train_step(model, torch.full((3, 4), rank + 1.0))
        if debugger:
            debugger.step()
        gradients = [each.grad for each in model.parameters()]
        runs.append([getattr(each, "_local_tensor", each).tolist() for each in gradients])
    assert runs[0] == runs[1]


def local_gradient(rank):
    torch.manual_seed(0)
    model = mlp()
    train_step(model, torch.full((3, 4), rank + 1.0))
    return model[0].weight.grad


@pytest.mark.quick
def test_ddp_shows_gradients_before_they_are_averaged(rig):
    config = rig.config()
    rig.run_ranks(
        lambda rank: train_both_ways(config, rank, torch.nn.parallel.DistributedDataParallel)
    )
    for rank in range(2):
        (gradient,) = rig.records(rank=rank)["Module.module.0.Linear.parameters_grad"]["weight"]
        assert describes(gradient, local_gradient(rank))


def cpu_mesh():
    from torch.distributed.device_mesh import init_device_mesh

    return init_device_mesh("cpu", (2,))


@needs_dtensor
def test_fsdp2(rig):
    from torch.distributed.fsdp import fully_shard

    def shard(model):
        mesh = cpu_mesh()
        for module in (model[0], model[2], model):
            fully_shard(module, mesh=mesh)
        return model

    config = rig.config()
    rig.run_ranks(lambda rank: train_both_ways(config, rank, shard))
    records = rig.records(rank=1)
    assert describes(records["Module.0.FSDPLinear.parameters_grad"]["weight"][0], local_gradient(1))
    assert records["Module.0.FSDPLinear.forward.0"]["parameters"]["weight"]["Norm"] > 0
    assert records["Module.2.FSDPLinear.backward.0"]["output"][0]["Norm"] > 0
    assert rig.unseen(rank=1) == []


@needs_dtensor
def test_tensor_parallel(rig):
    from torch.distributed.tensor import parallel

    def split(model):
        plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
        return parallel.parallelize_module(model, cpu_mesh(), plan)

    config = rig.config()
    rig.run_ranks(lambda _rank: train_both_ways(config, 0, split))
    (gradient,) = rig.records(rank=1)["Module.0.Linear.parameters_grad"]["weight"]
    assert gradient["Norm"] == pytest.approx(local_gradient(0)[4:].norm().item())
    assert not [sentence for sentence in rig.unseen(rank=1) if "could not" in sentence]


@needs_dtensor
def test_dtensor_is_its_local_shard_and_the_sketches_add_up(rig):

    from torch.distributed.tensor import Shard, distribute_tensor

    config, whole = rig.config(level="L1"), torch.randn(3, 37)

    def body(_rank):
        sharded = distribute_tensor(whole, cpu_mesh(), [Shard(1)])
        with PrecisionDebugger(config).record():
            torch.tanh(sharded)
            torch.sin(whole)

    rig.run_ranks(body)
    shards = [rig.records(rank=rank)["Torch.tanh.0.forward"]["input_args"][0] for rank in range(2)]
    assert describes(shards[1], whole[:, 19:])
    assert shards[1]["tensortap"]["shard"] == {
        "global_shape": [3, 37],
        "origin": [0, 19],
        "mesh": [2],
        "coordinate": [1],
        "placements": ["S(1)"],
    }
    unsharded = rig.records(rank=0)["Torch.sin.0.forward"]["input_args"][0]
    assert sum(map(sketch_of, shards)) == pytest.approx(sketch_of(unsharded), abs=1e-4)


@needs_dtensor
@pytest.mark.parametrize("layout", ["tensor_parallel", "fsdp2"])
def test_shards_compare_with_one_unsharded_run(rig, layout):
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import parallel

    def dump(name, ranks, error=0.0):
        def body(rank):
            torch.manual_seed(0)
            model = mlp()
            model[2].weight.data[1, 6] += error
            if ranks > 1 and layout == "fsdp2":
                fully_shard(model, mesh=cpu_mesh())
            elif ranks > 1:
                plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
                parallel.parallelize_module(model, cpu_mesh(), plan)
            optimizer = torch.optim.SGD(model.parameters(), 0.1, foreach=False)
            with PrecisionDebugger(level="mix", dump_path=rig.folder / name).record(model):
                train_step(model, torch.linspace(-1, 1, 12).view(3, 4))
                optimizer.step()

        rig.run_ranks(body, ranks)
        return rig.folder / name

    whole = dump("whole", 1)
    report = verdict("compare", whole, dump("sharded", 2))
    assert report["diverged"] is False, report["first"]
    assert report["dumps"][0]["compared"] >= 15
    assert verdict("nan", rig.folder / "sharded")["found"] is False
    assert place(verdict("compare", whole, dump("wrong", 2, 0.1)))[2] == "Module.2.Linear.forward.0"
