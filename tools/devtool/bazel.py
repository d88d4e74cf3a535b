"""Runs the Bazel of the build environment, with its outputs in the dev home."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import ContextManager, NoReturn, Sequence

from devtool import conda, store
from devtool.checkout import ROOT
from devtool.console import STDERR, DevError, become

_BYTES_PER_JOB = 1_200_000_000  # The largest files take about this much to compile.
_SERVER_BYTES = 1_500_000_000


def become_bazel(arguments: Sequence[str]) -> NoReturn:
    """`tools/dev bazel`, which keeps the caller's folder so that relative labels work."""
    if ROOT not in Path.cwd().parents:
        os.chdir(ROOT)
    become(_command(arguments), _variables())


def run(*arguments: str) -> int:
    """Returns Bazel's exit status. All that it prints goes to stderr."""
    return _run(arguments, STDERR).returncode


def output(*arguments: str) -> str:
    """Returns what a command such as `query` prints, without its progress messages."""
    quiet = ("--ui_event_filters=-info,-debug", "--noshow_progress")
    result = _run([arguments[0], *quiet, *arguments[1:]], subprocess.PIPE)
    if result.returncode:
        raise DevError(f"`bazel {arguments[0]}` failed. Its errors are above.")
    return result.stdout


def build(labels: Sequence[str], *options: str) -> list[Path]:
    """Builds the targets, and returns the files that they make."""
    if run("build", "--show_result=0", *options, *labels):
        raise DevError("the build failed. Its errors are above.")
    names = output("cquery", "--output=files", *options, " + ".join(labels)).splitlines()
    return [execution_root() / name for name in names]


def execution_root() -> Path:
    """The folder that the paths in Bazel's commands and answers start from."""
    return _checkout_folder() / "output/execroot/tensortap"


def exclusive() -> ContextManager[None]:
    """Keeps other calls of tools/dev from replacing outputs that the caller has yet to read."""
    return store.locked(_checkout_folder().with_suffix(".outputs"))


def has_outputs() -> bool:
    return store.is_made(_checkout_folder())


def discard_outputs() -> None:
    """Stops this checkout's server and deletes its outputs. The disk cache stays."""
    run("clean", "--expunge")
    shutil.rmtree(_checkout_folder(), ignore_errors=True)


def job_count() -> int:
    """One job for each core, as far as the memory of the machine or the container allows."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and limit.read_text().strip().isdigit():
        memory = min(memory, int(limit.read_text()))
    return max(1, min(len(os.sched_getaffinity(0)), (memory - _SERVER_BYTES) // _BYTES_PER_JOB))


def _run(arguments: Sequence[str], stdout: int) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        _command(arguments),
        cwd=ROOT,
        env=_variables(),
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        text=True,
        check=False,
    )


def _command(arguments: Sequence[str]) -> list[str]:
    prefix = conda.build_environment()
    folder = store.ensure(_checkout_folder(), store.bind_to_checkout)
    settings = (
        f"build --jobs={job_count()} --disk_cache={store.home()}/disk-cache\n"
        "build --experimental_convenience_symlinks=ignore --show_progress_rate_limit=5\n"
    )
    # Another tools/dev may be reading its settings, so a file is never rewritten.
    rc_file = folder / f"{store.key_of(settings)}.bazelrc"
    if not rc_file.exists():
        rc_file.write_text(settings)
    # bin/bazel is a script that splits arguments at spaces. Bazel's helper programs find
    # their libraries only if it unpacks itself inside the environment.
    return [
        str(prefix / "bin/bazel-real"),
        f"--output_user_root={prefix}/share/bazel",
        f"--output_base={folder}/output",
        "--nosystem_rc",
        "--nohome_rc",
        f"--bazelrc={rc_file}",
        *arguments,
    ]


def _variables() -> dict[str, str]:
    """The installers need the user's mirrors and proxies. The build's actions never see them."""
    return {
        **conda.installer_variables(),
        "JAVA_HOME": f"{conda.build_environment()}/lib/jvm",
        "TENSORTAP_DEV_PYTHON": sys.executable,
    }


def _checkout_folder() -> Path:
    return store.home() / "bazel" / store.key_of(str(ROOT))
