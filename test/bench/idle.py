"""What the preload shim costs while it records nothing. It needs valgrind on PATH."""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
WORKLOADS = HERE.parents[2] / "shared/workloads/overhead.py"


def start_counting(folder, options, variables):
    folder.mkdir()
    valgrind = ["valgrind", "-q", "--tool=callgrind", "--instr-atstart=no", "--dump-before=getppid"]
    script = [HERE / "_instructions.py", WORKLOADS, options.workload, str(options.steps)]
    fixed = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "TENSORTAP_SOCKET": str(folder / "s")}
    return subprocess.Popen(
        [*valgrind, "--callgrind-out-file=counts", sys.executable, *script],
        cwd=folder,
        env=os.environ | fixed | variables,
        stdout=subprocess.PIPE,
    )


def instructions_per_step(folder, steps):
    parts = [(folder / f"counts.{part}").read_text() for part in range(2, steps + 2)]
    return statistics.median(
        int(re.search(r"^summary: (\d+)", part, re.MULTILINE)[1]) for part in parts
    )


def measure_idle_steps(options, library):
    with tempfile.TemporaryDirectory() as scratch:
        plain, idle = Path(scratch, "plain"), Path(scratch, "idle")
        runs = [
            start_counting(plain, options, {}),
            start_counting(idle, options, {"LD_PRELOAD": library}),
        ]
        [process] = json.loads([run.communicate()[0] for run in runs][1])["processes"]
        if process["step"] < options.steps or process["records_written"]:
            sys.exit(f"it was not attached and idle: {process}")
        before, after = (instructions_per_step(each, options.steps) for each in (plain, idle))
    print(
        f"{options.workload}: {before:,.0f} instructions a step, "
        f"and {after:,.0f} attached but idle: "
        f"{(after / before - 1) * 100:+.2f}%"
    )


def measure_start_up(library):
    for command in ([shutil.which("true")], [sys.executable, "-c", "pass"]):
        times = ([], [])
        for _ in range(300):
            for variables, taken in zip(({}, {"LD_PRELOAD": library}), times, strict=True):
                began = time.perf_counter()
                os.waitpid(os.posix_spawn(command[0], command, os.environ | variables), 0)
                taken.append((time.perf_counter() - began) * 1e3)
        added = statistics.median(
            with_it - without for without, with_it in zip(*times, strict=True)
        )
        print(
            f"{Path(command[0]).name}: {statistics.median(times[0]):.2f} ms, "
            f"and {added:+.2f} ms preloaded"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", default="llama_tiny")
    parser.add_argument("--steps", type=int, default=9)
    options = parser.parse_args()
    library = subprocess.check_output(["tensortap", "preload-path"], text=True).rstrip("\n")
    measure_start_up(library)
    if shutil.which("valgrind") and WORKLOADS.exists():
        measure_idle_steps(options, library)
    else:
        print(f"not counting instructions, which needs valgrind and {WORKLOADS}")


if __name__ == "__main__":
    main()
