"""How long `tensortap status` and `set` take over many local daemons, with TLS and a token."""

import argparse
import json
import os
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

from support.credentials import Credentials
from support.service_rig import ServiceRig


def memory_of(pid):
    """Returns a process's MiB, with each shared page divided among those that share it."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def measure(rig, options):
    keys = Credentials(rig.folder, "openssl")
    daemons = []
    for node in range(options.daemons):
        own = {"TENSORTAP_SOCKET": str(rig.folder / f"node{node}")}
        daemons.append(rig.start_daemon("--listen", "0", *keys.tls, *keys.tokens, variables=own))
        for rank in range(node * options.ranks, (node + 1) * options.ranks):
            world = {"RANK": str(rank), "WORLD_SIZE": str(options.daemons * options.ranks)}
            rig.attach(variables=own | world | {"TENSORTAP_JOB": "bench"})
    (rig.folder / "hosts").write_text("\n".join(daemon.listening["listen"] for daemon in daemons))
    flags = ["--nodes", "@hosts", *keys.with_token(keys.token), "--timeout", "30", "--json"]

    print(
        f"{options.daemons} daemons, {options.ranks} idle ranks on each; "
        f"a daemon takes {memory_of(daemons[0].pid):.0f} MiB"
    )
    for command, key in ((["status"], "processes"), (["set", "--off"], "ranks")):
        walls, cpu_before = [], sum(os.times()[2:4])
        for _ in range(options.rounds):
            began = time.perf_counter()
            result = rig.run("tensortap", *command, *flags)
            walls.append(time.perf_counter() - began)
            if (
                result.returncode
                or len(json.loads(result.stdout)[key]) != options.daemons * options.ranks
            ):
                sys.exit(f"not every rank answered: {result.stderr}")
        cpu = (sum(os.times()[2:4]) - cpu_before) / options.rounds
        print(
            f"{command[0]}: {statistics.median(walls):.2f} s ({min(walls):.2f}-{max(walls):.2f}), "
            f"with {cpu:.2f} s of the command's own CPU"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--daemons", type=int, default=256)
    parser.add_argument("--ranks", type=int, default=1, help="on each daemon")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with tempfile.TemporaryDirectory() as folder:
        rig = ServiceRig(Path(folder), dict(os.environ))
        try:
            measure(rig, options)
        finally:
            rig.close()


if __name__ == "__main__":
    main()
