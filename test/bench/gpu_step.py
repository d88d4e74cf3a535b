"""What a dump adds to a training step of bf16 GPT-2 medium on a CUDA GPU, beside msprobe.

Each package gets a process, and so does the plain run. A recorded step lasts from start() until
step() has returned and the GPU is idle. Waits are the synchronisations that torch reports in it.
"""

import argparse
import importlib
import importlib.util
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import torch

WARM_UP_STEPS = 2


def training(batch):
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    with torch.device("cuda"):
        model = GPT2LMHeadModel(GPT2Config(n_layer=24, n_embd=1024, n_head=16)).bfloat16()
        tokens = torch.randint(model.config.vocab_size, (batch, 1024))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step():
        optimizer.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()

    return model, step


def tensor_sizes(value):
    if isinstance(value, dict) and "shape" in value and "dtype" in value:
        yield math.prod(value["shape"]) * getattr(torch, value["dtype"].split(".")[-1]).itemsize
    elif isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensor_sizes(item)


def count_waits(step):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        step()
        torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(each.message) for each in caught)


def serve(package, options, folder):
    model, train = training(options.batch)
    step = train
    if package:
        config = {"task": "statistics", "level": options.level, "dump_path": str(folder / "dump")}
        config["statistics"] = {"summary_mode": options.summary_mode}
        (folder / "config.json").write_text(json.dumps(config))
        module = importlib.import_module(f"{package}.pytorch")
        debugger = module.PrecisionDebugger(str(folder / "config.json"))

        def step():
            debugger.start(model)
            train()
            debugger.stop()
            debugger.step()

    times, deadline = [], time.monotonic() + options.seconds
    while len(times) <= WARM_UP_STEPS or (
        len(times) < WARM_UP_STEPS + options.steps and time.monotonic() < deadline
    ):
        start = time.perf_counter()
        step()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    result = {"times": times[WARM_UP_STEPS:], "waits": count_waits(step), "sizes": []}
    for dump in folder.glob(f"dump/step{WARM_UP_STEPS}/*/dump.json"):
        result["sizes"] = list(tensor_sizes(json.loads(dump.read_text())["data"]))
    (folder / "result.json").write_text(json.dumps(result))


def measure(package):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, *sys.argv[1:], "--serve", package, folder]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return json.loads(Path(folder, "result.json").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--packages", nargs="+", default=["tensortap", "msprobe"])
    parser.add_argument("--level", choices=["L0", "L1", "mix"], default="mix")
    parser.add_argument("--summary-mode", choices=["statistics", "md5"], default="statistics")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=10, help="take no more steps after this")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        print("skipped: this torch sees no CUDA GPU")
        return
    if options.serve:
        serve(options.serve[0], options, Path(options.serve[1]))
        return
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, level {options.level}")
    print("package    step ms (range)           slowdown  waits  tensors  GB described")
    plain = None
    for package in ["", *filter(importlib.util.find_spec, options.packages)]:
        result = measure(package)
        times, sizes = result["times"], result["sizes"]
        median = statistics.median(times)
        plain = plain or median
        spread = f"({min(times) * 1e3:.1f}-{max(times) * 1e3:.1f})"
        print(
            f"{package or 'none':10} {median * 1e3:7.1f} {spread:18} {median / plain:6.2f}x "
            f"{result['waits']:6} {len(sizes):8} {sum(sizes) / 1e9:13.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
