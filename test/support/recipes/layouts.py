"""Splits a step's work among micro-batches and ranks, in each of the usual ways."""

import sys
import types

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp, pipelining
from torch.distributed.tensor import parallel

from support.recipes.model import LAYERS, ROWS, TOKENS, WIDTH, Model, loss_of
from support.recipes.recipe import Recipe


class Single:
    """Accumulates the gradients of the micro-batches in one process."""

    shares_batch = True  # If true, each rank takes its own rows of the batch.

    def __init__(self, recipe: Recipe, model: Model, rank: int) -> None:
        self.recipe, self.model, self.rank = recipe, model, rank
        self.has = recipe.has
        self.scaler = torch.amp.GradScaler("cpu", 256.0, enabled=recipe.autocast == "float16")
        self.split()

    def split(self) -> None:
        pass

    def adopt(self, optimizer: torch.optim.Optimizer) -> None:
        self.optimizer = optimizer

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.model(ids)

    def backward(self, loss: torch.Tensor) -> None:
        self.scaler.scale(loss).backward()

    def compute_gradients(self, ids: torch.Tensor, labels: torch.Tensor) -> None:
        count, dtype = self.recipe.micro_batches, self.recipe.autocast
        for part, answers in zip(ids.chunk(count), labels.chunk(count), strict=True):
            with torch.autocast("cpu", dtype and getattr(torch, dtype), enabled=dtype is not None):
                loss = loss_of(self.forward(part), answers)
            self.backward(loss if count == 1 or self.has("loss_not_divided") else loss / count)

    def clip(self, limit: float) -> None:
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.model.parameters(), limit)

    def update(self) -> None:
        if self.recipe.clip_norm:
            self.clip(self.recipe.clip_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()


class Ddp(Single):
    def split(self) -> None:
        self.model = nn.parallel.DistributedDataParallel(self.model)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return (self.model.module if self.has("ddp_bypassed") else self.model)(ids)


class AllReduce(Single):
    """Averages the gradients by hand."""

    def compute_gradients(self, ids: torch.Tensor, labels: torch.Tensor) -> None:
        super().compute_gradients(ids, labels)
        for parameter in self.model.parameters():
            if not self.has("not_reduced"):
                dist.all_reduce(parameter.grad)
            if not self.has("summed") and not self.has("not_reduced"):
                parameter.grad /= self.recipe.ranks


class Fsdp2(Single):
    def split(self) -> None:
        mesh = dist.init_device_mesh("cpu", (self.recipe.ranks,))
        for module in (*self.model.layers.values(), self.model):
            fsdp.fully_shard(module, mesh=mesh)


class Fsdp1(Single):
    def split(self) -> None:
        self.model = fsdp.FullyShardedDataParallel(
            self.model, device_id=torch.device("cpu"), use_orig_params=self.has("original_names")
        )


class TensorParallel(Single):
    shares_batch = False

    def split(self) -> None:
        mesh = dist.init_device_mesh("cpu", (self.recipe.ranks,))
        for layer in self.model.layers.values():
            plan = {"up": parallel.ColwiseParallel(), "down": parallel.RowwiseParallel()}
            parallel.parallelize_module(layer, mesh, plan)


class PlainTensorParallel(Single):
    """Keeps plain slices of the weights. With `megatron`, it marks them as Megatron does."""

    shares_batch = False

    def split(self) -> None:
        if self.has("megatron"):
            sys.modules["megatron.core.parallel_state"] = types.SimpleNamespace(
                model_parallel_is_initialized=lambda: True,
                get_tensor_model_parallel_world_size=lambda: self.recipe.ranks,
                get_tensor_model_parallel_rank=lambda: self.rank,
            )
        for layer in self.model.layers.values():
            for weight, axis in ((layer.up.weight, 0), (layer.up.bias, 0), (layer.down.weight, 1)):
                weight.data = weight.data.chunk(self.recipe.ranks, axis)[self.rank].clone()
                weight.tensor_model_parallel, weight.partition_dim = True, axis
            layer.up.register_forward_pre_hook(lambda _, inputs: SumGradients.apply(*inputs))
            layer.down.forward = lambda x, down=layer.down: (
                SumValues.apply(x @ down.weight.T) + down.bias
            )


def sum_over_ranks(tensor: torch.Tensor) -> torch.Tensor:
    total = tensor.clone()
    dist.all_reduce(total)
    return total


class SumGradients(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone())
    backward = staticmethod(lambda _, gradient: sum_over_ranks(gradient))


class SumValues(torch.autograd.Function):
    forward = staticmethod(lambda _, x: sum_over_ranks(x))
    backward = staticmethod(lambda _, gradient: gradient)


class Pipeline(Single):
    """Gives each of two stages half the layers. With `local_numbers`, each counts them from 0."""

    shares_batch = False

    def split(self) -> None:
        model, count = self.model, LAYERS // 2
        own = list(model.layers.items())[self.rank * count :][:count]
        if self.has("local_numbers"):
            own = [(str(number), layer) for number, (_, layer) in enumerate(own)]
        model.layers = nn.ModuleDict(own)
        rows, dtype = ROWS // self.recipe.micro_batches, getattr(torch, self.recipe.dtype)
        hidden = torch.zeros(rows, TOKENS, WIDTH, dtype=dtype, requires_grad=True)
        if self.rank == 0:
            model.head, example = None, torch.zeros(rows, TOKENS, dtype=torch.long)
        else:
            model.embed, example = None, hidden
        # With examples, the stage makes no trial calls in its first step.
        stage = pipelining.PipelineStage(
            model, self.rank, 2, torch.device("cpu"), example, model(example)
        )
        self.schedule = pipelining.ScheduleGPipe(
            stage, self.recipe.micro_batches, loss_of, scale_grads=not self.has("loss_not_divided")
        )

    def compute_gradients(self, ids: torch.Tensor, labels: torch.Tensor) -> None:
        if self.rank == 0:
            self.schedule.step(ids)
        else:
            self.schedule.step(target=labels)
        if self.has("tied") and not self.has("copies_not_reduced"):
            dist.all_reduce((self.model.embed or self.model.head).weight.grad)

    def clip(self, limit: float) -> None:
        copy = self.model.head.weight if self.has("tied") and self.rank == 1 else None
        norm = nn.utils.get_total_norm([w.grad for w in self.model.parameters() if w is not copy])
        total = sum_over_ranks(norm.square()).sqrt()
        nn.utils.clip_grads_with_norm_(self.model.parameters(), limit, total)


class DeepSpeed(Single):
    def adopt(self, optimizer: torch.optim.Optimizer) -> None:
        import deepspeed

        config = {
            "train_micro_batch_size_per_gpu": ROWS // self.recipe.ranks,
            "zero_optimization": {"stage": next(n for n in (1, 2, 3) if self.has(f"zero{n}"))},
            "gradient_clipping": self.recipe.clip_norm or 0,
            "bf16": {"enabled": self.recipe.dtype == "bfloat16"},
        }
        self.model, self.optimizer, *_ = deepspeed.initialize(
            model=self.model, optimizer=optimizer, config=config
        )

    def backward(self, loss: torch.Tensor) -> None:
        self.model.backward(loss * self.recipe.ranks if self.has("summed") else loss)

    def update(self) -> None:
        self.model.step()


class Megatron(Single):
    """Uses Megatron's distributed optimizer."""

    def adopt(self, optimizer: torch.optim.Optimizer) -> None:
        from megatron.core import distributed, parallel_state
        from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
        from megatron.core.transformer import TransformerConfig

        from support.programs.under_trainers import let_the_cpu_pass_for_cuda

        let_the_cpu_pass_for_cuda()
        parallel_state.initialize_model_parallel()
        sharding = {"use_distributed_optimizer": True}
        self.model = distributed.DistributedDataParallel(
            TransformerConfig(num_layers=1, hidden_size=WIDTH, num_attention_heads=1),
            distributed.DistributedDataParallelConfig(grad_reduce_in_fp32=True, **sharding),
            self.model,
        )
        config = OptimizerConfig(
            lr=self.recipe.learning_rate,
            weight_decay=optimizer.param_groups[0]["weight_decay"],
            clip_grad=self.recipe.clip_norm or 0,
            bf16=self.recipe.dtype == "bfloat16",
            **sharding,
        )
        self.optimizer = get_megatron_optimizer(config, [self.model])
        for group in self.optimizer.param_groups:  # Megatron's scheduler would do this.
            group["weight_decay"] *= group["wd_mult"]

    def compute_gradients(self, ids: torch.Tensor, labels: torch.Tensor) -> None:
        self.model.zero_grad_buffer()
        super().compute_gradients(ids, labels)
        self.model.finish_grad_sync()

    def backward(self, loss: torch.Tensor) -> None:
        (loss * self.recipe.ranks if self.has("summed") else loss).backward()

    def update(self) -> None:
        self.optimizer.step()
