"""A training script that knows nothing of tensortap.

    train.py STEPS [--pause SECONDS] [--launch single|ddp|accelerate|spawn|fork] [--nan-at STEP]

It also ends when a file named `stop` appears in the working folder. It prints each step's loss.
"""

import argparse
import os
import time

import torch
import torch.distributed as dist
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(4, 8), nn.Tanh())
        self.head = nn.Linear(8, 1)

    def forward(self, batch):
        return self.head(self.encoder(batch))


def is_told_to_stop():
    told = torch.tensor(float(os.path.exists("stop")))
    if dist.is_initialized():
        dist.all_reduce(told)
    return bool(told)


def train(options):
    torch.manual_seed(0)
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    backward = torch.Tensor.backward
    if options.launch == "accelerate":
        from accelerate import Accelerator

        accelerator = Accelerator(cpu=True)
        model, optimizer = accelerator.prepare(model, optimizer)
        backward = accelerator.backward
    elif dist.is_initialized():
        model = nn.parallel.DistributedDataParallel(model)
    for step in range(options.steps):
        if is_told_to_stop():
            break
        batch = torch.randn(3, 4) * (float("nan") if step == options.nan_at else 1)
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        backward(loss)
        optimizer.step()
        if not options.pause:
            print(loss.item().hex())
        time.sleep(options.pause)


def train_as_rank(rank, options):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    train(options)
    dist.barrier()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("steps", type=int)
    parser.add_argument("--pause", type=float, default=0)
    parser.add_argument("--launch", default="single")
    parser.add_argument("--nan-at", type=int)
    options = parser.parse_args()
    if options.launch in {"spawn", "fork"}:
        torch.multiprocessing.start_processes(
            train_as_rank, (options,), nprocs=2, start_method=options.launch
        )
    else:
        if options.launch == "ddp":
            dist.init_process_group("gloo")
        train(options)
        if dist.is_initialized():
            dist.destroy_process_group()
