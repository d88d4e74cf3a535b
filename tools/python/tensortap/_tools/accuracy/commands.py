"""Implements run_ut and the related commands. Each returns its exit status."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import subprocess
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tensortap._checks.names import nearest_names
from tensortap._core.connection import PROGRAMS
from tensortap._errors import UsageError, warn
from tensortap._tools import dumps, files, permissions
from tensortap._tools.accuracy import calls, online, overflow, replay, standards
from tensortap._tools.accuracy.calls import DumpedCall
from tensortap._tools.accuracy.grading import Status
from tensortap._tools.accuracy.replay import Options, Verdict
from tensortap._tools.accuracy.tables import Tables, Tally, unused_time
from tensortap._tools.accuracy.workers import CrashError, Workers

_MAX_SCRIPTS = 20
_NO_CONFIG = {"white_list": [], "black_list": [], "error_data_path": "", "is_online": False}


def run_ut(flags: Namespace) -> int:
    settings = _read_config(flags.config) if flags.config else _NO_CONFIG
    if flags.api_info is None and not settings["is_online"]:
        raise UsageError("Give -api_info DUMP.json, or a -config in which is_online is true.")
    with contextlib.closing(Workers(flags.num_splits, flags.device)) as workers:
        run = _Run(flags, settings, workers)
        if settings["is_online"]:
            with contextlib.ExitStack() as umasks:
                tallies = run.check_job(umasks)
        else:
            folder = flags.csv_path.parent if flags.csv_path else flags.out_path
            with _as_private_as(flags.api_info, folder):
                tallies = run.check_dump()
    return int(flags.strict and any(tally.counts[Status.ERROR] for tally in tallies))


class _Run:
    def __init__(self, flags: Namespace, settings: dict[str, Any], workers: Workers) -> None:
        self._flags, self._settings, self._workers = flags, settings, workers
        self._options = Options(compiles=flags.jit_compile)
        self._has_checked_lists = False

    def check_dump(self) -> list[Tally]:
        flags = self._flags
        found = _calls_of(flags.api_info)
        framework = found[0].framework
        chosen = self._select(found)
        if not chosen:
            raise UsageError(
                "white_list and black_list leave none of the dump's calls to check. Change them "
                "in the config."
            )
        if flags.csv_path:
            tables = Tables.resumed(flags.csv_path, framework)
            if foreign := tables.done - {call.name for call in found}:
                raise UsageError(
                    f"{flags.csv_path} has {min(foreign)}, which this dump lacks. Give the dump "
                    "that the interrupted run used, or leave out -csv_path."
                )
        else:
            tables = Tables.new(_made(flags.out_path), unused_time(flags.out_path), framework)
        try:
            self._check(
                [call for call in chosen if call.name not in tables.done], tables, flags.recorded
            )
        except KeyboardInterrupt:
            warn(
                "the check was interrupted. To resume it, run this again with -csv_path "
                f"{tables.result}"
            )
            raise
        self._conclude(tables)
        if tables.tally.counts.keys() == {Status.SKIP}:
            ((reason, _),) = tables.tally.reasons_for_skips.most_common(1)
            raise UsageError(f"No call could be checked. The most common reason is: {reason}")
        return [tables.tally]

    def check_job(self, umasks: contextlib.ExitStack) -> list[Tally]:
        """Check a running job. Each rank's results are graded, and so are this device's."""
        folder = _made(self._flags.out_path)
        stamp = unused_time(folder)
        by_rank: dict[int, tuple[Tables, Tables]] = {}
        settings = self._settings
        with online.receiving(settings, folder) as spool, contextlib.suppress(KeyboardInterrupt):
            steps = online.finished_steps(
                spool, set(settings["rank_list"]), not settings["nfs_path"]
            )
            for step, rank, dump in steps:
                found = [c._replace(name=f"{c.name}@step{step}") for c in calls.read_calls(dump)]
                if not found:
                    continue
                if rank not in by_rank:
                    umasks.enter_context(_as_private_as(dump, folder))
                    places = folder, _made(folder / f"checker{stamp}")
                    job, own = (
                        Tables.new(p, f"{stamp}_rank{rank}", found[0].framework) for p in places
                    )
                    by_rank[rank] = job, own
                job, own = by_rank[rank]
                chosen = self._select(found)
                self._check(chosen, job, grades_recorded=True)
                if found[0].framework == "pytorch":
                    self._check([call._replace(backward=None) for call in chosen], own, False)
                failed = job.tally.counts[Status.ERROR]
                print(f"Checked step {step} of rank {rank}; {failed} failed so far.", flush=True)
        for rank, (job, own) in sorted(by_rank.items()):
            print(f"Rank {rank}, against the CPU:")
            self._conclude(job)
            if own.tally.counts.keys() - {Status.SKIP}:
                print(f"Rank {rank}, against this device:")
                standards.compare(job.details, own.details, folder, job.stamp)
        return [job.tally for job, _ in by_rank.values()]

    def _select(self, found: list[DumpedCall]) -> list[DumpedCall]:
        white, black = self._settings["white_list"], self._settings["black_list"]
        if not self._has_checked_lists:
            self._has_checked_lists = True
            device, known = self._workers.ask(
                replay.list_operators, found[0].framework, self._options
            )
            known |= {call.bare_name for call in found}
            for name in (name for name in (*white, *black) if name not in known):
                nearest = nearest_names(name.rpartition(".")[2], sorted(known))
                raise UsageError(
                    f'"{name}" in the config is not a known API. Write names without a prefix, '
                    f'such as "linear". The nearest are: {nearest}.'
                )
            if device == "cpu" and not (self._flags.recorded or self._settings["is_online"]):
                warn("there is no NPU or GPU here, so the CPU's own kernels are tested.")
        kept = (
            c for c in found if (c.bare_name in white or not white) and c.bare_name not in black
        )
        return list(calls.without_repeats(kept) if self._flags.filter_api else kept)

    def _check(self, chosen: Sequence[DumpedCall], tables: Tables, grades_recorded: bool) -> None:
        options = dataclasses.replace(
            self._options, grades_recorded=grades_recorded, umask=permissions.current_umask()
        )
        if self._flags.save_error_data:
            root = Path(self._settings["error_data_path"] or tables.result.parent)
            options = dataclasses.replace(options, error_data=root / f"ut_error_data{tables.stamp}")
        with_scripts = dataclasses.replace(options, scripts=_scripts_of(tables))

        def current() -> Options:
            failures = tables.tally.counts[Status.ERROR] + tables.tally.counts[Status.WARNING]
            return with_scripts if failures < _MAX_SCRIPTS else options

        for call, result in self._workers.run(replay.check, chosen, current):
            has_crashed = isinstance(result, CrashError)
            tables.add(
                Verdict(call.name, Status.ERROR, message=str(result)) if has_crashed else result
            )

    def _conclude(self, tables: Tables) -> None:
        tables.tally.show()
        print(f"Wrote {tables.result} and {tables.details.name}.")
        if _scripts_of(tables).exists():
            print(f"Scripts that reproduce the first failures are in {_scripts_of(tables)}.")


def api_precision_compare(flags: Namespace) -> int:
    stamp = unused_time(_made(flags.out_path))
    with permissions.narrowed([flags.npu_csv_path, flags.gpu_csv_path], flags.out_path):
        tally = standards.compare(flags.npu_csv_path, flags.gpu_csv_path, flags.out_path, stamp)
    return int(flags.strict and tally.counts[Status.ERROR] > 0)


def run_overflow_check(flags: Namespace) -> int:
    found, rows = _calls_of(flags.api_info), []
    options = Options(compiles=flags.jit_compile)
    with contextlib.closing(Workers(1, flags.device)) as workers:
        for call, result in workers.run(overflow.check, found, lambda: options):
            cause, sentence = ("SKIP", str(result)) if isinstance(result, CrashError) else result
            rows.append((call.name, cause, sentence))
    path = _made(flags.out_path) / f"overflow_check_result_{unused_time(flags.out_path)}.csv"
    with _as_private_as(flags.api_info, flags.out_path):
        files.write_table(path, [("API Name", "Cause", "Message"), *rows])
    overflowing = [row for row in rows if row[1] not in ("none", "SKIP")]
    for name, _, sentence in overflowing[:_MAX_SCRIPTS]:
        print(files.printable(f"{name}: {sentence}"))
    alone = sum(cause == overflow.DEVICE_ALONE for _, cause, _ in rows)
    print(f"{len(overflowing)} of {len(rows)} calls overflow, {alone} on the device alone.")
    print(f"Wrote {path}.")
    return int(flags.strict and alone > 0)


def op_script(flags: Namespace) -> int:
    found = {call.name: call for call in _calls_of(flags.api_info)}
    name = flags.api_name.removesuffix(".forward").removesuffix(".backward")
    if name not in found:
        raise UsageError(
            f"The dump has no {name}. The nearest are: {nearest_names(name, [*found])}."
        )
    with _as_private_as(flags.api_info, flags.out_path):
        umask = permissions.current_umask()
    options = Options(
        grades_recorded=flags.recorded,
        scripts=flags.out_path,
        always_writes_script=True,
        umask=umask,
    )
    with contextlib.closing(Workers(1, flags.device)) as workers:
        verdict = workers.ask(replay.check, found[name], options)
    if not verdict.details:
        raise UsageError(f"{name} can't be replayed. {verdict.message}")
    print(
        f"Wrote {flags.out_path / files.file_name(name)}.py, and its tensors in an .npz file "
        "beside it."
    )
    return 0


def _calls_of(path: Path) -> list[DumpedCall]:
    found = calls.read_calls(dumps.find(path))
    if not found:
        raise UsageError(f"{path} has no API call. Dump at the level L1 or mix.")
    return found


def _as_private_as(dump: Path, folder: Path) -> contextlib.AbstractContextManager[None]:
    return permissions.narrowed(dumps.files_of(dumps.find(dump)), folder)


def _read_config(path: Path) -> dict[str, Any]:
    command = [str(PROGRAMS / "tensortap"), "config", "check", "--run-ut", str(path.absolute())]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise UsageError(result.stderr.strip())
    sys.stderr.write(result.stderr)
    return dict(json.loads(result.stdout))


def _scripts_of(tables: Tables) -> Path:
    return tables.result.parent / f"reproduce{tables.stamp}"


def _made(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder
