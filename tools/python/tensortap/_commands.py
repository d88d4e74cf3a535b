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
_STRICT_HELP = "exit with status 1 if any call fails the check"


def main() -> NoReturn:
    parser, commands = _parsers()
    if sys.argv[1:2] == ["__complete"]:
        name, begun = sys.argv[2:]
        spellings = commands[name]._option_string_actions
        sys.stdout.writelines(f"{flag}\n" for flag in spellings if flag.startswith(begun))
        sys.exit()
    flags, unknown = parser.parse_known_args()
    if unknown:  # The error shows the command's own usage, and not the program's.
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
    """Return the parser of the whole program, and the parser of each command by name."""
    parser = argparse.ArgumentParser("tensortap")
    subparsers = parser.add_subparsers(required=True)

    def command(name: str, run: Callable[[argparse.Namespace], int], text: str) -> Any:
        added = subparsers.add_parser(name, description=text)
        added.set_defaults(run=run)
        return added.add_argument

    _define_accuracy(command)

    add = command(
        "grad_compare",
        _grad_compare,
        "Compare two runs of the task grad_probe. For each parameter and step, report the share "
        "of the gradient's elements that have the same sign in both runs.",
    )
    add("first", type=_path, help="the dump_path of one run")
    add("second", type=_path, help="the dump_path of the other run")
    _add_output(add, "grad_compare", "./grad_compare")

    add = command(
        "alerts",
        _alerts,
        "List the earliest alerts that the training monitor raised on any rank, and save them in "
        "anomaly_analyse.json.",
    )
    add(
        "-d",
        "--data_path",
        type=_path,
        default="monitor_output",
        metavar="DIR",
        help="the monitor's output folder (default: %(default)s)",
    )
    _add_output(add, None, "the folder given with -d")
    add(
        "-k",
        "--topk",
        type=_between(1, 10**9),
        default=8,
        metavar="N",
        help="list at most N alerts (default: %(default)s)",
    )
    add(
        "-s",
        "--step",
        type=_steps,
        default=(),
        metavar="LIST",
        help='list only the alerts of these steps, such as "[1,2]"',
    )

    add = command(
        "csv2tensorboard",
        _to_events,
        "Convert the training monitor's CSV tables into event files that TensorBoard can show.",
    )
    add("folder", type=_path, help="the monitor's output folder")
    add(
        "--start",
        metavar="TIME",
        help="skip the runs that began before this time, written as in their folders' names, such "
        "as Dec03_21-34-40",
    )
    add("--end", metavar="TIME", help="skip the runs that began after this time")
    add(
        "--kinds",
        nargs="+",
        metavar="KIND",
        help=f"convert only these kinds of table: {', '.join(monitor_output.KINDS)}",
    )
    _add_output(add, None, "a new folder inside the monitor's")
    return parser, subparsers.choices


def _add_output(
    add: Callable[..., object], default: str | None = ".", shown: str = "the current folder"
) -> None:
    text = f"write the results in this folder (default: {shown})"
    add("-o", "--out_path", type=_path, default=default, metavar="DIR", help=text)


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
            help="a dump.json that was recorded at level L1 or mix, or a folder that holds one",
        )
        _add_output(add)
        add(
            "-d",
            "--device",
            type=_between(0, 4095),
            nargs="+",
            default=[0],
            metavar="ID",
            help="replay on the NPUs or GPUs with these numbers (default: 0)",
        )
        if function != "run_overflow_check":
            add(
                "--recorded",
                action="store_true",
                help="grade the outputs that the task tensor saved in the dump, instead of "
                "computing them again on this device",
            )
        if function != "op_script":
            add("-j", "--jit_compile", action="store_true", help="turn on the NPU's JIT compiler")
            add("--strict", action="store_true", help=_STRICT_HELP)
        return add

    for name, processes in (
        ("run_ut", 1),
        ("multi_run_ut", 8),
        ("acc_check", 1),
        ("multi_acc_check", 8),
    ):
        add = replaying(
            name,
            "run_ut",
            "Find inaccurate operators. Each API call of a dump is run again on this machine's "
            "device, and its results are compared with the CPU's in higher precision.",
        )
        add(
            "-n",
            "--num_splits",
            type=_between(1, _MAX_PROCESSES),
            default=processes,
            metavar="N",
            help="replay in N processes (default: %(default)s)",
        )
        add(
            "-f",
            "--filter_api",
            action="store_true",
            help="skip each call that differs from an earlier one only in its tensors' values",
        )
        add("-save_error_data", action="store_true", help="save the tensors of the calls that fail")
        add(
            "-csv_path",
            "--result_csv_path",
            dest="csv_path",
            type=_path,
            metavar="FILE",
            help="resume an interrupted run from its accuracy_checking_result file",
        )
        add(
            "-config",
            "--config_path",
            dest="config",
            type=_path,
            metavar="FILE",
            help='read settings from the "acc_check" or "run_ut" object of this config.json',
        )
    replaying(
        "run_overflow_check",
        "run_overflow_check",
        "Run each API call of a dump again, and report whether a NaN or Inf in its results comes "
        "from the device, the dtype, the inputs or the arithmetic itself.",
    )
    add = replaying(
        "op_script",
        "op_script",
        "Write a standalone script that reproduces one API call of a dump.",
    )
    add(
        "-api_name",
        required=True,
        metavar="NAME",
        help="the call's name in the dump, such as Functional.linear.0",
    )
    add = command(
        "api_precision_compare",
        _accuracy("api_precision_compare"),
        "Compare the accuracy of two devices. Run run_ut on the same dump on each, and give this "
        "command the two accuracy_checking_details files.",
    )
    add(
        "-npu",
        "--npu_csv_path",
        type=_path,
        required=True,
        metavar="FILE",
        help="the details file of the device under test",
    )
    add(
        "-gpu",
        "--gpu_csv_path",
        type=_path,
        required=True,
        metavar="FILE",
        help="the details file of the device that you trust",
    )
    _add_output(add)
    add("--strict", action="store_true", help=_STRICT_HELP)


def _grad_compare(flags: argparse.Namespace) -> int:
    by_rank = GradComparator.compare_distributed(flags.first, flags.second, flags.out_path)
    for rank, table in by_rank.items():
        summary = table.pop(SUMMARY)
        cells = ((share, step, name) for name, row in table.items() for step, share in row.items())
        share, step, name = min(cells, default=(1, 0, ""))
        least = (
            f" The lowest agreement is in {name}, with {share:.2%} at step {step}."
            if share < 1
            else ""
        )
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
        print(
            f"tensortap: These are the first {flags.topk} alerts. Give a larger -k to see more.",
            file=sys.stderr,
        )
    path = (flags.out_path or flags.data_path) / "anomaly_analyse.json"
    with permissions.narrowed(sources, path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        permissions.restricted(path).write_text(json.dumps(alerts, indent=1))
    print(f"Wrote {path}." if alerts else "Found no alerts.")
    return 0


def _to_events(flags: argparse.Namespace) -> int:
    output = monitor_output.csv2tensorboard_by_step(
        flags.folder, flags.start, flags.end, 1, flags.kinds, flags.out_path
    )
    print(f"Wrote {output}.")
    return 0
