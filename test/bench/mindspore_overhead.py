"""What a dump adds to a MindSpore training step, for tensortap and msprobe 8.1.2 in one run."""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# The sizes of Decoder, the batch, and the share of msprobe's added time to be met.
WORKLOADS = {
    "small": ({"words": 256, "width": 32, "heads": 4, "depth": 4, "length": 16}, 2, 1 / 20),
    "large": ({"words": 8192, "width": 512, "heads": 8, "depth": 4, "length": 256}, 4, 1 / 5),
}


def seconds_per_step(package, workload, level, steps, out):
    """Runs in a process of its own, since msprobe can't be taken out again."""
    import mindspore as ms
    import numpy as np

    from support.mindspore.transformer import Decoder

    debugger = None
    if package != "none":
        if package == "msprobe":
            importlib.import_module("support.mindspore.msprobe_on_cpu")
        module = importlib.import_module(f"{package}.mindspore")
        debugger = module.PrecisionDebugger(task="statistics", level=level, dump_path=out)
    sizes, batch, _ = WORKLOADS[workload]
    ms.set_seed(0)
    model = Decoder(**sizes)
    optimizer = ms.nn.SGD(model.trainable_params(), 0.01)
    gradients_of = ms.value_and_grad(model, None, optimizer.parameters)
    words = np.random.default_rng(0).integers(sizes["words"], size=(2, batch, sizes["length"]))
    tokens, targets = (ms.Tensor(each, ms.int32) for each in words)
    times = []
    for _ in range(2 + steps):
        began = time.perf_counter()
        if debugger:
            debugger.start(model)
        loss, gradients = gradients_of(tokens, targets)
        optimizer(gradients)
        if debugger:
            debugger.stop()
            debugger.step()
        bits = loss.asnumpy().tobytes().hex()
        optimizer.parameters[-1].asnumpy()
        times.append(time.perf_counter() - began)
    records = (
        len(json.loads(Path(out, "step1/rank/dump.json").read_text())["data"]) if debugger else 0
    )
    return {"seconds": statistics.median(times[2:]), "loss": bits, "records": records}


def measure(package, workload, level, steps):
    with tempfile.TemporaryDirectory() as folder:
        job = json.dumps([package, workload, level, steps, f"{folder}/dump"])
        result = subprocess.run(
            [sys.executable, __file__, "--worker", job],
            env=os.environ | {"TENSORTAP_SOCKET": f"{folder}/socket"},
            cwd=folder,
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode:
            sys.exit(f"{package} failed on {workload}:\n{result.stderr[-3000:]}")
        return json.loads(Path(folder, "result.json").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--levels", nargs="+", choices=["L0", "L1", "mix"], default=["mix"])
    parser.add_argument("--steps", type=int, default=7)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        Path("result.json").write_text(json.dumps(seconds_per_step(*json.loads(options.worker))))
        return
    for workload in options.workloads:
        for level in options.levels:
            for _ in range(options.rounds):
                plain, ours, peers = (
                    measure(package, workload, level, options.steps)
                    for package in ("none", "tensortap", "msprobe")
                )
                base = plain["seconds"]
                share = (ours["seconds"] - base) / (peers["seconds"] - base)
                print(
                    f"{workload} {level}: plain {base * 1e3:.1f} ms; "
                    f"tensortap {ours['seconds'] / base:.2f}x, {ours['records']} records; "
                    f"msprobe {peers['seconds'] / base:.2f}x, {peers['records']} records; "
                    f"we add {share:.1%} of what it adds (target {WORKLOADS[workload][2]:.0%}); "
                    f"our loss is {'the same' if ours['loss'] == plain['loss'] else 'DIFFERENT'}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
