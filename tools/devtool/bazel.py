"""`tools/dev bazel`: Bazel over the build environment, with nothing of the user's toolchain."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NoReturn, Sequence

from devtool import conda, store
from devtool.checkout import ROOT
from devtool.console import become

_PASSED_THROUGH = ("HOME", "LOGNAME", "NO_COLOR", "TERM", "TMPDIR", "USER")
_IDLE_SECONDS = 600


def run(arguments: Sequence[str]) -> NoReturn:
    prefix = conda.build_environment()
    folder = store.ensure(store.home() / "bazel" / store.key_of(str(ROOT)), _prepare)
    if ROOT not in Path.cwd().parents:
        os.chdir(ROOT)
    # bin/bazel is a script that splits arguments at spaces. Bazel's helper programs find
    # their libraries only if it unpacks itself inside the environment.
    command = [
        str(prefix / "bin/bazel-real"),
        f"--output_user_root={prefix}/share/bazel",
        f"--output_base={folder}/output",
        f"--max_idle_secs={_IDLE_SECONDS}",
        "--nosystem_rc",
        "--nohome_rc",
        f"--bazelrc={folder}/bazelrc",
    ]
    become([*command, *arguments], _variables(prefix))


def _variables(prefix: Path) -> dict[str, str]:
    headers = conda.python_headers(conda.PYTHON_VERSIONS)
    return {
        **{name: os.environ[name] for name in _PASSED_THROUGH if name in os.environ},
        "CC": str(conda.toolchain_program(prefix, "gcc")),
        "CONDA_PREFIX": str(prefix),
        "JAVA_HOME": f"{prefix}/lib/jvm",
        "PATH": f"{prefix}/binutils:{prefix}/bin:/usr/bin:/bin",
        "TENSORTAP_CLANG": conda.clang_command(prefix),
        "TENSORTAP_PYTHON_HEADERS": ":".join(f"{tag}={path}" for tag, path in headers.items()),
    }


def _prepare(folder: Path) -> None:
    store.bind_to_checkout(folder)
    (folder / "bazelrc").write_text(
        f"build --disk_cache={store.home()}/disk-cache\n"
        "build --experimental_disk_cache_gc_max_size=5G\n"
        "build --show_progress_rate_limit=5\n"
    )
