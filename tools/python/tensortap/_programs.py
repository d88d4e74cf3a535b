"""Defines the wheel's console scripts, which replace themselves with the programs in bin/."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def tensortap() -> NoReturn:
    _replace_process_with("tensortap")


def tensortapd() -> NoReturn:
    _replace_process_with("tensortapd")


def _replace_process_with(name: str) -> NoReturn:
    program = str(Path(__file__).with_name("bin") / name)
    # Python ignores these two signals, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        os.execv(program, [program, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"{name}: cannot run {program}: {error.strerror}. Reinstall tensortap with pip.")
