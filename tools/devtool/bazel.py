"""Runs Bazel over the build environment, with nothing of the user's own toolchain in sight."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path
from typing import ContextManager, Sequence

from devtool import conda, store
from devtool.checkout import ROOT
from devtool.console import STDERR, DevError, say

_PASSED_THROUGH = ("HOME", "LOGNAME", "NO_COLOR", "TERM", "TMPDIR", "USER")
_IDLE_SECONDS = 600
_QUIET = ("--ui_event_filters=-info", "--noshow_progress")


def python_tag(version: str) -> str:
    return "cp" + version.replace(".", "")


def has_outputs() -> bool:
    """Whether Bazel has been used in this checkout."""
    return store.is_made(_checkout_folder())


class Bazel:
    """This checkout's Bazel server, able to build the extension for `python_versions`."""

    def __init__(self, python_versions: Sequence[str] = ()) -> None:
        self.prefix = conda.build_environment()
        self._folder = store.ensure(_checkout_folder(), _prepare)
        self.variables = self._variables(sorted({conda.DEFAULT_PYTHON, *python_versions}))

    def command(self, *arguments: str) -> list[str]:
        # bin/bazel is a script that splits arguments at spaces. Bazel's helper programs find
        # their libraries only if it unpacks itself inside the environment.
        return [
            str(self.prefix / "bin/bazel-real"),
            f"--output_user_root={self.prefix}/share/bazel",
            f"--output_base={self._folder}/output",
            f"--max_idle_secs={_IDLE_SECONDS}",
            "--nosystem_rc",
            "--nohome_rc",
            f"--bazelrc={self._folder}/bazelrc",
            *arguments,
        ]

    def run(self, *arguments: str) -> int:
        return self._run(arguments, STDERR).returncode

    def build(self, targets: Sequence[str]) -> None:
        if self.run("build", "--show_result=0", *targets):
            raise DevError("the build failed; Bazel's errors are above.")

    def output_of(self, *arguments: str) -> str:
        """With --keep_going among the arguments, a partial answer will do."""
        result = self._run([*arguments, *_QUIET], subprocess.PIPE)
        if result.returncode and not ("--keep_going" in arguments and result.stdout):
            raise DevError(f"`bazel {arguments[0]}` failed; its errors are above.")
        return result.stdout

    def path(self, name: str) -> Path:
        """A folder that `bazel info` knows, such as bazel-bin."""
        return Path(self.output_of("info", name).strip())

    def exclusive(self) -> ContextManager[None]:
        """Keeps other calls of tools/dev from replacing outputs that are yet to be read."""
        return store.locked(self._folder)

    def discard(self) -> None:
        """Stops the server and frees its outputs. The disk cache stays."""
        self.run("shutdown")
        shutil.rmtree(self._folder, ignore_errors=True)

    def _run(self, arguments: Sequence[str], stdout: int) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            self.command(*arguments),
            cwd=ROOT,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            text=True,
            check=False,
        )

    def _variables(self, python_versions: Sequence[str]) -> dict[str, str]:
        headers = (
            f"{python_tag(version)}={conda.interpreter(version)}/include/python{version}"
            for version in python_versions
        )
        clang = [str(conda.environment("clang") / "bin/clang-22"), *conda.clang_flags(self.prefix)]
        return {
            **{name: os.environ[name] for name in _PASSED_THROUGH if name in os.environ},
            "CC": str(conda.toolchain_program(self.prefix, "gcc")),
            "CONDA_PREFIX": str(self.prefix),
            "JAVA_HOME": f"{self.prefix}/lib/jvm",
            "PATH": f"{self.prefix}/binutils:{self.prefix}/bin:/usr/bin:/bin",
            "TENSORTAP_CLANG": " ".join(clang),
            "TENSORTAP_PYTHON_HEADERS": ":".join(headers),
        }


def _checkout_folder() -> Path:
    return store.home() / "bazel" / store.key_of(str(ROOT))


def _prepare(folder: Path) -> None:
    _forget_deleted_checkouts(folder.parent)
    folder.mkdir()
    (folder / "checkout").symlink_to(ROOT)
    (folder / "bazelrc").write_text(
        f"build --disk_cache={store.home()}/disk-cache\n"
        "build --experimental_disk_cache_gc_max_size=5G\n"
        "build --show_progress_rate_limit=5\n"
    )


def _forget_deleted_checkouts(parent: Path) -> None:
    for folder in parent.iterdir():
        if store.is_made(folder) and not (folder / "checkout").exists():
            say(f"removing the outputs of {os.readlink(folder / 'checkout')}, which is gone")
            shutil.rmtree(folder, ignore_errors=True)
