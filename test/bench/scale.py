"""The cost per record, and the memory, of one step with a million records and one with few."""

import argparse
import os
import socket
import statistics
import struct
import tempfile
import time
from pathlib import Path

import torch

from tensortap.pytorch import PrecisionDebugger

SMALL_STEP = 10_000


def daemon_process():
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(os.environ["TENSORTAP_SOCKET"])
        return struct.unpack("3i", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]


def megabytes(process, field):
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def train(model, records):
    """Each round makes ten records: two modules and three operators, in both directions."""
    x, gradient = torch.ones(4, 16, requires_grad=True), torch.ones(4, 16)
    for _ in range(records // 10):
        (model(x) * 2).backward(gradient)


def microseconds_per_record(model, records, debugger=None):
    start = time.perf_counter()
    if debugger:
        debugger.start(model)
    train(model, records)
    if debugger:
        debugger.stop()
        debugger.step()
    return (time.perf_counter() - start) / records * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000, help="in the large step")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.ReLU())
    plain = statistics.median(microseconds_per_record(model, SMALL_STEP) for _ in range(5))
    before = megabytes("self", "VmRSS")

    with tempfile.TemporaryDirectory() as folder:
        os.environ["TENSORTAP_SOCKET"] = f"{folder}/daemon.sock"
        debugger = PrecisionDebugger(level="mix", dump_path=f"{folder}/dump")
        small, large = [], []
        for _ in range(options.rounds):
            small += [microseconds_per_record(model, SMALL_STEP, debugger) for _ in range(9)]
            large.append(microseconds_per_record(model, options.records, debugger))
        size = max(file.stat().st_size for file in Path(folder).glob("dump/*/rank/dump.json"))
        daemon = megabytes(daemon_process(), "VmHWM")

    few, many = statistics.median(small), statistics.median(large)
    print(f"without tensortap            {plain:6.2f} us for the work behind a record")
    print(f"{SMALL_STEP:>9,} records in a step  {few:6.2f} us a record")
    print(f"{options.records:>9,} records in a step  {many:6.2f} us a record: {many / few:.2f}x")
    print(f"the part that tensortap adds: {(many - plain) / (few - plain):.2f}x")
    print(f"the large dump.json is {size / 1e6:.0f} MB, and the daemon's peak {daemon:.0f} MB")
    print(f"the trainer gained {megabytes('self', 'VmHWM') - before:.0f} MB at its peak")


if __name__ == "__main__":
    main()
