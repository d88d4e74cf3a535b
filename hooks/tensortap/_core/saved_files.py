"""Writes step folders from the trainer itself, with no daemon, under the rules of any dump.

The modes follow the umask, and are at most 0750 and 0640. The disk's reserve is left free, and the
files are synced in the background once their step has ended.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import threading
from pathlib import Path
from typing import BinaryIO

# The daemon's disk_reserve.cc has the same defaults.
_DEFAULT_SHARE = 20
_MAX_DEFAULT_BYTES = 100 << 30
_MAX_RESERVED_FILES = 100_000
_MARGIN_BYTES = 64 << 10
_MARGIN_FILES = 16
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgtp])(ib|b)?|b)?")
MISSING_NAME = "missing.txt"


def _chosen_reserve() -> int | None:
    text = os.environ.get("TENSORTAP_MIN_FREE", "").strip()
    if not text:
        return None
    match = _SIZE.fullmatch(text.lower())
    if match is None:
        raise ValueError(f'TENSORTAP_MIN_FREE is "{text}". Give a size, such as 500M, or 0.')
    power = "kmgtp".index(match[2]) + 1 if match[2] else 0
    return int(float(match[1]) * (1000 if match[3] == "b" else 1024) ** power)


def _has_room(folder: Path, size: int) -> bool:
    reserve = _chosen_reserve()
    if reserve == 0:
        return True
    disk = os.statvfs(next(each for each in (folder, *folder.parents) if each.exists()))
    if reserve is None:
        reserve = min(disk.f_blocks * disk.f_frsize // _DEFAULT_SHARE, _MAX_DEFAULT_BYTES)
    # A file system that doesn't count its blocks or its inodes reports 0.
    if disk.f_blocks and disk.f_bavail * disk.f_frsize < reserve + size + _MARGIN_BYTES:
        return False
    files = min(disk.f_files // _DEFAULT_SHARE, _MAX_RESERVED_FILES)
    return not (disk.f_files and 0 < disk.f_favail < files + _MARGIN_FILES)


def _create(path: Path) -> BinaryIO:
    for folder in reversed(path.parents):
        if not folder.exists():
            folder.mkdir(mode=0o750, exist_ok=True)
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o640), "wb")


def _sync(folder: Path) -> None:
    # The script may have moved or deleted any of these paths since they were written.
    with contextlib.suppress(OSError):
        for path in (*folder.iterdir(), folder, *folder.parents[:3]):
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


class SavedFiles:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open_folders: set[Path] = set()
        self._ended_folders: set[Path] = set()
        self._is_syncing = False
        self._is_marked = False

    def create(self, path: Path, size: int) -> BinaryIO:
        """Make a file for about `size` bytes, or raise OSError if there is no room for them."""
        with self._lock:
            self._open_folders.add(path.parent)
        if _has_room(path.parent, size):
            self._is_marked = False
            return _create(path)
        reason = (
            "it would leave less than the disk's reserve free. Free some space, or set a smaller "
            "reserve with TENSORTAP_MIN_FREE"
        )
        if not self._is_marked:
            with _create(path.with_name(MISSING_NAME)) as mark:
                mark.write(f"{path.name} and perhaps later files are missing: {reason}.\n".encode())
            self._is_marked = True
        raise OSError(errno.ENOSPC, reason)

    def end_step(self) -> None:
        """Begin to sync the step's folders. The process waits for the sync only when it exits."""
        with self._lock:
            self._ended_folders |= self._open_folders
            self._open_folders.clear()
            if self._ended_folders and not self._is_syncing:
                # If no thread can be started, the next step tries again.
                with contextlib.suppress(RuntimeError):
                    threading.Thread(target=self._sync_all, name="tensortap-sync").start()
                    self._is_syncing = True

    def _sync_all(self) -> None:
        while True:
            with self._lock:
                self._is_syncing = bool(self._ended_folders)
                if not self._is_syncing:
                    return
                folder = self._ended_folders.pop()
            _sync(folder)
