"""Models a disk that forgets what was not synced, as a real one does in a power cut.

It follows a program that has power_cut.c preloaded. An fsync keeps one file's bytes or one folder's
names, and nothing else. What would be left after a cut is then known for every point of the run.
"""

import contextlib
import dataclasses
import os
import socket
import stat
import threading
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class State:
    """Maps inodes to a file's bytes or a folder's entries. An entry is (inode, is_folder)."""

    top: int
    live: dict
    synced: dict

    def image(self, names, data):
        """Maps each path to its bytes, or to None for a folder. `data` gives an inode's bytes."""
        found, folders = {}, [("", self.top)]
        for prefix, folder in folders:
            for name, (inode, is_folder) in sorted(names.get(folder, {}).items()):
                found[prefix + name] = None if is_folder else data(inode)
                if is_folder:
                    folders.append((f"{prefix}{name}/", inode))
        return found

    def everything(self):
        return self.image(self.live, self.live.get)

    def only_synced(self):
        return self.image(self.synced, lambda inode: self.synced.get(inode, b""))

    def some_data(self, chance):
        """Returns an image in which all names were committed, but only some files' data was."""

        def data(inode):
            live, synced = self.live[inode], self.synced.get(inode, b"")
            if live == synced:
                return live
            half = live[: len(live) // 2]
            torn = [synced, half, half.ljust(len(live), b"\0"), bytes(len(live))]
            return live if chance.random() < 0.8 else chance.choice(torn)

        return self.image(self.live, data)


def restore(image, folder):
    folder.mkdir(parents=True)
    for path, data in image.items():
        if data is None:
            (folder / path).mkdir()
        else:
            (folder / path).write_bytes(data)


class ForgetfulDisk:
    def __init__(self, folder, library):
        self.folder = folder / "disk"
        self.folder.mkdir()
        self.states = []
        self._top = self.folder.stat().st_ino
        self._synced = {}
        self._pins = {}  # While a file is open, no other gets its inode.
        self._server = socket.socket(socket.AF_UNIX)
        self._server.bind(str(folder / "power"))
        self._server.listen()
        self.variables = {"LD_PRELOAD": str(library), "POWER_SOCKET": str(folder / "power")}
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()

    def now(self):
        with self._lock:
            while True:
                # The daemon may delete a marker between the listing and the reading.
                with contextlib.suppress(FileNotFoundError):
                    return State(self._top, self._read_all(), dict(self._synced))

    def close(self):
        self._server.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._server.close()
        for descriptor in self._pins.values():
            os.close(descriptor)

    def _serve(self):
        while True:
            try:
                client = self._server.accept()[0]
            except OSError:
                return
            with client, client.makefile() as lines, self._lock, contextlib.suppress(OSError):
                call, _, path = lines.readline().strip().partition(" ")
                live = self._read_all()
                if call == "syncfs":
                    self._synced |= live
                elif call == "fsync" and (inode := Path(path).stat().st_ino) in live:
                    self._synced[inode] = live[inode]
                self.states.append(State(self._top, live, dict(self._synced)))

    def _read_all(self):
        live, folders = {}, [(self.folder, self._top)]
        for folder, inode in folders:
            live[inode] = {}
            # Another thread keeps the records of the runs, which are no part of any step.
            for path in (each for each in folder.iterdir() if each.name != ".tensortap-runs"):
                info = path.lstat()
                is_folder = stat.S_ISDIR(info.st_mode)
                live[inode][path.name] = (info.st_ino, is_folder)
                if info.st_ino not in self._pins:
                    self._pins[info.st_ino] = os.open(path, os.O_PATH)
                if is_folder:
                    folders.append((path, info.st_ino))
                else:
                    live[info.st_ino] = path.read_bytes()
        return live


def lost(disk):
    """Returns the paths that a power cut would remove or change now."""
    state = disk.now()
    live, synced = state.everything(), state.only_synced()
    assert live
    return sorted(path for path in {*live, *synced} if live.get(path, 0) != synced.get(path, 0))
