"""Trains two steps on two ranks, with each optimizer of DeepSpeed or Megatron.

Arguments: the monitor's config or the word `state`, and the cases. Each writes in a folder of its
name. With `state`, the gradients are clipped, and a loss in float16 overflows in the second step.
With the word `unmodified`, the script leaves the monitor to `tensortap run`.
"""

import importlib
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from support.pytorch.transformer import loss_of, make_training
from support.pytorch.updates import CLIP_NORM, in_two_groups, lopsided_model, preload
from tensortap.pytorch import TrainerMon


def under_deepspeed(model, clip_norm, stage, dtype, layout=None):
    import deepspeed

    # DeepSpeed refuses float16 on a CPU where it is slow.
    cpu = deepspeed.get_accelerator()
    cpu.is_fp16_supported = lambda: True
    cpu.supported_dtypes = lambda: [torch.float32, torch.bfloat16, torch.float16]
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "zero_optimization": {"stage": int(stage)},
        "gradient_clipping": clip_norm,
        "bf16": {"enabled": dtype == "bfloat16"},
        "fp16": {"enabled": dtype == "float16", "initial_scale_power": 8},
    }
    if (stage, dtype) == ("1", "bfloat16"):  # This selects its BF16_Optimizer.
        config["data_types"] = {"grad_accum_dtype": "fp32"}
    if layout == "flat":  # This selects its FP16_Optimizer, which has one flat copy for each group.
        deepspeed.runtime.engine.FusedAdam = torch.optim.AdamW
    optimizer = in_two_groups(model)
    engine, optimizer, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)

    def step(factor):
        engine.backward(loss_of(engine) * factor)
        engine.step()

    return optimizer, step


def let_the_cpu_pass_for_cuda():
    """Megatron names the GPU wherever it allocates, and checks tensors' types by their names."""
    torch.cuda.current_device = lambda: "cpu"
    type_of = torch.Tensor.type
    torch.Tensor.type = lambda self, *dtype: (
        type_of(self, *dtype) if dtype else type_of(self).replace("torch.", "torch.cuda.")
    )

    def on_cpu(make):
        return lambda *args, **named: make(*args, **named | {"device": "cpu"})

    torch.tensor, torch.zeros = on_cpu(torch.tensor), on_cpu(torch.zeros)
    torch.cuda.FloatTensor = torch.FloatTensor


def under_megatron(model, clip_norm, kind, dtype):
    from megatron.core import distributed, parallel_state
    from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
    from megatron.core.transformer import TransformerConfig

    let_the_cpu_pass_for_cuda()
    parallel_state.initialize_model_parallel()
    sharding = {"use_distributed_optimizer": kind == "distributed"}
    model.to(getattr(torch, dtype))
    parallel = distributed.DistributedDataParallel(
        TransformerConfig(num_layers=1, hidden_size=16, num_attention_heads=1),
        distributed.DistributedDataParallelConfig(grad_reduce_in_fp32=True, **sharding),
        model,
    )
    precision = {"bf16": dtype == "bfloat16", "fp16": dtype == "float16"}
    scaling = {"loss_scale": 256} if dtype == "float16" else {}
    config = OptimizerConfig(lr=1e-3, clip_grad=clip_norm, **precision, **scaling, **sharding)
    optimizer = get_megatron_optimizer(config, [parallel])

    def step(factor):
        parallel.zero_grad_buffer()
        optimizer.zero_grad()
        optimizer.scale_loss(loss_of(parallel) * factor).sum().backward()
        parallel.finish_grad_sync()
        optimizer.step()

    return optimizer, step


def run_rank(rank, config, case):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_SIZE="1")
    os.environ["MONITOR_OUTPUT_DIR"] = f"{case}/monitor"
    dist.init_process_group("gloo", Path(f"{case}.store").absolute().as_uri(), None, 2, rank)
    trainer, *options = case.split("-")
    model = lopsided_model() if config == "state" else make_training()[0]
    if config == "state":
        preload(Path(case, "dump").absolute())
    clip_norm = CLIP_NORM if config == "state" else 0
    optimizer, step = globals()[f"under_{trainer}"](model, clip_norm, *options)
    if config not in {"state", "unmodified"}:
        TrainerMon(config).set_monitor(model, optimizer)
    torch.manual_seed(rank)
    step(1)
    step(1e6 if options[-1] == "float16" else 1)
    dist.barrier()


if __name__ == "__main__":
    config, *cases = sys.argv[1:]
    os.environ.update(GLOO_SOCKET_IFNAME="lo", DS_ACCELERATOR="cpu")
    importlib.import_module("deepspeed" if "deepspeed" in cases[0] else "megatron.core.optimizer")
    for case in cases:
        torch.multiprocessing.start_processes(run_rank, (config, case), 2, start_method="fork")
