"""Records one part of the corpus in a folder, and lists its pairs in `index.json`."""

import contextlib
import json
import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from support.corpus import plan
from support.paths import import_path

_OTHER_KERNELS = {
    "ATEN_CPU_CAPABILITY": "default",
    "ONEDNN_MAX_CPU_ISA": "AVX",
    "OPENBLAS_CORETYPE": "Sandybridge",
    "MKL_CBWR": "COMPATIBLE",
}
_VARIABLES = {
    **import_path(),
    "OMP_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    # Reusing freed memory saves the time that the kernel would take to clear new pages.
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=8000000000"
    ":glibc.malloc.hugetlb=1",
}


def record(part: str, folder: Path) -> None:
    """Makes the runs that the folder lacks, one at a time."""
    index: list[dict[str, Any]] = []
    with contextlib.ExitStack() as stack:
        workers: dict[bool, subprocess.Popen[bytes]] = {}
        for model in plan.PARTS[part]:
            pairs = plan.pairs(model)
            for order in plan.orders(pairs):
                if (folder / f"{order.run.path}.result").exists():
                    continue
                other_kernels = order.run.port.other_kernels
                if other_kernels not in workers:
                    workers[other_kernels] = stack.enter_context(_start(folder, other_kernels))
                _make(workers[other_kernels], order, folder)
            index += [_describe(pair, folder) for pair in pairs]
            (folder / "index.new").write_text(json.dumps({"part": part, "pairs": index}, indent=1))
            (folder / "index.new").replace(folder / "index.json")
            print(f"recorded {model.name}", file=sys.stderr, flush=True)


def _start(folder: Path, other_kernels: bool) -> subprocess.Popen[bytes]:
    variables = os.environ | _VARIABLES | (_OTHER_KERNELS if other_kernels else {})
    command = [sys.executable, "-m", "support.corpus.worker", str(folder)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables)


def _make(worker: subprocess.Popen[bytes], order: plan.Order, folder: Path) -> None:
    dump = folder / order.run.path
    shutil.rmtree(dump, ignore_errors=True)  # An interrupted run may have left a part of it.
    dump.parent.mkdir(parents=True, exist_ok=True)
    pickle.dump(order, worker.stdin)
    worker.stdin.flush()
    if worker.stdout.readline() != b"0\n":
        sys.exit(f"the run {dump} failed")


def _describe(pair: plan.Pair, folder: Path) -> dict[str, Any]:
    """`logits_error` is the true relative error of a sample of the last step's logits."""
    good, bad = (
        pickle.loads((folder / f"{run.path}.result").read_bytes()) for run in (pair.good, pair.bad)
    )
    is_mixed = pair.good.dtype != pair.bad.dtype
    error = np.linalg.norm(bad["logits"] - good["logits"]) / np.linalg.norm(good["logits"])
    entry = {
        "model": pair.good.model.name,
        "architecture": pair.good.model.architecture,
        "task": pair.good.task,
        "dtype": f"float32/{pair.bad.dtype}" if is_mixed else pair.bad.dtype,
        "good": pair.good.path,
        "bad": pair.bad.path,
        "flags": ["--ignore-dtypes"] if is_mixed else [],
        "logits_error": float(error),
        "bits_differ": bool(error),
        "fault": None,
    }
    if pair.bad.fault:
        planted = bad["planted"]
        entry["fault"] = asdict(pair.bad.fault) | planted
        entry["fault"]["multiple"] = planted["noise"] and planted["size"] / planted["noise"]
        entry["control"] = replace(pair.bad, fault=None).path
    return entry
