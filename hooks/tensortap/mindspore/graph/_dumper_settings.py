"""Builds the settings of MindSpore's own dumper, which reads them only once in a process."""

from __future__ import annotations

import dataclasses
import re
from typing import TYPE_CHECKING

from tensortap._native import Setting, TextSetting

if TYPE_CHECKING:
    from tensortap._native import Recorder

# The CPU's dumper ignores the start and stop calls, but obeys the iteration number, which we can
# set. No run reaches this iteration by counting.
ITERATION_WHILE_ON = 2_000_000_000

_MAX_DEVICES = 64
# These bits, and the order of _DEVICE_STATISTICS, follow client/tensortap.h.
_MODE_INPUT, _MODE_OUTPUT = 4, 8
_DEVICE_STATISTICS = ("max", "min", "avg", "l2norm")
# These entries select the same kernels in MindSpore as in the daemon: part of a type, a full name,
# or a regular expression that both dialects read alike.
_SHARED_ENTRY = re.compile(
    r"[A-Za-z0-9]+|[\w.-]+(/[\w.-]+)+|name-regex\((?:[\w/.|-]|(?<=[\w/.-])[*+?])*\)", re.ASCII
)


@dataclasses.dataclass(frozen=True)
class DumperSettings:
    # If this is empty, all kernels are dumped, and the daemon drops the unwanted ones.
    kernels: tuple[str, ...]
    input_output: int
    device_statistics: tuple[str, ...]  # If this is empty, the dumper writes whole tensors.
    precision: str
    is_synchronous: bool

    @classmethod
    def of(cls, recorder: Recorder, device: str) -> DumperSettings:
        entries = tuple(recorder.text_setting(TextSetting.KERNEL_PATTERN))
        sides = recorder.setting(Setting.DATA_MODE) & (_MODE_INPUT | _MODE_OUTPUT)
        # MindSpore computes statistics on the device only on Ascend.
        bits = recorder.setting(Setting.KERNEL_STATISTICS) if device == "Ascend" else 0
        return cls(
            kernels=entries if all(map(_SHARED_ENTRY.fullmatch, entries)) else (),
            input_output={_MODE_INPUT: 1, _MODE_OUTPUT: 2}.get(sides, 0),
            device_statistics=tuple(
                name for bit, name in enumerate(_DEVICE_STATISTICS) if bits >> bit & 1
            ),
            precision="".join(recorder.text_setting(TextSetting.KERNEL_PRECISION)) or "high",
            is_synchronous=not recorder.setting(Setting.ASYNC_DUMP),
        )

    def covers(self, other: DumperSettings) -> bool:
        """Return whether a dumper with these settings writes everything that `other` asks for."""

        def includes(mine: tuple[str, ...], theirs: tuple[str, ...]) -> bool:
            return not mine or (bool(theirs) and set(theirs) <= set(mine))

        return (
            includes(self.kernels, other.kernels)
            and includes(self.device_statistics, other.device_statistics)
            and self.input_output in {0, other.input_output}
        )

    def to_json(self, path: str) -> dict[str, dict[str, object]]:
        common: dict[str, object] = {
            "dump_mode": 1 if self.kernels else 0,
            "path": path,
            "net_name": "Net",
            "iteration": str(ITERATION_WHILE_ON),
            "saved_data": "statistic" if self.device_statistics else "tensor",
            "input_output": self.input_output,
            "kernels": list(self.kernels),
            "support_device": list(range(_MAX_DEVICES)),
        }
        end_to_end: dict[str, object] = {"enable": self.is_synchronous, "trans_flag": True}
        if self.device_statistics:
            common["statistic_category"] = list(self.device_statistics)
            end_to_end.update(stat_calc_mode="device", device_stat_precision_mode=self.precision)
        return {"common_dump_settings": common, "e2e_dump_settings": end_to_end}
