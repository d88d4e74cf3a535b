"""Dumps a good and a bad run of a small convolutional net under AdamW.

    planted.py OUT

Each line of standard input names a case: a key of FAULTS or CONTROLS, then optionally `@seed`,
`@level` and `@task`. The runs are forks of this process, so that torch is imported only once.
"""

import gc
import json
import os
import sys
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
BATCH, CHANNELS, WIDTH, CLASSES = 6, 8, 24, 10
TASKS = {
    "statistics": {"task": "statistics", "statistics": {}},
    "md5": {"task": "statistics", "statistics": {"summary_mode": "md5"}},
    "tensor": {"task": "tensor", "tensor": {}},
}


@dataclass(frozen=True)
class Run:
    seed: int = 0
    ranks: int = 1
    steps: int = 4
    passes: int = 1  # Each step accumulates the gradients of this many passes.
    autocast: torch.dtype | None = None
    fused: bool = False
    other_hardware: bool = False
    changes: tuple[str, ...] = ()
    kernel: tuple | None = None  # It holds an operator, a step, a call, a rank and a fault.


class Hardware(TorchDispatchMode):
    """Changes kernels below the level that is recorded."""

    def __init__(self, run, step, rank):
        super().__init__()
        self.run, self.step, self.rank, self.calls = run, step, rank, Counter()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if self.run.other_hardware and op in LINEAR_IN:
            result = in_two_parts(op, args)
        here = (op, self.step, self.calls[op], self.rank)
        self.calls[op] += 1
        if self.run.kernel and self.run.kernel[:4] == here:
            self.run.kernel[4](result)
        return result


# Each entry gives the index of an argument in which the operator is linear, and that of its bias.
LINEAR_IN = {
    aten.mm.default: (0, None),
    aten.addmm.default: (1, 0),
    aten.convolution.default: (0, 2),
    aten.convolution_backward.default: (0, None),
}


def in_two_parts(op, args):
    """Adds up the same terms in another order."""
    at, bias = LINEAR_IN[op]
    parts = []
    for keeps in (aten.gt, aten.le):
        changed = list(args)
        changed[at] = aten.mul(args[at], keeps(args[at], 0))
        if parts and bias is not None and args[bias] is not None:
            changed[bias] = aten.zeros_like(args[bias])
        parts.append(op(*changed))
    if isinstance(parts[0], torch.Tensor):
        return aten.add(*parts)
    return tuple(a if a is None else aten.add(a, b) for a, b in zip(*parts, strict=True))


class Residual(nn.Module):
    def __init__(self, has):
        super().__init__()
        self.has = has
        self.norm, self.conv = nn.GroupNorm(2, CHANNELS), nn.Conv2d(CHANNELS, CHANNELS, 3)

    def forward(self, x):
        y = self.norm(x)
        if self.has("spelt_out"):
            y = y * torch.sigmoid(y)
        else:
            y = F.mish(y) if self.has("mish") else F.silu(y)
        y = self.conv(F.pad(y, (1, 1, 1, 1), "replicate" if self.has("padding") else "reflect"))
        if self.has("logging"):
            self.peak = F.silu(y.detach()).abs().max().item()
        return y if self.has("no_residual") else x + y


class RmsNorm(nn.Module):
    def __init__(self, has):
        super().__init__()
        self.has, self.weight = has, nn.Parameter(torch.ones(WIDTH))

    def forward(self, x):
        squares = x.float().pow(2).mean(-1, keepdim=True) + (1e-5 if self.has("epsilon") else 1e-6)
        if self.has("spelt_out"):
            return x / squares.sqrt() * self.weight
        return x * torch.rsqrt(squares) * self.weight


class Gated(nn.Module):
    def __init__(self, has):
        super().__init__()
        self.has, self.norm = has, RmsNorm(has)
        self.gate, self.value, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def forward(self, x):
        normal = self.norm(x)
        gate = torch.tanh(self.gate(normal.detach() if self.has("detached") else normal))
        gate = F.dropout(gate, 0.0)  # This returns its input, and so shares tanh's node.
        y = gate * self.value(x if self.has("miswired") else normal)
        if self.has("narrowed"):
            y = y.bfloat16().float()
        return x + F.dropout(self.out(y), 0.1)


