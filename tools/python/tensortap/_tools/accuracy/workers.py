"""Runs replays in other processes, so that a kernel that crashes loses only its own call."""

from __future__ import annotations

import contextlib
import dataclasses
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

from tensortap._errors import UsageError
from tensortap._tools.accuracy.calls import DumpedCall
from tensortap._tools.accuracy.replay import Options

Task = Callable[[Any, Options], Any]


class CrashError(Exception):
    pass


def _serve(pipe: Connection, threads: int | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if threads is not None:
        os.environ.setdefault("OMP_NUM_THREADS", str(threads))
    threading.Thread(target=_follow_parent, daemon=True).start()
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            task, subject, options = pipe.recv()
            try:
                pipe.send(task(subject, options))
            except (UsageError, OSError) as error:
                pipe.send(error)
    os._exit(0)


def _follow_parent() -> None:
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        os._exit(1)


class _Worker:
    def __init__(self, device: int, threads: int | None) -> None:
        self._device, self._threads = device, threads
        self._process: Any = None

    def begin(self, task: Task, subject: object, options: Options) -> Connection:
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs, self._threads))
            self._process.start()
            theirs.close()
        self._pipe.send((task, subject, dataclasses.replace(options, device=self._device)))
        return self._pipe

    def result(self) -> Any:
        """Return the task's result, or a CrashError if the process has died."""
        try:
            result = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            status, self._process = self._process.exitcode, None
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            return CrashError(f"The worker process died: {how}.")
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()


class Workers:
    """Manages the worker processes. Each is started when it first has a task."""

    def __init__(self, count: int, devices: Sequence[int]) -> None:
        threads = None if count == 1 else max(len(os.sched_getaffinity(0)) // count, 1)
        self._workers = [_Worker(devices[at % len(devices)], threads) for at in range(count)]

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def ask(self, task: Task, subject: object, options: Options) -> Any:
        self._workers[0].begin(task, subject, options)
        if isinstance(result := self._workers[0].result(), CrashError):
            raise UsageError(f"The framework can't be started. {result} Try `tensortap doctor`.")
        return result

    def run(
        self, task: Task, calls: Sequence[DumpedCall], options: Callable[[], Options]
    ) -> Iterator[tuple[DumpedCall, Any]]:
        """Yield each call with its result, in the order of `calls`, and show the progress."""
        waiting, idle = list(enumerate(calls))[::-1], self._workers[::-1]
        busy: dict[Any, tuple[_Worker, int]] = {}
        finished: dict[int, Any] = {}
        progress = _Progress(len(calls))
        for place, call in enumerate(calls):
            while place not in finished:
                while waiting and idle:
                    worker, (at, following) = idle.pop(), waiting.pop()
                    busy[worker.begin(task, following, options())] = worker, at
                for pipe in wait(list(busy)):
                    worker, at = busy.pop(pipe)
                    finished[at] = worker.result()
                    idle.append(worker)
            progress.show(place + 1)
            yield call, finished.pop(place)


class _Progress:
    def __init__(self, total: int) -> None:
        self._total = total
        self._is_terminal = sys.stderr.isatty()
        self._began = self._shown = time.monotonic()

    def show(self, done: int) -> None:
        now = time.monotonic()
        if done == 1:  # The first call waited for the framework's import.
            self._began = self._shown = now
        elif done == self._total and self._is_terminal:
            print("\r\x1b[K", end="", file=sys.stderr)
        elif now - self._shown > (0.1 if self._is_terminal else 10):
            self._shown = now
            left = (now - self._began) / (done - 1) * (self._total - done)
            end = "\x1b[K\r" if self._is_terminal else "\n"
            print(f"{done} of {self._total} calls, {left:.0f} s left", end=end, file=sys.stderr)
