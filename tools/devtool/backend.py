"""The PEP 517 hooks behind `pip install` from source.

They build for the calling interpreter alone; `tools/dev wheel` builds for every supported one.
"""

from __future__ import annotations

import io
import shutil
import sys
import tarfile
from pathlib import Path

from devtool import bazel, checkout, conda, wheel
from devtool.console import DevError

_PYTHON_VERSION = f"{sys.version_info[0]}.{sys.version_info[1]}"


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: object = None
) -> str:
    return wheel.write_dist_info(Path(metadata_directory), [_PYTHON_VERSION]).name


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    if _PYTHON_VERSION not in conda.PYTHON_VERSIONS:
        supported = ", ".join(conda.PYTHON_VERSIONS)
        sys.exit(f"tensortap supports Python {supported}, and this is {_PYTHON_VERSION}.")
    if "t" in sys.abiflags:
        sys.exit("tensortap does not support free-threaded Python. Use an ordinary build.")
    # pip deletes its clone afterwards, so outputs made for that would be litter.
    was_built_before = bazel.has_outputs()
    try:
        file = wheel.cached([_PYTHON_VERSION])
    except DevError as error:
        sys.exit(f"tensortap: {error}")
    finally:
        if bazel.has_outputs() and not was_built_before:
            bazel.discard_outputs()
    shutil.copy(file, wheel_directory)
    return file.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    name = wheel.distribution_name()
    extras = (*wheel.METADATA_SOURCES, ".clang-format", ".clang-tidy", "docs")
    files = checkout.code_files() + checkout.files_under(checkout.ROOT / path for path in extras)
    with tarfile.open(Path(sdist_directory, f"{name}.tar.gz"), "w:gz") as archive:
        for file in files:
            archive.add(file, f"{name}/{file.relative_to(checkout.ROOT)}")
        metadata = wheel.core_metadata().encode()
        entry = tarfile.TarInfo(f"{name}/PKG-INFO")
        entry.size = len(metadata)
        archive.addfile(entry, io.BytesIO(metadata))
    return f"{name}.tar.gz"
