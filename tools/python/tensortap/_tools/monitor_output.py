"""Reads a monitor's alerts and tables."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from tensortap._checks.monitor import folders
from tensortap._errors import UsageError
from tensortap._tools import files, permissions

PathLike = str | os.PathLike[str]
_BACKWARD_SUFFIXES = ("actv_grad", "acc_grad", "pre_grad", "post_grad")
_ORDER_FIELDS = ("step", "micro_step", "vpp_stage", "pp_stage", "call_id")
_LABELS = ("vpp_stage", "name", "step", "micro_step", "shape", "dtype")
_SUFFIXES = {"grad_unreduced": "acc_grad", "grad_reduced": "post_grad"}
_SAME_AS_SUFFIX = "actv actv_grad param_origin param_updated exp_avg exp_avg_sq other adhoc"
KINDS = (*_SUFFIXES, *_SAME_AS_SUFFIX.split())


def alert_files(folder: Path) -> list[Path]:
    """Return each rank's alert file. `folder` is anomaly_detected, or its parent."""
    if (folder / "anomaly_detected").is_dir():
        folder /= "anomaly_detected"
    paths = [rank / "anomaly.json" for rank in files.numbered(folder, "rank").values()]
    if not paths:
        raise UsageError(
            f"{folder} has no rank<R>/anomaly.json. Give a monitor's output folder, and set "
            '"dump": true under "alert" in its config.'
        )
    return paths


def earliest_alerts(paths: list[Path], count: int, steps: Collection[int]) -> dict[str, Any]:
    alerts = [
        (_order(path, alert), key, alert)
        for path in paths
        for key, alert in files.read_object(path).items()
    ]
    alerts.sort(key=lambda entry: entry[0])
    chosen = [(key, alert) for order, key, alert in alerts if not steps or order[0] in steps]
    return dict(chosen[:count])


def _order(path: Path, alert: Any) -> tuple[int, ...]:
    """Return a key that sorts alerts by time. A backward pass runs the pipeline in reverse."""
    given = [alert.get(field) for field in _ORDER_FIELDS] if isinstance(alert, dict) else []
    numbers = [number for number in map(files.whole_number, given) if number is not None]
    if len(numbers) < len(_ORDER_FIELDS):
        raise UsageError(
            f"{path} has an entry that lacks one of {', '.join(_ORDER_FIELDS)}. Use the file as "
            "the monitor wrote it."
        )
    step, micro_step, chunk, stage, call = numbers
    suffix = str(alert.get("tag_name")).rpartition("/")[2]
    if suffix == "actv":
        return step, 0, micro_step, 0, chunk, stage, call
    # An alert without a micro-step comes after all the micro-steps.
    is_late = not re.search(r":\d+/rank\d+/", str(alert.get("tag_name")))
    return step, is_late, micro_step, 1 if suffix in _BACKWARD_SUFFIXES else 2, -chunk, -stage, call


def csv2tensorboard_by_step(
    monitor_path: PathLike,
    time_start: str | None = None,
    time_end: str | None = None,
    process_num: int = 1,
    data_type_list: Collection[str] | None = None,
    output_dirpath: PathLike | None = None,
) -> Path:
    """Convert each rank's latest tables between two time tags, and return the events' folder.

    `data_type_list` names the kinds of table to convert. `process_num` is ignored.
    """
    del process_num
    if unknown := set(data_type_list or ()) - set(KINDS):
        raise UsageError(
            f"{min(unknown)} is not a kind of table. The kinds are {', '.join(KINDS)}."
        )
    runs = folders.newest_by_rank(Path(monitor_path), time_start, time_end)
    if not runs:
        why = (
            " in that span of time"
            if time_start or time_end
            else ". Give the folder that contains those"
        )
        raise UsageError(f"{monitor_path} has no <time>-rank<R>-<id> folder{why}.")
    files.require("tensorboard")
    usual = Path(monitor_path, f"{folders.time_tag()}-csv2tensorboard_by_step")
    output = usual if output_dirpath is None else Path(output_dirpath)
    for rank, run in runs.items():
        for kind in data_type_list or KINDS:
            paths = run.glob(f"{kind}_[0-9]*-*.csv")
            tables = sorted(paths, key=lambda path: (len(path.name), path.name))
            if not tables:
                continue
            folder = output / f"rank{rank}" / kind
            with permissions.narrowed(tables, folder):
                _write_events(tables, rank, kind, permissions.made_folder(folder))
    if not output.exists():
        raise UsageError(
            f"{monitor_path} has no tables of these kinds. The monitor writes tables only with "
            '"format": "csv".'
        )
    return output


def _write_events(tables: list[Path], rank: int, kind: str, folder: Path) -> None:
    writing = files.require("tensorboard.summary.writer.event_file_writer", "tensorboard")
    event_type = files.require("tensorboard.compat.proto.event_pb2", "tensorboard").Event
    writer = writing.EventFileWriter(str(folder))
    for table in tables:
        events: dict[int, Any] = {}
        for step, tag, value in _scalars(table, rank, _SUFFIXES.get(kind, kind)):
            if step not in events:
                events[step] = event_type(step=step, wall_time=time.time())
            events[step].summary.value.add(tag=tag, simple_value=value)
        for event in events.values():
            writer.add_event(event)
    writer.close()


def _scalars(table: Path, rank: int, suffix: str) -> Iterator[tuple[int, str, float]]:
    rows = files.read_table(table)
    try:
        for row in rows:
            micro_step = f":{row['micro_step']}" if "micro_step" in row else ""
            tag = f"{row['vpp_stage']}:{row['name']}{micro_step}/rank{rank}/{suffix}"
            if (step := files.whole_number(row["step"])) is None:
                raise ValueError(f"{row['step']!r} is not a step")
            # An empty cell is skipped. It is not a NaN, which the monitor writes out.
            for op in (op for op in row if op and op not in _LABELS and row[op].strip()):
                yield step, f"{tag}_{op}", float(row[op].replace(",", "."))
    except (KeyError, ValueError) as error:
        raise UsageError(f"{table} is not as the monitor wrote it: {error!r}.") from None
