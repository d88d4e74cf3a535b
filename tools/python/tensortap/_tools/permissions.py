"""Keeps the tools' files from being readable by anyone who can't read what they were made from.

tools/analysis/report/permissions.h has the same rules, for the other commands.
"""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

_OWNER_ONLY = 0o077
_READ, _WRITE, _ENTER, _ALL = 4, 2, 1, 7


def current_umask() -> int:
    umask = os.umask(_OWNER_ONLY)
    os.umask(umask)
    return umask


@contextlib.contextmanager
def using_umask(umask: int) -> Iterator[None]:
    before = os.umask(umask)
    try:
        yield
    finally:
        os.umask(before)


def narrowed(sources: Iterable[Path], folder: Path) -> contextlib.AbstractContextManager[None]:
    """Narrow the umask so that files in `folder` are no more readable than `sources`."""
    place = folder.resolve()
    # A folder that also contains the results restricts them already, so it is skipped.
    seen = {place, *place.parents}
    group, umask = _group_of_files_in(place), current_umask()
    for source in sources:
        path = source.resolve()
        while path not in seen:
            seen.add(path)
            umask |= _mask_for(path, group)
            path = path.parent
    return using_umask(umask)


def restricted(path: Path) -> Path:
    """Make a file that is about to be written follow the umask.

    The kernel applies no umask to a file that exists, nor in a folder with a default access list.
    """
    mode = 0o666 & ~current_umask()
    if not path.exists():
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, mode))
    elif path.is_file() and (before := stat.S_IMODE(path.stat().st_mode)) & ~mode & _OWNER_ONLY:
        path.chmod(before & (mode | stat.S_IRWXU))
    return path


def made_folder(path: Path) -> Path:
    """Make a folder whose mode protects the files that a library will write in it."""
    path.mkdir(0o777 & ~current_umask(), parents=True, exist_ok=True)
    return path


def _group_of_files_in(folder: Path) -> int:
    about = next(path for path in (folder, *folder.parents) if path.exists()).stat()
    return about.st_gid if about.st_mode & stat.S_ISGID else os.getegid()


def _mask_for(path: Path, group: int) -> int:
    """Return the mode bits that a file of `group` must lack to be as private as `path`."""
    try:
        about = path.stat()
    except OSError:
        return 0
    with contextlib.suppress(OSError):
        # With an access list, the mode no longer shows who has access.
        if os.getxattr(path, "system.posix_acl_access"):
            return _OWNER_ONLY

    def mask_of(rights: int) -> int:
        if stat.S_ISDIR(about.st_mode):
            return 0 if rights & _ENTER else _ALL
        return ~rights & _WRITE if rights & _READ else _ALL

    for_group, for_others = about.st_mode >> 3 & _ALL, about.st_mode & _ALL
    if about.st_gid != group:
        # The members of another group may be inside this path's group or outside it.
        for_group = for_others = for_group & for_others
    return mask_of(for_group) << 3 | mask_of(for_others)