class Net(nn.Module):
    def __init__(self, has):
        super().__init__()
        self.has = has
        self.stem = nn.Sequential(
            nn.Conv2d(3, CHANNELS, 3, padding=1), nn.BatchNorm2d(CHANNELS), nn.ReLU(inplace=True)
        )
        self.pool, self.block = nn.MaxPool2d(2), Residual(has)
        self.project, self.gated = nn.Linear(CHANNELS, WIDTH), Gated(has)
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, images):
        patches = self.block(self.pool(self.stem(images))).flatten(2).transpose(1, 2)
        logits = self.head(self.gated(self.project(patches)).mean(1))
        return logits * 0.95 if self.has("temperature") else logits


def accumulate(run, model, images, labels):
    with torch.autocast("cpu", run.autocast, enabled=run.autocast is not None):
        logits = model(images)
        loss = F.cross_entropy(logits.view(-1, CLASSES).float(), labels)
        if "z_loss" in run.changes:
            loss = loss + 0.01 * logits.logsumexp(-1).square().mean()
    loss.backward()


def train(run, rank, out):
    from tensortap.pytorch import PrecisionDebugger

    has = run.changes.__contains__
    dist.init_process_group("gloo", f"file://{out}.store", world_size=run.ranks, rank=rank)
    debugger = PrecisionDebugger(f"{out}.json")
    torch.manual_seed(run.seed)
    model = Net(has)
    if has("checkpoint"):
        model.project.weight.data[3] = 0
    betas = (0.9, 0.99 if has("beta") else 0.999)
    rate = 2e-3 if has("fused_rate") else 3e-3
    optimizer = torch.optim.AdamW(model.parameters(), rate, betas, foreach=False, fused=run.fused)
    torch.manual_seed(1000 * run.seed + rank)
    for step in range(run.steps):
        images, labels = torch.randn(BATCH, 3, 8, 8), torch.randint(CLASSES, (BATCH,))
        if has("labels") and step == 2:
            labels = labels.roll(1)
        if has("corrupt_image") and step == 1:
            images[2, 0, 3, 3] = torch.nan
        optimizer.zero_grad()
        debugger.start(model)
        with Hardware(run, step, rank):
            accumulate(run, model, images, labels)
            for _ in range(run.passes - 1):
                accumulate(run, model, torch.randn_like(images), labels)
        for name, parameter in model.named_parameters() if run.ranks > 1 else ():
            if not (has("unreduced") and name == "head.weight"):
                dist.all_reduce(parameter.grad, dist.ReduceOp.AVG)
        if not has("unclipped"):
            nn.utils.clip_grad_norm_(model.parameters(), 0.5, foreach=False)
        optimizer.step()
        debugger.stop()
        debugger.step()
    dist.barrier()
    dist.destroy_process_group()


def kernel(op, step, call, change, rank=0):
    return {"kernel": (op.default, step, call, rank, change)}


def zero_a_channel(result):
    aten.zero_(aten.select(result, 1, 5))


def inflate_the_weights_gradient(result):
    aten.mul_(result[1], 1.01)


def inflate(result):
    aten.mul_(result, 1.01)


def reverse_the_batch(result):
    aten.copy_(result, aten.flip(result, [0]))


def overflow_an_element(result):
    aten.fill_(aten.select(aten.select(result, 0, 1), 0, 2), torch.inf)


BF16, TWO = Run(autocast=torch.bfloat16), Run(ranks=2)

