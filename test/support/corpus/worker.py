"""Makes the runs that `record` orders: `python -m support.corpus.worker FOLDER`.

Each run is a fork, because a process has one debugger and importing torch takes seconds. Beside
its dump, a run leaves a `.result` file with a sample of its logits and the fault that it planted.
"""

import gc
import multiprocessing
import os
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import torch
import torch._dynamo  # An optimizer imports this slow module, and every fork would repeat that.
import transformers
from torch import nn

from support.corpus import faults, models
from support.corpus.device import Arithmetic
from support.corpus.plan import STEPS, Order, Run
from tensortap.pytorch import PrecisionDebugger

_LOGITS_KEPT = 20_000


def main(folder: Path) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # No library's message may be taken for a reply.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    while sys.stdin.buffer.peek(1):
        order: Order = pickle.load(sys.stdin.buffer)
        run = order.run
        net = models.load(run.model, torch.bfloat16 if run.dtype == "bfloat16" else torch.float32)
        numbers = range(run.batch, run.batch + STEPS[run.task])
        batches = [models.batch(run.model, number) for number in numbers]
        gc.freeze()  # Otherwise each fork's collector would copy every page of torch's objects.
        fork = multiprocessing.get_context("fork")
        child = fork.Process(target=_fulfil, args=(order, net, batches, folder))
        child.start()
        child.join()
        print(child.exitcode, file=replies)


def _fulfil(order: Order, net: nn.Module, batches: list[models.Batch], folder: Path) -> None:
    run = order.run
    sites = folder / run.model.folder / "sites"
    chooser, planter = faults.SiteChooser(order.sites_for, run.model.name), None
    if run.fault:
        planter = faults.Planter(run.fault, *pickle.loads((sites / run.fault.name).read_bytes()))
    finder = faults.SiteFinder(net, (planter or chooser).visit)
    logits = _run(run, net, [_prepare(run, batch) for batch in batches], finder, folder / run.path)
    sites.mkdir(exist_ok=True)
    for fault in order.sites_for:
        (sites / fault.name).write_bytes(pickle.dumps(chooser.chosen[fault.name]))
    if planter and not planter.planted:
        raise RuntimeError(f"{run.path} never reached the site of its fault")
    result = {"logits": logits, "planted": planter and planter.planted}
    (folder / f"{run.path}.result").write_bytes(pickle.dumps(result))


def _prepare(run: Run, batch: models.Batch) -> models.Batch:
    prepared = dict(batch)
    # A model with an encoder and a decoder makes the decoder's input from the labels.
    needs_labels = run.model.architecture == "encoder-decoder" or "input_features" in batch
    if run.task == "forward" and run.batch == 0 and not needs_labels:
        del prepared["labels"]
    for key in prepared.keys() & {"pixel_values", "input_features", "input_values"}:
        if run.dtype == "bfloat16":
            prepared[key] = prepared[key].bfloat16()
    return prepared


def _run(
    run: Run, net: nn.Module, batches: list[models.Batch], finder: faults.SiteFinder, dump: Path
) -> np.ndarray:
    is_training = run.task == "training"
    net.train(is_training)
    if run.port.other_code and run.model.architecture == "convolutional":
        net.to(memory_format=torch.channels_last)
    elif run.port.other_code:
        net.set_attn_implementation("eager")
    for name, parameter in net.named_parameters():
        parameter.requires_grad_(not re.search(run.model.frozen, name))
    trained = [parameter for parameter in net.parameters() if parameter.requires_grad]
    debugger = PrecisionDebugger(level="mix", dump_path=str(dump))
    foreach, fused = run.port.optimizer == "foreach", run.port.optimizer == "fused"
    optimizer = torch.optim.AdamW(trained, run.model.learning_rate, foreach=foreach, fused=fused)
    torch.manual_seed(0)
    for step, batch in enumerate(batches):
        finder.step = step
        optimizer.zero_grad()
        debugger.start(net)
        with Arithmetic(run.port.sums, finder.observe), torch.set_grad_enabled(is_training):
            with torch.autocast("cpu", torch.bfloat16, enabled=run.dtype == "autocast"):
                output = net(**batch)
            if is_training:
                output["loss"].backward()
        if is_training:
            nn.utils.clip_grad_norm_(trained, 1.0, foreach=foreach or fused)
            optimizer.step()
        debugger.stop()
        debugger.step()
    logits = output["logits"].detach().flatten()
    return logits[:: len(logits) // _LOGITS_KEPT + 1].float().numpy().copy()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
