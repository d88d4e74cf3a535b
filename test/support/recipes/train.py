"""Records the run that each line of standard input describes, as JSON: a folder and a recipe.

The runs are forks of this process, so that torch is imported only once.
"""

import contextlib
import gc
import importlib
import json
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode

from support.pytorch.planted import Hardware, Run
from support.recipes import layouts
from support.recipes.model import Model, batch_of
from support.recipes.recipe import Recipe

aten = torch.ops.aten
TRAINERS = {"DeepSpeed": "deepspeed", "Megatron": "megatron.core.optimizer"}


class ShortProducts(TorchDispatchMode):
    """Rounds the operands of matrix products to 11 bits, as TF32 does."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op in (aten.mm.default, aten.addmm.default):
            narrow = (aten._to_copy(each, dtype=torch.float16) for each in args[-2:])
            args = (*args[:-2], *(aten._to_copy(each, dtype=torch.float32) for each in narrow))
        return op(*args, **(kwargs or {}))


def hardware_for(recipe: Recipe, step: int, rank: int) -> contextlib.AbstractContextManager:
    if recipe.has("short_products"):
        return ShortProducts()
    if recipe.other_hardware:
        return Hardware(Run(other_hardware=True), step, rank)
    return contextlib.nullcontext()


def make_optimizer(recipe: Recipe, model: torch.nn.Module, rank: int) -> torch.optim.Optimizer:
    left_out = "head.weight" if recipe.has("head_not_optimized") else None
    matrices, vectors = [], []
    for name, weight in model.named_parameters():
        if name != left_out:
            (vectors if "norm." in name or "bias" in name else matrices).append(weight)
    vector_decay = 0.1 if recipe.has("vectors_decayed") else 0.0
    groups = [
        {"params": matrices, "weight_decay": 0.0 if recipe.has("no_decay") else 0.1},
        {"params": vectors, "weight_decay": vector_decay},
    ]
    if recipe.has("groups_reversed_on_rank_1") and rank == 1:
        groups.reverse()
    rate = recipe.learning_rate * (2 if recipe.has("rate_doubled_on_rank_1") and rank == 1 else 1)
    return getattr(torch.optim, recipe.optimizer)([g for g in groups if g["params"]], rate)


def last_up_weight(model: Model) -> torch.Tensor:
    return list(model.layers.values())[-1].up.weight


def local(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def change_weight(recipe: Recipe, model: Model) -> None:
    if recipe.has("weight_changed"):
        local(last_up_weight(model).data)[:4] *= -1
    if recipe.has("weight_drawn_again"):
        local(last_up_weight(model).data).normal_(std=0.1)


def infer(recipe: Recipe, model: Model, ids: torch.Tensor) -> torch.Tensor:
    with torch.no_grad():
        logits = model(ids)
        if recipe.has("near_tie"):
            # Each pair of columns is equal but for rounding, so rounding decides which is larger.
            pairs = torch.nn.functional.linear(logits, torch.eye(logits.size(-1)) * 3) / 3
            return torch.cat([logits, pairs], -1).topk(1).indices
        if recipe.has("pooled"):
            return logits.sum(1) if recipe.has("sum_for_mean") else logits.mean(1)
        return logits if recipe.has("no_softmax") else logits.softmax(-1)


def update_by_hand(recipe: Recipe, model: Model) -> None:
    with torch.no_grad():
        for weight in model.parameters():
            weight.sub_(recipe.learning_rate * weight.grad)


def train(recipe: Recipe, rank: int, out: Path) -> None:
    from tensortap.pytorch import PrecisionDebugger

    if recipe.ranks > 1:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(recipe.ranks))
        dist.init_process_group("gloo", f"file://{out}.store", world_size=recipe.ranks, rank=rank)
    debugger = PrecisionDebugger(f"{out}.json")
    torch.manual_seed(0)
    model = Model(recipe).to(getattr(torch, recipe.dtype))
    model.embed.requires_grad_(not recipe.has("embedding_frozen"))
    layout = getattr(layouts, recipe.layout)(recipe, model, rank)
    has_optimizer = recipe.optimizer not in (None, "by_hand")
    if has_optimizer:
        layout.adopt(make_optimizer(recipe, layout.model, rank))
    is_last_rank = rank == recipe.ranks - 1
    for step in range(recipe.steps):
        batch = batch_of(recipe, step)
        if layout.shares_batch:
            batch = [each.chunk(recipe.ranks)[rank].clone() for each in batch]
        if step == 1 and is_last_rank:
            change_weight(recipe, model)
        if not recipe.has("no_zero_grad"):
            (layout.optimizer if has_optimizer else model).zero_grad()
        debugger.start(layout.model)
        with hardware_for(recipe, step, rank):
            if recipe.has("inference"):
                infer(recipe, model, batch[0])
            else:
                layout.compute_gradients(*batch)
        if recipe.has("wrong_gradient") and is_last_rank:
            local(last_up_weight(model).grad.data).neg_()
        if has_optimizer:
            layout.update()
        elif recipe.optimizer == "by_hand":
            update_by_hand(recipe, model)
        debugger.stop()
        debugger.step()
    if recipe.ranks > 1:
        dist.barrier()
        dist.destroy_process_group()


def launch(recipe: Recipe, out: Path) -> bool:
    steps = list(range(recipe.first_recorded_step, recipe.steps))
    config = {"task": "statistics", "statistics": {}, "dump_path": str(out), "level": recipe.level}
    if recipe.first_recorded_step > 0:
        config["step"] = steps
    Path(f"{out}.json").write_text(json.dumps(config))
    if recipe.layout in TRAINERS:
        importlib.import_module(TRAINERS[recipe.layout])
    gc.freeze()  # Otherwise each fork's collector would copy every page of torch's objects.
    children = []
    for rank in range(recipe.ranks):
        children.append(os.fork())
        if children[-1] == 0:
            train(recipe, rank, out)
            sys.exit()
    return not any([os.waitpid(child, 0)[1] for child in children])  # noqa: C419


if __name__ == "__main__":
    import torch._dynamo  # This import is slow, and every fork would otherwise repeat it.

    os.environ.update(GLOO_SOCKET_IFNAME="lo", DS_ACCELERATOR="cpu", LOCAL_SIZE="1")
    torch.set_num_threads(1)
    for folder, fields in map(json.loads, sys.stdin):
        print("\nrecorded" if launch(Recipe(**fields), Path(folder)) else "\nfailed", flush=True)
