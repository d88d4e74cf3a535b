"""Manages the folder that MindSpore's dumper writes to, and forwards its files to the daemon.

The dumper can't be given the dump path: it allows few characters in a path, it can't follow a job
that is reconfigured, and the daemon may be in another container. The files are sent under the names
that daemon/kernels/mindspore_kernels.h describes.

Threading: only one thread may call at a time.
"""

from __future__ import annotations

import atexit
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

# A sender takes a file's name, a chunk, and whether the chunk is the last. It returns False if the
# file is dropped.
Send = Callable[[bytes, bytes, bool], bool]

FOLDER_PREFIX = "tensortap-kernels-"
_CHUNK_BYTES = 4 << 20
_TABLE = "statistic.csv"
_PLAIN_PATH = re.compile(r"/[-\w/]{1,200}", re.ASCII)
_TIMESTAMP = re.compile(r".*\.(\d+)\.(?:input|output)\.\d+\..*\.npy", re.DOTALL)


class Staging:
    """Owns the folder, which lasts as long as the process since the dumper's path can't change."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix=FOLDER_PREFIX))
        self._folders_made = [self.folder]
        self.plain_path = str(self.folder)
        # TMPDIR may have characters that the dumper refuses.
        if not _PLAIN_PATH.fullmatch(self.plain_path):
            self._folders_made.append(Path(tempfile.mkdtemp(prefix=FOLDER_PREFIX, dir="/tmp")))
            self.plain_path = str(self._folders_made[-1] / "staging")
            os.symlink(self.folder, self.plain_path)
        self._table_offsets: dict[Path, int] = {}
        atexit.register(self._remove, os.getpid())

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.folder).free

    def pass_on(self, send: Send, *, is_dumper_idle: bool) -> bool:
        """Send and delete the finished files, oldest first, and return whether there were any.

        Unless the dumper is idle, this may raise PermissionError, because its tables are unreadable
        while it adds to them.
        """
        # The listing may miss a file that is made meanwhile, so all newer files wait until next
        # time.
        now = time.time_ns() // 1000
        tensors: list[tuple[int, str, Path]] = []
        tables: list[Path] = []
        folders = list(self.folder.glob("rank_*/Net/*/*"))
        for folder in folders:
            files = list(folder.iterdir())
            long_names = _long_names(folder)
            for file in files:
                name = long_names.get(file.name, file.name)
                if match := _TIMESTAMP.fullmatch(name):
                    tensors.append((int(match[1]), f"{folder.parent.name}/{name}", file))
                elif name == _TABLE:
                    tables.append(file)
        has_sent = False
        for timestamp, name, file in sorted(tensors):
            # The dumper makes a file read-only once it is finished.
            if not is_dumper_idle and (timestamp >= now or file.stat().st_mode & stat.S_IWUSR):
                break
            send_file(send, name, file)
            file.unlink()
            has_sent = True
        for table in sorted(tables, key=lambda each: each.stat().st_mtime_ns):
            has_sent |= self._pass_rows_on(send, table)
        if is_dumper_idle:
            self._table_offsets.clear()
            for folder in folders:
                shutil.rmtree(folder, ignore_errors=True)
        return has_sent

    def pass_graphs_on(self, send: Send) -> None:
        """Send MindSpore's files about the graphs that it has compiled since the last call."""
        for pattern in ("rank_*/graphs/*", "rank_*/execution_order/ms_execution_order_*"):
            for file in self.folder.glob(pattern):
                send_file(send, f"{file.parent.name}/{file.name}", file)
                file.unlink()

    def _pass_rows_on(self, send: Send, table: Path) -> bool:
        name = os.fsencode(f"mindspore:{table.parent.parent.name}/{_TABLE}")
        has_sent = False
        with table.open("rb") as file:
            header = file.readline()
            file.seek(self._table_offsets.get(table, len(header)))
            while rows := b"".join(file.read(_CHUNK_BYTES).rpartition(b"\n")[:2]):
                send(name, header + rows, True)
                offset = self._table_offsets.get(table, len(header)) + len(rows)
                self._table_offsets[table] = file.seek(offset)
                has_sent = True
        return has_sent

    def _remove(self, owner: int) -> None:
        if os.getpid() == owner:
            for folder in self._folders_made:
                shutil.rmtree(folder, ignore_errors=True)


def send_file(send: Send, name: str, path: Path) -> None:
    full_name = os.fsencode(f"mindspore:{name}")
    with path.open("rb") as file:
        is_last = False
        while not is_last:
            chunk = file.read(_CHUNK_BYTES)
            is_last = len(chunk) < _CHUNK_BYTES
            if not send(full_name, chunk, is_last) and not is_last:
                send(full_name, b"", True)
                return


def _long_names(folder: Path) -> dict[str, str]:
    """Return the true names of the files that were renamed because those names were too long."""
    try:
        lines = os.fsdecode((folder / "mapping.csv").read_bytes()).splitlines()
    except FileNotFoundError:
        return {}
    return dict(line.partition(",")[::2] for line in lines)
