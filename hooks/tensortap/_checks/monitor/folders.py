"""Names the monitor's output folders, as <MonDD_HH-MM-SS>-rank<R>-<8 hex digits>."""

from __future__ import annotations

import datetime
import os
import re
from pathlib import Path

from tensortap._errors import ConfigError

# The months are spelt out here, because strftime follows the locale.
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_TIME = rf"({'|'.join(_MONTHS)})(\d\d_\d\d-\d\d-\d\d)"
_ZONE = datetime.timezone(datetime.timedelta(hours=8))  # msprobe uses UTC+8 wherever it runs.


def time_tag() -> str:
    now = datetime.datetime.now(_ZONE)
    return f"{_MONTHS[now.month - 1]}{now:%d_%H-%M-%S}"


def new_name(rank: int) -> str:
    return f"{time_tag()}-rank{rank}-{os.urandom(4).hex()}"


def newest_by_rank(root: Path, first: str | None, last: str | None) -> dict[int, Path]:
    """Return each rank's latest folder whose time tag lies between `first` and `last`."""
    low, high = order_of(first or "Jan00_00-00-00"), order_of(last or "Dec99_00-00-00")
    matches = (re.fullmatch(rf"({_TIME})-rank(\d+)-\w+", path.name) for path in root.glob("*"))
    found = sorted((order_of(m[1]), int(m[4]), m[0]) for m in matches if m)
    return {rank: root / name for time, rank, name in found if low <= time <= high}


def order_of(tag: str) -> tuple[int, str]:
    if not (match := re.fullmatch(_TIME, tag.strip().capitalize())):
        raise ConfigError(
            f'"{tag}" is not a time tag. Copy one from the name of a monitor\'s folder, such as '
            "Dec03_21-34-40."
        )
    return _MONTHS.index(match[1]), match[2]
