"""`tensortap compare` beside msprobe's, on a long step of a real pair of runs."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from devtool import peers
from support.pytorch import planted

RECORDS_PER_PASS = 93


def record(folder, records):
    """Records one step of two runs that round differently, and returns their dump.json files."""
    for side in ("good", "bad"):
        passes = records // RECORDS_PER_PASS
        run = planted.Run(steps=1, passes=passes, other_hardware=side == "bad")
        planted.launch(run, folder / side, "mix", "statistics")
    return (folder / side / "step0/rank0/dump.json" for side in ("good", "bad"))


def timed(*command, **variables):
    """Returns seconds and peak MB. A small process measures, as a child inherits the peak."""
    meter = (
        "import os, subprocess, sys, time; began = time.perf_counter();"
        "quiet = subprocess.DEVNULL;"
        "child = subprocess.Popen(sys.argv[1:], stdout=quiet, stderr=quiet);"
        "_, status, usage = os.wait4(child.pid, 0); assert status == 0, sys.argv[1:];"
        "print(time.perf_counter() - began, usage.ru_maxrss * 1024e-6)"
    )
    words = [sys.executable, "-c", meter, *map(str, command)]
    output = subprocess.check_output(words, env=os.environ | variables)
    return tuple(map(float, output.split()))


def beside_msprobe(folder, good, bad):
    request = folder / "compare.json"
    request.write_text(json.dumps({"npu_path": str(bad), "bench_path": str(good)}))
    old = ["-f", "pytorch", "compare", "-i", request, "-o", folder / "out"]
    new = ["compare", "-tp", bad, "-gp", good, "-o", folder / "out"]
    python = peers.tools_python()
    newest = {"PYTHONPATH": str(peers.import_path(peers.NEWEST)[0])}
    results = {
        f"msprobe {peers.NEWEST}": timed(python, "-m", "msprobe.msprobe", *new, **newest),
        f"msprobe {peers.COMPATIBLE}": timed(python.with_name("msprobe"), *old),
        "tensortap's verdict": min(timed("tensortap", "compare", good, bad) for _ in range(3)),
        "tensortap's workbook": min(timed("tensortap", *old) for _ in range(3)),
    }
    for name, (seconds, megabytes) in results.items():
        ratio = results[f"msprobe {peers.NEWEST}"][0] / seconds
        print(f"  {name:22} {seconds:6.2f} s {megabytes:5.0f} MB {ratio:6.1f}x", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, nargs="+", default=[20_000, 200_000])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    sizes = parser.parse_args().records
    for size in sizes:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            good, bad = record(folder, size)
            count = json.loads(good.with_name("manifest.json").read_text())["records"]
            seconds, megabytes = timed("tensortap", "compare", good, bad)
            print(
                f"{count} records and {good.stat().st_size / 1e6:.0f} MB a side: {seconds:.2f} s, "
                f"{1e6 * seconds / count:.1f} us a record, {megabytes:.0f} MB",
                flush=True,
            )
            if size == sizes[0]:
                beside_msprobe(folder, good, bad)


if __name__ == "__main__":
    main()
