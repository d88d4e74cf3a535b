"""Installs the compiler and the libraries, and describes them to tools/bazel/repositories.bzl."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from devtool import conda, store
from devtool.console import DevError

_CATCH2_HEADERS = (
    "catch_message.hpp",
    "catch_test_macros.hpp",
    "generators/catch_generators.hpp",
    "generators/catch_generators_range.hpp",
)


def compiler(machine: str) -> dict[str, object]:
    """Describes the toolchain that builds for `machine`, such as aarch64."""
    host, clang = conda.build_environment(), conda.environment("clang")
    is_cross = machine != conda.architecture()
    gcc = conda.environment("arm") if is_cross else host
    libraries = conda.foreign_environment("arm-libraries", machine) if is_cross else host
    catch2 = [_old_catch2(gcc)] if is_cross else []
    prefixes = list(dict.fromkeys([host, clang, gcc, libraries, *catch2]))
    return {
        "machine": machine,
        "is_cross": is_cross,
        "markers": [str(store.marker(prefix)) for prefix in prefixes],
        "prefixes": list(map(str, prefixes)),
        "host_prefix": str(host),
        "clang": str(clang / "bin/clang-22"),
        "binutils": f"{gcc}/bin/{conda.toolchain_triple(machine)}-",
        "flags": _flags(gcc, machine),
        "host_flags": _flags(host, conda.architecture()),
        # The libraries' headers are the same for every architecture.
        "header_folders": [*map(str, catch2), str(host / "include")],
        "library_folder": str(libraries / "lib"),
        "pkg_config_path": f"{libraries}/lib/pkgconfig:{libraries}/share/pkgconfig",
        "catch2_main": str(catch2[0] / "main.cc") if catch2 else "",
    }


def python(version: str) -> dict[str, object]:
    """Describes the headers of one version of CPython."""
    prefix = conda.interpreter(version)
    return {"markers": [str(store.marker(prefix))], "headers": f"{prefix}/include/python{version}"}


def sysroot(prefix: Path, machine: str) -> Path:
    return prefix / conda.toolchain_triple(machine) / "sysroot"


def _flags(gcc: Path, machine: str) -> list[str]:
    """Makes Clang use the C and C++ libraries of the GCC that is installed at `gcc`."""
    return [
        f"--target={conda.toolchain_triple(machine)}",
        f"--sysroot={sysroot(gcc, machine)}",
        f"--gcc-toolchain={gcc}",
    ]


def _old_catch2(prefix: Path) -> Path:
    """Presents Catch2 2, which is one header for any architecture, under version 3's names."""
    include = f'#include "{prefix}/include/catch2/catch.hpp"\n'

    def make(folder: Path) -> None:
        for name in _CATCH2_HEADERS:
            (folder / "catch2" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "catch2" / name).write_text(include)
        (folder / "main.cc").write_text(f"#define CATCH_CONFIG_MAIN\n{include}")

    key = store.key_of(prefix.name, _CATCH2_HEADERS)
    return store.ensure(store.home() / "environments" / f"catch2-{key}", make)


def main(output: str, kind: str, choice: str) -> None:
    try:
        installed = python(choice) if kind == "python" else compiler(choice or conda.architecture())
    except DevError as error:
        sys.exit(str(error))
    Path(output).write_text(json.dumps(installed))


if __name__ == "__main__":
    main(*sys.argv[1:])
