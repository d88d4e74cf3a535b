"""Reads the monitor's config file, which may be edited while the job runs."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensortap._checks.monitor import folders
from tensortap._checks.monitor.collectives import compile_patterns
from tensortap._core.adapter import FrameworkAdapter
from tensortap._core.connection import ConfigSource, check_settings, connect
from tensortap._errors import ConfigError

if TYPE_CHECKING:
    from tensortap._native import Recorder

_SWITCH = re.compile(rb"""("dynamic[-_ ]?on"\s*:\s*)"?(true|yes|1)"?""", re.IGNORECASE)


class ConfigFile:
    def __init__(self, path: object, output: Path) -> None:
        source = ConfigSource.of(path, dump_path=output)
        if source.path is None:
            raise ConfigError("config_file_path is None. Pass the path of the monitor's config.")
        self._path = Path(os.fsdecode(source.path)).absolute()
        self._source = dataclasses.replace(source, path=os.fsencode(self._path), is_monitors=True)
        self._version_seen: object = None

    def connect(self, adapter: FrameworkAdapter) -> tuple[Recorder, dict[str, Any]]:
        """Attach with the file's current contents. Without a daemon, the settings are empty."""
        try:
            recorder, _ = connect(self._source, adapter)
        except ConfigError as error:
            raise ConfigError(str(error).replace("`dump_path`", "MONITOR_OUTPUT_DIR")) from None
        settings = check_settings(recorder)
        try:
            if settings:
                compile_patterns(settings)
                for tag in settings["append_output"]:
                    folders.order_of(tag)
        except ConfigError:
            recorder.close()
            raise
        return recorder, settings

    def has_changed(self) -> bool:
        try:
            status = self._path.stat()
        except OSError:  # An editor may be replacing the file.
            return False
        version = status.st_mtime_ns, status.st_size, status.st_ino
        before, self._version_seen = self._version_seen, version
        return before != version

    def switch_off(self) -> None:
        """Set dynamic_on to false, and keep the rest as the user wrote it."""
        with contextlib.suppress(OSError):
            path = self._path.resolve()
            text, count = _SWITCH.subn(rb"\1false", path.read_bytes())
            if count:
                spare = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
                spare.write_bytes(text)
                shutil.copymode(path, spare)
                spare.replace(path)
