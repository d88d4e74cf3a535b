"""Reads the flags of the commands that tools/cli/python/python_commands.cc hands to Python."""

from __future__ import annotations

import argparse
import json
import os
import re
import signal
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn

from tensortap._errors import ConfigError, UsageError
from tensortap._tools import files, monitor_output, permissions
from tensortap._tools.grad_compare import SUMMARY, GradComparator

_EXIT_USAGE, _EXIT_INTERRUPTED = 2, 130
_MAX_PROCESSES = 64


def main() -> NoReturn:
    parser, commands = _parsers()
    if sys.argv[1:2] == ["__complete"]:
        name, begun = sys.argv[2:]
        spellings = commands[name]._option_string_actions
        sys.stdout.writelines(f"{flag}\n" for flag in spellings if flag.startswith(begun))
        sys.exit()
    flags, unknown = parser.parse_known_args()
    if unknown:  # With the command's own usage, and not the program's.
        commands.get(sys.argv[1], parser).error(f"unrecognized arguments: {' '.join(unknown)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(flags.run(flags))
    except (UsageError, ConfigError) as error:
        for line in str(error).splitlines():
            print(f"tensortap: {files.printable(line)}", file=sys.stderr)
        sys.exit(_EXIT_USAGE)
    except OSError as error:
        sys.exit(f"tensortap: {error.filename or 'A file'} can't be used: {error.strerror}.")
    except KeyboardInterrupt:
        sys.exit(_EXIT_INTERRUPTED)


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def _between(low: int, high: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not text.strip().isdecimal() or not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"give a whole number from {low} to {high}")
        return int(text)

    return read


def _steps(text: str) -> set[int]:
    if not re.fullmatch(r"[\[\]\d,\s]*", text):
        raise argparse.ArgumentTypeError('give a list of steps, such as "[1,2]"')
    return set(map(int, re.findall(r"\d+", text)))


def _accuracy(name: str) -> Callable[[argparse.Namespace], int]:
    def run(flags: argparse.Namespace) -> int:
        files.require("numpy")
        from tensortap._tools.accuracy import commands

        return int(getattr(commands, name)(flags))

    return run


def _parsers() -> tuple[argparse.ArgumentParser, Mapping[str, argparse.ArgumentParser]]:
    """Return the whole program's, and each command's."""
    parser = argparse.ArgumentParser("tensortap")
    subparsers = parser.add_subparsers(required=True)

    def command(name: str, run: Callable[[argparse.Namespace], int], text: str) -> Any:
        added = subparsers.add_parser(name, description=text)
        added.set_defaults(run=run)
        return added.add_argument

    _define_accuracy(command)
    add = command("grad_compare", _grad_compare, "Compare two runs of the task grad_probe.")
    add("first", type=_path, help="a dump_path")
    add("second", type=_path, help="the other one")
    add(
        "-o",
        "--out_path",
        type=_path,
        default="grad_compare",
        metavar="DIR",
        help="default: %(default)s",
    )

    add = command("alerts", _alerts, "List a monitor's earliest alerts, over all ranks.")
    add(
        "-d",
        "--data_path",
        type=_path,
        default="monitor_output",
        metavar="DIR",
        help="default: %(default)s",
    )
    add("-o", "--out_path", type=_path, metavar="DIR", help="for anomaly_analyse.json; default: -d")
    add(
        "-k", "--topk", type=_between(1, 10**9), default=8, metavar="N", help="how many; default: 8"
    )
    add(
        "-s", "--step", type=_steps, default=(), metavar="LIST", help='only these steps, as "[1,2]"'
    )

    add = command(
        "csv2tensorboard", _to_events, "Turn a monitor's tables into TensorBoard's events."
    )
    add("folder", type=_path, help="the monitor's output folder")
    add("--start", metavar="TIME", help="the earliest run to take, such as Dec03_21-34-40")
    add("--end", metavar="TIME", help="the latest")
    add("--kinds", nargs="+", metavar="KIND", help=f"of {', '.join(monitor_output.KINDS)}")
    add("-o", "--out_path", type=_path, metavar="DIR", help="default: a new one in that folder")
    return parser, subparsers.choices


def _define_accuracy(command: Callable[..., Any]) -> None:
    def replaying(name: str, function: str, text: str) -> Any:
        add = command(name, _accuracy(function), text)
        add(
            "-api_info",
            "--api_info_file",
            dest="api_info",
            type=_path,
            metavar="DUMP",
            required=function != "run_ut",
            help="a dump.json of level L1 or mix, or its folder",
        )
        add("-o", "--out_path", type=_path, default=".", metavar="DIR", help="default: this folder")
        add(
            "-d",
            "--device",
            type=_between(0, 4095),
            nargs="+",
            default=[0],
            metavar="ID",
            help="of the NPU or GPU; default: 0",
        )
        if function != "run_overflow_check":
            add(
                "--recorded",
                action="store_true",
                help="grade the outputs that a tensor dump holds, not this device's",
            )
        if function != "op_script":
            add("-j", "--jit_compile", action="store_true", help="turn the NPU's compiler on")
            add("--strict", action="store_true", help="exit with 1 if a call fails")
        return add

    for name, processes in (("run_ut", 1), ("multi_run_ut", 8)):
        add = replaying(
            name, "run_ut", "Replay a dump's API calls, and grade each against the CPU."
        )
        add(
            "-n",
            "--num_splits",
            type=_between(1, _MAX_PROCESSES),
            default=processes,
            metavar="N",
            help="how many processes; default: %(default)s",
        )
        add("-f", "--filter_api", action="store_true", help="drop calls that differ only in values")
        add("-save_error_data", action="store_true", help="keep the tensors of calls that fail")
        add(
            "-csv_path",
            "--result_csv_path",
            dest="csv_path",
            type=_path,
            metavar="FILE",
            help="go on with this result file",
        )
        add(
            "-config",
            "--config_path",
            dest="config",
            type=_path,
            metavar="FILE",
            help='a config.json with the object "run_ut"',
        )
    replaying("run_overflow_check", "run_overflow_check", "Tell why each call of a dump overflows.")
    add = replaying("op_script", "op_script", "Write a standalone script that reproduces one call.")
    add("-api_name", required=True, metavar="NAME", help="such as Functional.linear.0")

    add = command(
        "api_precision_compare",
        _accuracy("api_precision_compare"),
        "Grade one device's accuracy_checking_details file against another's.",
    )
    add("-npu", "--npu_csv_path", type=_path, required=True, metavar="FILE", help="the tested one")
    add("-gpu", "--gpu_csv_path", type=_path, required=True, metavar="FILE", help="the trusted one")
    add("-o", "--out_path", type=_path, default=".", metavar="DIR", help="default: this folder")
    add("--strict", action="store_true", help="exit with 1 if a call fails")


def _grad_compare(flags: argparse.Namespace) -> int:
    by_rank = GradComparator.compare_distributed(flags.first, flags.second, flags.out_path)
    for rank, table in by_rank.items():
        summary = table.pop(SUMMARY)
        cells = ((share, step, name) for name, row in table.items() for step, share in row.items())
        share, step, name = min(cells, default=(1, 0, ""))
        least = f" The least alike is {name}, with {share:.2%} at step {step}." if share < 1 else ""
        overall = sum(summary.values()) / len(summary)
        print(files.printable(f"Rank {rank}: {overall:.2%} of the signs agree.{least}"))
    print(f"Wrote {flags.out_path}.")
    return 0


def _alerts(flags: argparse.Namespace) -> int:
    sources = monitor_output.alert_files(flags.data_path)
    alerts = monitor_output.earliest_alerts(sources, flags.topk, flags.step)
    for alert in alerts.values():
        print(files.printable(str(alert.get("message"))))
    if len(alerts) == flags.topk:
        print(f"tensortap: These are the first {flags.topk}. -k shows more.", file=sys.stderr)
    path = (flags.out_path or flags.data_path) / "anomaly_analyse.json"
    with permissions.narrowed(sources, path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        permissions.restricted(path).write_text(json.dumps(alerts, indent=1))
    print(f"Wrote {path}." if alerts else "There is no alert.")
    return 0


def _to_events(flags: argparse.Namespace) -> int:
    output = monitor_output.csv2tensorboard_by_step(
        flags.folder, flags.start, flags.end, 1, flags.kinds, flags.out_path
    )
    print(f"Wrote {output}.")
    return 0
