"""Reads the settings of a config that the trainer applies by itself."""

from __future__ import annotations

import dataclasses
import json
from typing import NamedTuple

from tensortap._native import Recorder, TextSetting


class Slice(NamedTuple):
    """Keeps a part of one axis. With a `size`, it applies only to an axis of that length."""

    dim: int
    begin: int
    end: int | None = None
    size: int | None = None


@dataclasses.dataclass(frozen=True)
class HostSettings:
    """Mirrors the message of the same name in proto/config.proto."""

    watches_file: bool
    slices: tuple[Slice, ...]
    request_id: str
    custom_op_namespaces: tuple[str, ...]
    custom_api: tuple[str, ...]
    tokens: bool
    token_axis: int | None

    @classmethod
    def of(cls, recorder: Recorder) -> HostSettings:
        """Read the current step's settings. Without a daemon, all have their defaults."""
        texts = recorder.text_setting(TextSetting.HOST_SETTINGS)
        given = json.loads(texts[0]) if texts else {}
        return cls(
            watches_file=given.get("watches_file", False),
            slices=tuple(
                Slice(**{key: int(number) for key, number in each.items()})
                for each in given.get("slice", ())
            ),
            request_id=given.get("request_id", ""),
            # vllm-ascend registers its kernels in the default namespace.
            custom_op_namespaces=tuple(given.get("custom_op_namespaces") or ["_C_ascend"]),
            custom_api=tuple(given.get("custom_api", ())),
            tokens=given.get("tokens", False),
            token_axis=given.get("token_axis"),
        )
