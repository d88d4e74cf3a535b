"""Attaches a recorder to the daemon, with a config that the link process reads."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import operator
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensortap import _native
from tensortap._core.adapter import FrameworkAdapter
from tensortap._errors import ConfigError, warn

PROGRAMS = Path(__file__).parent.parent / "bin"
# This is Linux's limit on one argument of a command, less a margin.
_MAX_OVERRIDES_BYTES = 120_000
_OPEN_IDLE, _OPEN_MONITOR = 1, 2
_RAY_JOB, _NO_RAY_JOB = "RAY_JOB_ID", "ffffffff"


@dataclasses.dataclass(frozen=True)
class ConfigSource:
    path: bytes | None
    overrides: bytes
    idle: bool = False
    is_monitors: bool = False

    @classmethod
    def of(cls, config_path: Any, **overrides: object) -> ConfigSource:
        """Build a source from the constructor's arguments.

        None keeps the file's value for a key.
        """
        if config_path is not None and not isinstance(config_path, (str, bytes, os.PathLike)):
            raise ConfigError(f"config_path is {config_path!r}. Pass the path of a config.json.")
        path = None if config_path is None else os.path.expanduser(os.fsencode(config_path))
        if path is not None and b"\0" in path:
            raise ConfigError(
                f"config_path is {config_path!r}. Remove the NUL character from the path."
            )
        members = [
            f'"{key}":{_to_json(key, value)}'
            for key, value in overrides.items()
            if value is not None
        ]
        text = os.fsencode("{" + ",".join(members) + "}")
        if len(text) > _MAX_OVERRIDES_BYTES:
            raise ConfigError(
                f"The arguments take {len(text)} bytes as JSON, and the limit is "
                f"{_MAX_OVERRIDES_BYTES}. "
                'Write steps as ranges, such as "0-99", or use a config file.'
            )
        return cls(path, text)


def connect(source: ConfigSource, adapter: FrameworkAdapter) -> tuple[_native.Recorder, bool]:
    """Return a recorder, and whether a daemon was reached.

    Without a daemon, the recorder selects no step.
    """
    with _rays_job_named():
        recorder, attached, message = _native.open_recorder(
            os.fsencode(PROGRAMS / "tensortap-link"),
            adapter.framework,
            source.path,
            source.overrides,
            source.idle * _OPEN_IDLE | source.is_monitors * _OPEN_MONITOR,
            adapter.callbacks,
        )
    if recorder is None:
        raise ConfigError(message)
    if attached:
        for line in message.splitlines():
            warn(line)
    else:
        warn(f"nothing will be recorded: {message}")
    return recorder, attached


@contextlib.contextmanager
def _rays_job_named() -> Iterator[None]:
    """Show the link process its Ray job. A worker that Ray started ahead of the job lacks it."""
    if os.environ.get(_RAY_JOB) != _NO_RAY_JOB:
        yield
        return
    with contextlib.suppress(Exception):
        # Asking a Ray that isn't running would start one.
        if (ray := sys.modules["ray"]).is_initialized():
            os.environ[_RAY_JOB] = ray.get_runtime_context().get_job_id()
    try:
        yield
    finally:
        os.environ[_RAY_JOB] = _NO_RAY_JOB


def check_settings(recorder: _native.Recorder) -> dict[str, Any]:
    """Return all settings of the task's training check, or an empty dict if it has no check."""
    texts = recorder.text_setting(_native.TextSetting.CHECK_SETTINGS)
    return json.loads(texts[0]) if texts else {}


def _to_json(key: str, value: object) -> str:
    def plain(item: Any) -> object:
        if isinstance(item, (bytes, os.PathLike)):
            return os.fsdecode(item)
        if isinstance(item, range) and item.step == 1 and item:
            return f"{item.start}-{item.stop - 1}"
        if isinstance(item, (range, set, frozenset)) and item:
            return list(item)
        return item.tolist() if hasattr(item, "tolist") else operator.index(item)

    try:
        return json.dumps(value, default=plain, ensure_ascii=False, separators=(",", ":"))
    except (TypeError, ValueError):
        raise ConfigError(
            f"The argument {key} is {value!r}. Pass what config.json would hold for that key."
        ) from None
