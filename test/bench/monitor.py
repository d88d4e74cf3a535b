"""What monitoring weight gradients and Adam's moments adds to a step, beside msprobe 8.1.2."""

import argparse
import csv
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORKLOADS = Path(__file__).resolve().parents[3] / "shared/workloads"
CONFIG = {"wg_distribution": True, "mv_distribution": True, "ops": ["min", "max", "mean", "norm"]}
PACKAGES = ("none", "tensortap", "msprobe")
WARM_UP = 2


def serve(package, workload):
    """Takes a step for each line of input, and answers with its seconds."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.path.append(str(WORKLOADS))
    import overhead
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    model, step = overhead.WORKLOADS[workload]()
    if package != "none":
        optimizer = step.__closure__[step.__code__.co_freevars.index("optimizer")].cell_contents
        Path("monitor.json").write_text(json.dumps(CONFIG))
        monitor = importlib.import_module(f"{package}.pytorch").TrainerMon
        monitor("monitor.json", params_have_main_grad=False).set_monitor(model, optimizer=optimizer)
    for _ in sys.stdin:
        began = time.perf_counter()
        step()
        print(time.perf_counter() - began, file=replies)


def rows_of_step(folder, step):
    paths = folder.glob(f"monitor_output/*/*_{step}-{step}.csv")
    return sum(len(list(csv.DictReader(path.read_text().splitlines()))) for path in paths)


def measure(workload, steps, folder):
    """The processes take steps in turn, so that the machine's noise hits all alike."""
    workers, times = {}, {package: [] for package in PACKAGES}
    for package in PACKAGES:
        (folder / package).mkdir()
        workers[package] = subprocess.Popen(
            [sys.executable, __file__, "--serve", package, "--workload", workload],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=folder / package,
            env=os.environ | {"TENSORTAP_SOCKET": f"{folder}/socket"},
        )
    for _ in range(WARM_UP + steps):
        for package, worker in workers.items():
            print(file=worker.stdin, flush=True)
            times[package].append(float(worker.stdout.readline() or sys.exit(f"{package} failed")))
    for worker in workers.values():
        worker.communicate()
    return {package: statistics.median(each[WARM_UP:]) for package, each in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", default="gpt2", choices=["gpt2", "resnet18", "llama_tiny"])
    parser.add_argument("--steps", type=int, default=9)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(options.serve, options.workload)
    if not WORKLOADS.is_dir():
        return print(f"Skipped, as it needs {WORKLOADS}.")
    added = {package: [] for package in PACKAGES[1:]}
    for _ in range(options.rounds):
        with tempfile.TemporaryDirectory() as folder:
            seconds = measure(options.workload, options.steps, Path(folder))
            line = f"plain {seconds['none'] * 1e3:.0f} ms"
            for package, shares in added.items():
                shares.append(seconds[package] / seconds["none"] - 1)
                rows = rows_of_step(Path(folder, package), WARM_UP)
                line += f"; {package} adds {shares[-1]:.1%}, with {rows} rows"
        print(line, flush=True)
    ours, peers = map(statistics.median, added.values())
    print(f"Medians: tensortap adds {ours:.1%} (goal 5%), and msprobe {peers:.1%}.")
    return print(f"That is {ours / peers:.1%} of what msprobe adds (goal 20%).")


if __name__ == "__main__":
    main()
