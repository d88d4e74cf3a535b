"""Implements the native callbacks that are the same in every framework."""

from __future__ import annotations

import abc
import os
from collections.abc import Sequence
from types import FrameType
from typing import Any

from tensortap._core import frames, values
from tensortap._core.apis import ApiTable
from tensortap._core.device_meter import DeviceMeter, Measurement
from tensortap._core.devices import Devices
from tensortap._core.graph_nodes import nodes_among
from tensortap._core.native_callbacks import Hook, NativeCallbacks


class SharedCallbacks(NativeCallbacks):
    def __init__(self, apis: ApiTable, rules: Sequence[frames.Rule], devices: Devices) -> None:
        self.device_meter = DeviceMeter(devices)
        self._frame_rules = rules
        self.treat_host_as_device = os.environ.get("TENSORTAP_DEVICE_PATH") == "always"
        self.reduce_on_device = self.device_meter.begin
        self.is_jobs_error = devices.is_jobs_error
        self.expand = values.expand
        self.name_call = apis.name_call

    def describe_frame(self, frame: FrameType) -> frames.Frame:
        return frames.describe(frame, self._frame_rules)

    def read_back(self, measurements: Sequence[Measurement]) -> tuple[bytes, ...]:
        return self.device_meter.read_back(measurements)

    def hook_around_backward(self, result: object, mark: int, before: Hook, after: Hook) -> None:
        for node in self.nodes_since(mark, result):
            node.register_prehook(before)
            node.register_hook(after)

    def nodes_since(self, mark: int, result: object) -> list[Any]:
        """Return the autograd nodes behind `result` whose sequence numbers are `mark` or higher."""
        # These are fetched first, since asking a view for its node may create one.
        last_nodes = self._last_nodes_of(result)
        return nodes_among(range(mark, self.next_sequence_number()), last_nodes)

    @abc.abstractmethod
    def _last_nodes_of(self, result: object) -> list[object]:
        """Return the autograd node, or None, of each tensor in a call's result."""
