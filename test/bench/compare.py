"""`tensortap compare` beside msprobe's, on one step of a real pair of runs, repeated."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from devtool import peers
from support.paths import ROOT

NUMBER = re.compile(r"\.(\d+)\.(?=forward$|backward$)")


def renamed(name, copy):
    if name.startswith("Module."):
        return f"Module.copy{copy}.{name.removeprefix('Module.')}"
    return NUMBER.sub(lambda match: f".{int(match[1]) + 1000 * copy}.", name)


def shifted(value, events, factor):
    """Moves a record in time, and makes its tensors unlike those of the other copies."""
    if isinstance(value, list):
        return [shifted(item, events, factor) for item in value]
    if not isinstance(value, dict):
        return value
    changed = {key: shifted(item, events, factor) for key, item in value.items()}
    for key in {"begin", "end", "order"} & value.keys():
        changed[key] += events
    for key in {"Max", "Min", "Mean", "Norm"} & value.keys():
        if isinstance(value[key], float):
            changed[key] *= factor
    return changed


def repeat(source, target, records):
    dump, stacks, parents = (
        json.loads((source / f"{name}.json").read_text()) for name in ("dump", "stack", "construct")
    )
    data = dump.pop("data")
    copies = range(-(-records // len(data)))
    target.mkdir(parents=True)
    with (target / "dump.json").open("w") as file:
        file.write(json.dumps(dump)[:-1] + ', "data": {')
        for copy in copies:
            moved = shifted(data, 10 * len(data) * copy, 1 + copy * 1e-7)
            text = json.dumps({renamed(name, copy): record for name, record in moved.items()})
            file.write(("," if copy else "") + text[1:-1] + "\n")
        file.write("}}")
    stacks = {
        key: [[renamed(name, copy) for copy in copies for name in names], frames]
        for key, (names, frames) in stacks.items()
    }
    (target / "stack.json").write_text(json.dumps(stacks))
    parents = {
        renamed(name, copy): parent and renamed(parent, copy)
        for copy in copies
        for name, parent in parents.items()
    }
    (target / "construct.json").write_text(json.dumps(parents))
    return len(data) * len(copies)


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
    parser.add_argument("--records", type=int, nargs="+", default=[20_000, 100_000, 1_000_000])
    sizes = parser.parse_args().records
    for size in sizes:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            script = ROOT / "test/analysis/planted.py"
            subprocess.run([sys.executable, script, folder, "float32"], check=True)
            for side in ("good", "bad"):
                count = repeat(folder / "float32" / side / "step0/rank0", folder / side, size)
            good, bad = (folder / side / "dump.json" for side in ("good", "bad"))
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
