"""Where a recorded step's added time goes, against one plain read of the bytes that it describes.

One process takes plain and recorded steps in turn under `perf record`, which must be installed.
"""

import argparse
import bisect
import collections
import itertools
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORKLOADS = Path(__file__).resolve().parents[3] / "shared/workloads"
SAMPLES_PER_SECOND = 5000
WARM_UP = 2
COLUMNS = ("added", "floor", "statistics", "checksums", "hooks", "framework", "start", "stop")


def read_speed():
    """Measures how many bytes a second are read from memory that is in no cache."""
    import numpy as np

    words = np.ones(1 << 25, np.int64)
    seconds = []
    for _ in range(5):
        began = time.monotonic()
        words.max()
        seconds.append(time.monotonic() - began)
    return words.nbytes / min(seconds)


def serve(workload, mode, seconds, folder):
    sys.path.append(str(WORKLOADS))
    import overhead
    import torch

    from tensortap.pytorch import PrecisionDebugger

    torch.set_num_threads(1)
    config = {"task": "statistics", "dump_path": str(folder), "statistics": {}}
    (folder / "config.json").write_text(json.dumps(config | overhead.MODES[mode]))
    debugger = PrecisionDebugger(str(folder / "config.json"))
    model, step = overhead.WORKLOADS[workload]()
    rounds, deadline = [], time.monotonic() + seconds
    while len(rounds) < 2 * WARM_UP or time.monotonic() < deadline:
        times = [time.monotonic()]
        for part in (step, lambda: debugger.start(model), step, debugger.stop, debugger.step):
            part()
            times.append(time.monotonic())
        rounds.append(times)
    data = json.loads(next(folder.glob("step1/*/dump.json")).read_text())["data"]
    floor = sum(overhead.tensor_sizes(data)) / read_speed()
    (folder / "result.json").write_text(json.dumps({"rounds": rounds[WARM_UP:], "floor": floor}))


def kind_of(sample):
    if "/_native." not in sample:
        return None
    if re.search("Crc|Checksum|AdvanceBy|AdvanceIn|FoldBand|RowMajor|CopyMatrix", sample):
        return "checksums"
    return "statistics" if re.search("::stats::|Compute|Sketch", sample) else "hooks"


def measure(workload, mode, seconds, folder):
    """Returns the seconds of a plain step, and those of each column."""
    profile = str(folder / "perf.data")
    record = ["perf", "record", "-qe", "cpu-clock", "-k", "monotonic", "-o", profile]
    trainer = [sys.executable, __file__, "--serve", workload, mode, str(seconds), str(folder)]
    subprocess.run([*record, f"-F{SAMPLES_PER_SECOND}", *trainer], capture_output=True, check=True)
    result = json.loads((folder / "result.json").read_text())
    rounds = result["rounds"]
    script = ["perf", "script", "-i", profile, "-F", "time,ip,sym,dso"]
    samples = subprocess.run(script, capture_output=True, text=True, check=True).stdout

    spent = collections.Counter()
    bodies = [moment for times in rounds for moment in times[2:4]]
    for line in samples.splitlines():
        moment, _, sample = line.partition(":")
        if (kind := kind_of(sample)) and bisect.bisect(bodies, float(moment)) % 2:
            spent[kind] += 1 / SAMPLES_PER_SECOND / len(rounds)
    plain, start, body, stop, step = (
        statistics.mean(times[part + 1] - times[part] for times in rounds) for part in range(5)
    )
    spent["framework"] = body - plain - sum(spent.values())
    spent.update(start=start, stop=stop + step, floor=result["floor"])
    spent["added"] = start + body + stop + step - plain
    return plain, spent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", default=["gpt2", "resnet18", "llama_tiny"])
    parser.add_argument("--modes", nargs="+", default=["L0", "mix", "md5"])
    parser.add_argument("--seconds", type=float, default=20, help="for each row")
    parser.add_argument("--serve", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        workload, mode, seconds, folder = options.serve
        return serve(workload, mode, float(seconds), Path(folder))
    if not WORKLOADS.is_dir() or not shutil.which("perf"):
        return print(f"Skipped, as it needs perf and {WORKLOADS}.")
    print(f"{'ms':16} {'plain':>8}", *(f"{column:>10}" for column in COLUMNS))
    for workload, mode in itertools.product(options.workloads, options.modes):
        with tempfile.TemporaryDirectory() as folder:
            plain, spent = measure(workload, mode, options.seconds, Path(folder))
        cells = (f"{spent[column] * 1e3:10.1f}" for column in COLUMNS)
        print(f"{workload:11} {mode:4} {plain * 1e3:8.1f}", *cells, flush=True)
    return None


if __name__ == "__main__":
    main()