# Each entry gives the good run, the bad run's changes, and the step, rank and call to be named.
FAULTS = {
    "padding": (Run(), {}, 0, 0, "Functional.pad.0.forward"),
    "mish": (Run(), {}, 0, 0, "Functional.mish.0.forward"),
    "no_residual": (BF16, {}, 0, 0, "Tensor.__add__.0.forward"),
    "epsilon": (Run(), {}, 0, 0, "Tensor.__add__.1.forward"),
    "detached": (Run(), {}, 0, 0, "Module.gated.gate.Linear.forward.0"),
    "miswired": (Run(), {}, 0, 0, "Module.gated.value.Linear.forward.0"),
    "narrowed": (Run(), {}, 0, 0, "Tensor.bfloat16.0.forward"),
    "temperature": (Run(), {}, 0, 0, "Tensor.__mul__.3.forward"),
    "checkpoint": (Run(), {}, 0, 0, "Module.project.Linear.forward.0"),
    "beta": (Run(), {}, 0, 0, "Tensor.addcmul_.0.forward"),
    "z_loss": (Run(), {}, 0, 0, "Tensor.logsumexp.0.forward"),
    "unclipped": (Run(), {}, 0, 0, "Torch.vector_norm.0.forward"),
    "fused_rate": (Run(fused=True), {}, 0, 0, "Torch._fused_adamw_.0.forward"),
    "labels": (Run(), {}, 2, 0, "Functional.cross_entropy.0.forward"),
    "corrupt_image": (Run(), {}, 1, 0, "Module.stem.Sequential.forward.0"),
    "unreduced": (TWO, {}, 0, 0, "Distributed.all_reduce.17.forward"),
    "dead_channel": (
        BF16,
        kernel(aten.silu, 1, 0, zero_a_channel),
        *(1, 0, "Functional.silu.0.forward"),
    ),
    "inflated_gradient": (
        Run(),
        kernel(aten.convolution_backward, 2, 0, inflate_the_weights_gradient),
        *(2, 0, "Functional.conv2d.1.backward"),
    ),
    "inflated_at_an_edge": (
        Run(),
        kernel(aten.threshold_backward, 1, 0, inflate),
        *(1, 0, "Functional.relu.0.backward"),
    ),
    "reversed_batch": (
        TWO,
        kernel(aten.tanh_backward, 1, 0, reverse_the_batch, rank=1),
        *(1, 1, "Torch.tanh.0.backward"),
    ),
    "hidden_overflow": (
        TWO,
        kernel(aten.mm, 3, 2, overflow_an_element, rank=1),
        *(3, 1, "Functional.linear.4.backward"),
    ),
}
CONTROLS = {
    "float32": (Run(), ()),
    "bfloat16": (BF16, ()),
    "rewritten": (Run(), ("spelt_out", "logging")),
    "two_ranks": (TWO, ("logging",)),
}


def runs_of(name, seed):
    if name in CONTROLS:
        good, changes = CONTROLS[name]
        extra = {}
    else:
        (good, extra, *_), changes = FAULTS[name], (name,)
    good = replace(good, seed=seed)
    return {"good": good, "bad": replace(good, other_hardware=True, changes=changes, **extra)}


def folder_of(case):
    return case.replace("@", "-")  # msprobe refuses a path with an @.


def launch(run, out, level, task):
    out.parent.mkdir(parents=True, exist_ok=True)
    config = {"dump_path": str(out), "level": level, **TASKS[task]}
    Path(f"{out}.json").write_text(json.dumps(config))
    children = []
    for rank in range(run.ranks):
        children.append(os.fork())
        if children[-1] == 0:
            train(run, rank, out)
            sys.exit()
    if any([os.waitpid(child, 0)[1] for child in children]):  # noqa: C419
        sys.exit(f"a rank failed while writing {out}")


if __name__ == "__main__":
    import torch._dynamo  # This import is slow, and every fork would otherwise repeat it.

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    gc.freeze()  # Otherwise each fork's collector would copy every page of torch's objects.
    for case in map(str.strip, sys.stdin):
        words = case.split("@")
        name, seed, level, task = words + ["", "0", "mix", "statistics"][len(words) :]
        for side, settings in runs_of(name, int(seed)).items():
            launch(settings, Path(sys.argv[1], folder_of(case), side).resolve(), level, task)
        print(f"trained {case}", flush=True)
