"""Implements online mode, in which a daemon spools a running job's steps for checking."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensortap._core.connection import PROGRAMS
from tensortap._errors import UsageError, warn
from tensortap._tools import dumps, files

_POLL_SECONDS = 0.1
_HEARTBEAT_TIMEOUT_SECONDS = 10


@contextlib.contextmanager
def receiving(settings: dict[str, Any], output: Path) -> Iterator[Path]:
    """Provide the folder in which the job's steps arrive."""
    if settings["nfs_path"]:
        yield Path(settings["nfs_path"])
        return
    # The socket needs a short path, and the spool must be on the output's disk.
    with (
        tempfile.TemporaryDirectory() as short,
        tempfile.TemporaryDirectory("", ".spool-", output) as spool,
    ):
        flags = ["--socket", f"{short}/daemon.sock", "--spool", spool, "--log-file", f"{short}/log"]
        flags += ["--listen", settings["address"], *_tls_flags(settings["tls_path"])]
        variables = {k: v for k, v in os.environ.items() if not k.startswith("TENSORTAP_")}
        command = [str(PROGRAMS / "tensortapd"), *flags]
        with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True) as daemon:
            try:
                print(f"Listening at {_await_address(daemon, Path(short, 'log'))}.", flush=True)
                yield Path(spool)
            finally:
                daemon.terminate()


def _tls_flags(folder: str) -> list[str]:
    if not folder:
        return []
    names = {"--tls-cert": "server.crt", "--tls-key": "server.key", "--tls-client-ca": "ca.crt"}
    names |= {"--tls-crl": "crl.pem"} if Path(folder, "crl.pem").exists() else {}
    return [word for flag, name in names.items() for word in (flag, os.path.join(folder, name))]


def _await_address(daemon: subprocess.Popen[str], log: Path) -> str:
    while daemon.poll() is None:
        for line in log.read_text().splitlines(keepends=True) if log.exists() else ():
            if line.endswith("\n") and (address := json.loads(line).get("listen")):
                return str(address)
        time.sleep(_POLL_SECONDS / 5)
    reason = daemon.communicate()[1].strip()
    raise UsageError(f"The checker can't listen. Check `host`, `port` and `tls_path`. {reason}")


def finished_steps(folder: Path, ranks: set[int], deletes: bool) -> Iterator[tuple[int, int, Path]]:
    """Yield each finished step's number, rank and dump.json.

    Stop once all of `ranks` have appeared, and every writer has left.
    """
    seen: set[Path] = set()
    heard: set[int] = set()
    writers = _Writers(folder)
    while True:
        has_left = ranks <= heard and not writers.are_alive()
        fresh = sorted(each for each in _manifests(folder) if each[2] not in seen)
        for step, rank, place in fresh:
            if rank in ranks:
                yield step, rank, place / "dump.json"
            elif rank not in heard:
                warn(f"rank {rank} is not in rank_list, so its calls are not checked.")
            heard.add(rank)
            if deletes:
                shutil.rmtree(place)
            else:
                seen.add(place)
        if has_left:
            return
        if not fresh:
            time.sleep(_POLL_SECONDS)


def _manifests(folder: Path) -> Iterator[tuple[int, int, Path]]:
    for root in (folder, *files.numbered(folder / "diverted", "").values()):
        for step, place in files.numbered(root, "step").items():
            for rank in place.glob("rank*"):
                number = rank.name.removeprefix("rank") or "0"
                # The manifest is checked first, since the journal exists before the first manifest
                # does.
                is_over = (rank / dumps.MANIFEST).exists() and not (rank / ".journal").exists()
                if is_over and number.isdecimal():
                    yield step, int(number), rank


class _Writers:
    """Follows the heartbeats that daemons keep in a dump path.

    See common/formats/runs/run_folder.h.
    """

    def __init__(self, folder: Path) -> None:
        self._runs = folder / ".tensortap-runs"
        self._beats: dict[Path, int] = {}
        self._last_change = time.monotonic()

    def are_alive(self) -> bool:
        beats = {}
        for record in self._runs.glob("*/rank*/record"):
            if record.parent.with_suffix(".left").exists():
                continue
            for sign in (record, record.parent.with_suffix(".leaving")):
                # NFS gives a fresh time only for a file that has just been opened.
                with contextlib.suppress(OSError), sign.open("rb") as file:
                    beats[sign] = os.fstat(file.fileno()).st_mtime_ns
        if beats != self._beats:
            self._beats, self._last_change = beats, time.monotonic()
        return bool(beats) and time.monotonic() - self._last_change < _HEARTBEAT_TIMEOUT_SECONDS
