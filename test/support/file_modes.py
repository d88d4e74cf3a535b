"""Checks which permissions a dump's files get under a umask."""

import contextlib
import os
import stat

MODES = {0o000: {"drwxr-x---", "-rw-r-----"}, 0o077: {"drwx------", "-rw-------"}}


@contextlib.contextmanager
def umask(mask):
    earlier = os.umask(mask)
    try:
        yield
    finally:
        os.umask(earlier)


def modes(folder):
    found = set()
    for path in [folder, *folder.rglob("*")]:
        with contextlib.suppress(FileNotFoundError):  # The daemon may rename a file meanwhile.
            found.add(stat.filemode(path.stat().st_mode))
    return found
