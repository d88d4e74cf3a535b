"""The monitor under DDP and FSDP2, and its view of collectives, on two real ranks."""

import json

import pytest
import torch
import torch.distributed as dist
from pytest import approx

from support.dump_files import column
from support.pytorch.transformer import gradient_norms, loss_of, make_training, norms, train
from tensortap.pytorch import PrecisionDebugger, TrainerMon


def watch(config, model, optimizer):
    TrainerMon(config).set_monitor(model, optimizer)


def local_norms(rank):
    """Returns the norms of the gradients that this rank's batch alone gives."""
    model, _ = make_training()
    torch.manual_seed(rank)
    loss_of(model).backward()
    return gradient_norms(model)


def test_ddp_has_each_ranks_gradient_before_the_reduction_and_one_after(rig):
    config = rig.monitor_config(wg_distribution=True, squash_name=False)

    def body(rank):
        model, optimizer = make_training()
        parallel = torch.nn.parallel.DistributedDataParallel(model)
        watch(config, model, optimizer)
        torch.manual_seed(rank)
        train(parallel, optimizer)
        assert column(rig.rows("grad_reduced", rank=rank), "norm") == approx(
            gradient_norms(model), 1e-5
        )

    rig.run_ranks(body)
    for rank in (0, 1):
        assert column(rig.rows("grad_unreduced", rank=rank), "norm") == approx(
            local_norms(rank), 1e-5
        )
    assert rig.rows("grad_reduced", rank=0) == rig.rows("grad_reduced", rank=1)


def test_fsdp2_has_whole_gradients_before_the_reduction_and_shards_after(rig):
    from torch.distributed.fsdp import fully_shard

    config = rig.monitor_config(
        wg_distribution=True, mv_distribution=True, xy_distribution=True, mg_direction=True
    )

    def body(rank):
        model, _ = make_training()
        mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
        for unit in (*model.blocks, model):
            fully_shard(unit, mesh=mesh)
        optimizer = torch.optim.AdamW(model.parameters())
        watch(config, model, optimizer)
        torch.manual_seed(rank)
        train(model, optimizer)
        named = list(model.named_parameters())
        moments = norms((name, optimizer.state[p]["exp_avg"].to_local()) for name, p in named)
        train(model, optimizer)
        shards = norms((name, parameter.grad.to_local()) for name, parameter in named)
        assert column(rig.rows("grad_reduced", 1, rank), "norm") == approx(shards, 1e-5)
        assert column(rig.rows("exp_avg", 1, rank), "norm") == approx(moments, 1e-5)

    rig.run_ranks(body)
    for rank in (0, 1):
        assert column(rig.rows("grad_unreduced", rank=rank), "norm") == approx(
            local_norms(rank), 1e-5
        )
        assert len(rig.rows("grad_unreduced", 1, rank)) == len(local_norms(rank))
        assert not (rig.monitored(rank) / "missing.csv").exists()


@pytest.mark.parametrize("debugger", ["", "before", "after"])
def test_collectives_are_merged_and_waited_ones_are_read_at_the_wait(rig, debugger):
    settings = {"enable": True, "cc_pre_hook": True}
    config = rig.monitor_config(
        cc_distribution=settings, ops=["min", "max", "norm"], module_ranks=[1]
    )
    dump_config = rig.config(level="L1")

    def body(rank):
        model, optimizer = make_training()
        early_isend = dist.isend
        if debugger == "before":
            PrecisionDebugger(dump_config)
        watch(config, model, optimizer)
        if debugger:
            PrecisionDebugger(dump_config).start()
        dist.all_reduce(torch.full((1,), rank + 1.0))
        dist.all_reduce(torch.full((1,), 2.0), async_op=True).wait()
        pair = [
            dist.P2POp(early_isend if rank else dist.isend, torch.full((1,), 7.0), 1 - rank),
            dist.P2POp(dist.irecv, torch.zeros(1), 1 - rank),
        ]
        for work in dist.batch_isend_irecv(pair):
            work.wait()
        optimizer.step()
        if debugger:
            PrecisionDebugger.step()

    rig.run_ranks(body)
    rows = {
        row["name"]: [float(row[op]) for op in ("min", "max", "norm")]
        for row in rig.rows("other", rank=1)
    }
    assert rows["all_reduce.pre_0"] == approx([2, 2, 8**0.5])
    assert rows["all_reduce.post_0"] == [3, 4, 5]
    assert rows["batch_isend_irecv.post_0"][:2] == [7, 7]
    assert not list(rig.folder.glob("monitor/*-rank0-*"))
    if debugger:
        assert rig.records(rank=1)["Distributed.all_reduce.1.forward"]["output"][0]["Max"] == 4


def test_alerts_are_ordered_along_the_pipeline(rig):
    def alert(stage, suffix):
        tag = f"0:x:0/rank{stage}/{suffix}"
        fields = {"step": 3, "micro_step": 0, "vpp_stage": 0, "pp_stage": stage, "call_id": 5}
        return tag, fields | {"tag_name": tag, "message": tag}

    for stage in (0, 1):
        folder = rig.folder / f"anomaly_detected/rank{stage}"
        folder.mkdir(parents=True)
        alerts = dict(alert(stage, suffix) for suffix in ("actv_grad", "actv"))
        (folder / "anomaly.json").write_text(json.dumps(alerts))

    lines = rig.command("alerts", "-d", "anomaly_detected", "-s", "[3]").stdout.split()
    assert [line.partition("/")[2] for line in lines[:4]] == [
        "rank0/actv",
        "rank1/actv",
        "rank1/actv_grad",
        "rank0/actv_grad",
    ]
