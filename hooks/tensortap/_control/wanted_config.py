"""Tracks the config that the script wants, which may be ahead of the one that the daemon has.

The two differ once the script has chosen another dump path, or the config's file has been edited.
"""

from __future__ import annotations

import os

from tensortap._core.connection import ConfigSource
from tensortap._core.host_settings import HostSettings
from tensortap._errors import UsageError, warn
from tensortap._native import Recorder, TextSetting

_Version = tuple[int, int, int]


class WantedConfig:
    def __init__(self, source: ConfigSource) -> None:
        self._file = None if source.path is None else os.path.abspath(source.path)
        self.chosen_path: str | None = None
        self._applied_path = ""
        self._applied_version: _Version | None = None
        self._watches_file = False

    @property
    def dump_path(self) -> str:
        return self.chosen_path or self._applied_path

    def choose_dump_path(self, path: object) -> None:
        text = os.fsdecode(path) if isinstance(path, (str, bytes, os.PathLike)) else ""
        if not text.strip() or "\0" in text:
            raise UsageError(f"dump_path is {path!r}. Give the path of a folder.")
        self.chosen_path = os.path.abspath(os.path.expanduser(text))

    def before_connecting(self) -> None:
        """Look at the file before the link reads it, so that no edit can fall between the two."""
        self._applied_version = self._file_version()

    def after_connecting(self, recorder: Recorder) -> None:
        self._watches_file = HostSettings.of(recorder).watches_file
        self._note_path_of(recorder)

    def is_ahead(self, may_reread: bool) -> bool:
        return self.dump_path != self._applied_path or (may_reread and self._edit() is not None)

    def apply(self, recorder: Recorder) -> str | None:
        """Give the daemon the wanted config between two steps. Return a warning if that failed."""
        edit = self._edit()
        path = None if self.chosen_path is None else os.fsencode(self.chosen_path)
        is_made, message = recorder.change_config(path, edit is not None)
        if not is_made:
            what = "the edited config" if edit else f"the dump path {self.dump_path}"
            return f"nothing is recorded until {what} can be used: {message}"
        for line in message.splitlines():
            warn(line)
        self._applied_version = edit or self._applied_version
        return None

    def after_applying(self, recorder: Recorder) -> None:
        self._note_path_of(recorder)
        self._applied_path = self.dump_path

    def _note_path_of(self, recorder: Recorder) -> None:
        paths = recorder.text_setting(TextSetting.DUMP_PATH)
        self._applied_path = os.path.normpath(paths[0]) if paths else ""

    def _edit(self) -> _Version | None:
        """Return the file's version if it is new. An editor may remove the file for a moment."""
        version = self._file_version() if self._watches_file else None
        return None if version == self._applied_version else version

    def _file_version(self) -> _Version | None:
        try:
            status = None if self._file is None else os.stat(self._file)
        except OSError:
            return None
        return None if status is None else (status.st_ino, status.st_mtime_ns, status.st_size)
