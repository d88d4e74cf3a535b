"""Makes a laid-out package independent of the build environment."""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path

from devtool import checkout, conda
from devtool.console import DevError, output_of

# glibc's own libraries: every machine has them, and they must not be bundled.
_GLIBC = re.compile(r"(lib(c|dl|m|pthread|resolv|rt|util)|ld-linux[-\w]*)\.so\.\d")
# Packages whose code is compiled in, from headers or static libraries.
_COMPILED_IN = (
    "cli11",
    "cpp-httplib",
    "dlpack",
    "fmt",
    "libgcc",
    "libhwy",
    "libstdcxx",
    "nlohmann_json",
    "rapidjson",
)


def bundle(package: Path, licenses: Path) -> None:
    """Strips the binaries, copies in the programs' libraries, and gathers their licences."""
    prefix = conda.build_environment()
    patchelf = prefix / "bin/patchelf"
    strip = conda.toolchain_program(prefix, "strip")
    programs = list((package / "bin").iterdir())
    in_trainer = list(package.glob("**/*.so"))
    libraries = _needed_by(programs, prefix)
    # Before patchelf, as strip can corrupt a file that patchelf has rearranged.
    output_of([strip, "--strip-unneeded", *programs, *in_trainer])
    for library in in_trainer:
        output_of([patchelf, "--remove-rpath", library])
    for program in programs:
        # RPATH, unlike RUNPATH, outranks the LD_LIBRARY_PATH that a training job hands down.
        output_of([patchelf, "--force-rpath", "--set-rpath", "$ORIGIN/../lib", program])
    for name, source in libraries.items():
        copy = package / "lib" / name
        output_of([strip, "--strip-unneeded", "-o", copy, source])
        output_of([patchelf, "--force-rpath", "--set-rpath", "$ORIGIN", copy])
    _copy_licenses(prefix, set(libraries.values()), licenses)


def _needed_by(programs: list[Path], prefix: Path) -> dict[str, Path]:
    """The libraries that `programs` load, directly or not, by the names that they ask for."""
    found: dict[str, Path] = {}
    pending = list(programs)
    while pending:
        binary = pending.pop()
        for name in output_of([prefix / "bin/patchelf", "--print-needed", binary]).split():
            if name not in found and not _GLIBC.fullmatch(name):
                found[name] = (prefix / "lib" / name).resolve()
                if not found[name].exists():
                    raise DevError(f"{binary.name} needs {name}, which environment.yml lacks.")
                pending.append(found[name])
    return found


def _copy_licenses(prefix: Path, libraries: set[Path], licenses: Path) -> None:
    bundled = {os.path.relpath(library, prefix) for library in libraries}
    lines = []
    for package in conda.installed_packages(prefix):
        name = package["name"]
        if name in _COMPILED_IN or bundled.intersection(package["files"]):
            texts = checkout.files_under([prefix / "licenses" / name])
            texts += [prefix / f for f in package["files"] if f.startswith("share/licenses/")]
            if not texts:
                raise DevError(f"the wheel would hold code from {name}, which has no licence text.")
            (licenses / name).mkdir(parents=True)
            for text in texts:
                shutil.copyfile(text, licenses / name / text.name)
            lines.append(f"{name} {package['version']}: {package['license']}\n")
    (licenses / "BUNDLED.txt").write_text("".join(lines))
