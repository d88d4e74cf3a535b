"""Reads the variables that configure a preloaded process. `tensortap run` sets them."""

from __future__ import annotations

import dataclasses
import enum
import os
from collections.abc import Mapping

from tensortap import _native
from tensortap._core.connection import PROGRAMS, ConfigSource
from tensortap._errors import ConfigError

_LARGEST_STEP = 2**62 - 1
_SWITCH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


class StepAt(enum.Enum):
    AUTO = "auto"
    OPTIMIZER = "optimizer"
    FORWARD = "forward"
    BATCH = "batch"


@dataclasses.dataclass(frozen=True)
class PreloadSettings:
    source: ConfigSource
    model_names: tuple[str, ...]
    step_at: StepAt
    init_step: int
    monitor_path: str | None

    @classmethod
    def of(cls, variables: Mapping[str, str]) -> PreloadSettings:
        """Read the settings, or raise ConfigError before the script has loaded anything."""

        def word(name: str, default: str) -> str:
            return variables.get(name, "").strip().lower() or default

        def refusal(name: str, remedy: str) -> ConfigError:
            return ConfigError(f"{name} is {variables[name]!r}. {remedy}")

        config = variables.get("TENSORTAP_CONFIG", "")
        idle = _SWITCH.get(word("TENSORTAP_IDLE", "0" if config else "1"))
        if idle is None:
            raise refusal("TENSORTAP_IDLE", "Set it to 1 or 0.")
        step_at = word("TENSORTAP_STEP_AT", "auto")
        if step_at not in {each.value for each in StepAt}:
            raise refusal("TENSORTAP_STEP_AT", "Set it to auto, optimizer, forward or batch.")
        init_step = word("TENSORTAP_INIT_STEP", "0")
        if not init_step.isdecimal() or len(init_step) > 100 or int(init_step) > _LARGEST_STEP:
            raise refusal("TENSORTAP_INIT_STEP", "Set it to a step number that is 0 or more.")
        names = (name.strip() for name in variables.get("TENSORTAP_MODEL", "").split(","))
        source = dataclasses.replace(_watched_source(variables) or _source_of(config), idle=idle)
        monitor = variables.get("TENSORTAP_MONITOR")
        monitor = os.path.abspath(os.path.expanduser(monitor)) if monitor else None
        if monitor is not None and not os.path.isfile(monitor):
            raise refusal("TENSORTAP_MONITOR", "Set it to the path of the monitor's config.")
        return cls(source, tuple(filter(None, names)), StepAt(step_at), int(init_step), monitor)


def _watched_source(variables: Mapping[str, str]) -> ConfigSource | None:
    """Return the file of `tensortap run --config`, if it may be edited and this machine has it."""
    path = variables.get("TENSORTAP_CONFIG_FILE", "")
    if not variables.get("TENSORTAP_CONFIG", "").startswith("{") or not os.path.isfile(path):
        return None
    overrides = variables.get("TENSORTAP_CONFIG_OVERRIDES", "{}")
    return ConfigSource(os.fsencode(path), os.fsencode(overrides))


def _source_of(config: str) -> ConfigSource:
    if not config:
        return ConfigSource.of(None)
    if config.lstrip().startswith("{"):
        return ConfigSource(None, os.fsencode(config))
    path = os.path.abspath(os.path.expanduser(config))
    refusal = _native.check_config(os.fsencode(PROGRAMS / "tensortap-link"), os.fsencode(path))
    if refusal is not None:
        raise ConfigError(f"TENSORTAP_CONFIG: {refusal}")
    return ConfigSource.of(path)
