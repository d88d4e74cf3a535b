"""How fast task `tensor` writes its files, beside `cp` copying the same files on the same disk."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import torch

from tensortap.pytorch import PrecisionDebugger

STEP_BYTES = 1 << 30
MAX_FILES = 8192


def seconds(action):
    os.sync()  # Neither side pays for the other's dirty pages.
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure(debugger, folder, tensor, count):
    """Returns the seconds of a whole step, less its own work, and those of the copy."""

    def work():
        for _ in range(count):
            tensor.reshape(tensor.shape)

    def step():
        with debugger.record():
            work()

    ours = seconds(step) - seconds(work)
    (files,) = folder.glob("dump/step*/rank/dump_tensor_data")
    assert len(list(files.iterdir())) == count
    copy = seconds(lambda: subprocess.run(["cp", "-r", files, folder / "copy"], check=True))
    shutil.rmtree(folder / "copy")
    shutil.rmtree(files.parents[1])
    return ours, copy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="on the disk to measure; by default TMPDIR")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        config = {"task": "tensor", "dump_path": f"{name}/dump", "tensor": {"data_mode": "input"}}
        (folder / "config.json").write_text(json.dumps(config))
        debugger = PrecisionDebugger(folder / "config.json")
        print("tensor size   files  tensortap GB/s  cp GB/s  of cp's speed (range)")
        for size in (16 << 10, 1 << 20, 16 << 20, 256 << 20):
            tensor, count = torch.randn(size // 4096, 1024), min(STEP_BYTES // size, MAX_FILES)
            rounds = [measure(debugger, folder, tensor, count) for _ in range(options.rounds)]
            ours, copy = (
                size * count / statistics.median(each) / 1e9 for each in zip(*rounds, strict=True)
            )
            ratios = sorted(theirs / mine for mine, theirs in rounds)
            print(
                f"{size >> 10:>7} KiB {count:7} {ours:15.2f} {copy:8.2f} "
                f"{statistics.median(ratios):8.0%} ({ratios[0]:.0%}-{ratios[-1]:.0%})",
                flush=True,
            )


if __name__ == "__main__":
    main()
