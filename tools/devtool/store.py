"""The dev home: folders that are made once, named after what went into them.

A folder counts only once its marker is written, so an interrupted one is made again. It is
made in place, because conda environments can't be moved, and under a lock. It never changes
afterwards, so a process may go on using it while newer ones appear beside it.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import shutil
import time
from pathlib import Path
from typing import Callable, Iterable, Iterator

from devtool.checkout import ROOT
from devtool.console import DevError, say

_MARKER = ".complete"
_KEEP_UNUSED_SECONDS = 6 * 3600
_held: set[Path] = set()


def home() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = Path(os.environ.get("TENSORTAP_DEV_HOME") or cache / "tensortap-dev").resolve()
    if any(character.isspace() or character in ":," for character in str(path)):
        raise DevError(
            f"compilers can't be installed in '{path}', which has a space, colon or comma. "
            "Set TENSORTAP_DEV_HOME to a folder without one."
        )
    return path


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def key_of_files(files: Iterable[Path]) -> str:
    """Depends on names and contents, but not on where the checkout is."""
    return key_of(
        *(
            (os.path.relpath(file, ROOT), hashlib.sha256(file.read_bytes()).digest())
            for file in files
        )
    )


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other processes from making or removing `folder` meanwhile."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with _lock_file(folder).open("w") as lock:
        if not _try_lock(lock.fileno()):
            say(f"waiting for another tools/dev, which is working on {folder}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        os.set_inheritable(lock.fileno(), True)
        yield


def marker(folder: Path) -> Path:
    """The file that exists once `folder` is complete."""
    return folder / _MARKER


def is_made(folder: Path) -> bool:
    return marker(folder).exists()


def ensure(folder: Path, make: Callable[[Path], None]) -> Path:
    """Returns `folder`, after calling `make(folder)` if need be. It is absent at that call."""
    if not is_made(folder):
        with locked(folder):
            if not is_made(folder):
                shutil.rmtree(folder, ignore_errors=True)
                make(folder)
                marker(folder).touch()
    return folder


def ensure_transient(folder: Path, make: Callable[[Path], None]) -> Path:
    """Like `ensure`, for what each edit replaces. Clears out the folder's disused siblings.

    The folder stays for as long as this process, or a program that it becomes, is running.
    """
    is_new = not is_made(folder)
    ensure(folder, make)
    if folder not in _held:
        user = os.open(marker(folder), os.O_RDONLY)
        fcntl.flock(user, fcntl.LOCK_SH)
        os.set_inheritable(user, True)
        os.utime(user)
        _held.add(folder)
    if is_new:
        for sibling in folder.parent.glob(f"*/{_MARKER}"):
            with contextlib.suppress(FileNotFoundError):  # Another process got there first.
                _remove_if_disused(sibling.parent)
    return folder


def bind_to_checkout(folder: Path) -> None:
    """Makes `folder` with a link `checkout`, and clears out its siblings whose checkout is gone."""
    for sibling in folder.parent.iterdir():
        if is_made(sibling) and not (sibling / "checkout").exists():
            say(f"removing the outputs of {os.readlink(sibling / 'checkout')}, which is gone")
            shutil.rmtree(sibling, ignore_errors=True)
    folder.mkdir()
    (folder / "checkout").symlink_to(ROOT)


def _remove_if_disused(folder: Path) -> None:
    if time.time() - marker(folder).stat().st_mtime < _KEEP_UNUSED_SECONDS:
        return
    with marker(folder).open() as users, locked(folder):
        if _try_lock(users.fileno()):
            marker(folder).unlink()
            shutil.rmtree(folder)
            _lock_file(folder).unlink()


def _lock_file(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.lock")


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
