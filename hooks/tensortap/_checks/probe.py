"""Implements the gradient probe, which describes each gradient before the optimizer uses it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tensortap._checks.names import warn_of_unmatched
from tensortap._core.kits import Tensor, TensorKit

if TYPE_CHECKING:
    from tensortap._native import Recorder


class GradientProbe:
    def __init__(self, recorder: Recorder, kit: TensorKit, settings: dict[str, Any]) -> None:
        self._recorder = recorder
        self._kit = kit
        self._level = settings["grad_level"]
        self._bounds = [*map(float, settings["bounds"]), math.inf]
        self._chosen = dict.fromkeys(settings["param_list"])

    def check_names(self, names: list[str]) -> None:
        warn_of_unmatched("param_list", [name for name in self._chosen if name not in names], names)

    def sample(self, gradients: Iterable[tuple[str, Tensor]]) -> None:
        for name, gradient in gradients:
            if name in self._chosen or not self._chosen:
                self._recorder.call_unrecorded(self._send, (name, gradient))

    def _send(self, name: str, gradient: Tensor) -> None:
        kit = self._kit
        with kit.unobserved():
            gradient = kit.local(gradient)
            # The checksum covers float32 bytes, and a bound may lie between two half-precision
            # values.
            if self._level == "L0":
                gradient = kit.cast(gradient, "float32")
            wide = kit.widened(gradient)
            row: dict[str, object] = {"name": name, "gradient": gradient}
            if self._level != "L0":
                row["signs"] = self._recorder.describe(wide > 0)
            if self._level == "L2":
                row |= {"at_most": [wide <= bound for bound in self._bounds], "zeros": wide == 0}
            self._recorder.send_check_row(row)
