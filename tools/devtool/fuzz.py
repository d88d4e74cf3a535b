"""`tools/dev fuzz`: the code that reads untrusted bytes, under libFuzzer, ASan and UBSan."""

from __future__ import annotations

import dataclasses
import os
import subprocess
from pathlib import Path
from typing import Sequence

from devtool import conda, store
from devtool.build import Build
from devtool.checkout import ROOT
from devtool.console import DevError, say
from devtool.units import Unit, header_folders, units_of


@dataclasses.dataclass(frozen=True)
class _Target:
    test: str  # Has all that the fuzzer needs. What isn't instrumented is linked as it was built.
    instrumented: Sequence[str]
    function: str = ""  # Of test/fuzz/targets.h, unless it has its own entry points.


_TEST = "//test/fuzz:fuzz_test"
TARGETS = {
    "adump": _Target(
        "//test/common/formats/adump:adump_test",
        [
            "common/formats/adump/*.cc",
            "client/stats/matrix_copy.cc",
            "client/stats/row_major*.cc",
            "test/common/formats/adump/dump_builder.cc",
            "test/common/formats/adump/fuzz_target.cc",
        ],
    ),
    "config": _Target(_TEST, ["common/config/*.cc", "test/fuzz/config_target.cc"], "ConfigTarget"),
    "journal": _Target(
        _TEST,
        [
            "daemon/journal/*.cc",
            "daemon/recovery/*.cc",
            "common/formats/manifest/manifest.cc",
            "common/formats/journal/stitcher.cc",
            "test/fuzz/journal_target.cc",
        ],
        "JournalTarget",
    ),
    "ring": _Target(
        _TEST,
        [
            "daemon/checks/*_row.cc",
            "daemon/checks/fragile_calls.cc",
            "daemon/ring/definition_table.cc",
            "daemon/ring/device_queue.cc",
            "daemon/ring/record_check.cc",
            "daemon/ring/ring_reader.cc",
            "daemon/calls/value_writer.cc",
            "daemon/sinks/*_text.cc",
            "common/formats/dump/tensor_file_namer.cc",
            "test/fuzz/ring_target.cc",
        ],
        "RingTarget",
    ),
}
_SANITIZERS = ("-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all", "-O1", "-g1")
_PLAIN_TABLES = "-DNDEBUG_SANITIZER"  # Abseil's are shared with code that isn't instrumented.


def run(seconds: int, names: Sequence[str]) -> int:
    """Each target's corpus, and any input that crashes, stay in the dev home."""
    build = Build()
    status = 0
    for name in names:
        folder = store.home() / "fuzz" / name
        corpus = folder / "corpus"
        corpus.mkdir(parents=True, exist_ok=True)
        program = _build(TARGETS[name], build, folder)
        variables = {
            **os.environ,
            "TENSORTAP_FUZZ_CORPUS": str(corpus),
            # Protobuf's and Abseil's libraries don't keep up the marks that their headers set.
            "ASAN_OPTIONS": "detect_container_overflow=0:allow_user_poisoning=0",
        }
        if os.access("/dev/shm", os.W_OK):
            variables["TMPDIR"] = "/dev/shm"  # Recovery syncs its files.
        options = [f"-max_total_time={seconds}", "-timeout=20", f"-artifact_prefix={folder}/"]
        say(f"fuzzing {name}")
        result = subprocess.run([program, *options, corpus], env=variables, check=False)
        status = status or result.returncode
    return status


def _build(target: _Target, build: Build, folder: Path) -> Path:
    (clang,) = conda.environment("lint").glob("bin/clang++-*")
    sources = {source for pattern in target.instrumented for source in ROOT.glob(pattern)}
    test, *libraries = build.graph.closure(build.graph.targets[target.test])
    units = [unit for unit in units_of(build, [test, *libraries]) if unit.source in sources]
    archives = build.build(library.label for library in libraries if library.compiled)
    options = [*conda.clang_flags(build.prefix), *header_folders(build)]

    def run_clang(unit: Unit, arguments: Sequence[str | Path]) -> None:
        command = [clang, *options, *unit.flags, "-w", *_SANITIZERS, _PLAIN_TABLES, *arguments]
        if subprocess.run(command, cwd=ROOT, env=build.variables, check=False).returncode:
            raise DevError("Clang failed; its errors are above.")

    inputs: list[str | Path] = []
    for unit in units:
        output = folder / f"{store.key_of(_PLAIN_TABLES, store.key_of_files(unit.inputs))}.o"
        inputs.append(output)
        if not output.exists():
            say(f"  {unit.source.relative_to(ROOT)}")
            run_clang(unit, ["-c", unit.source, "-o", output])
    if target.function:
        inputs += [f"-DFUZZ_TARGET={target.function}", ROOT / "test/fuzz/entry_points.cc"]
    program = folder / "fuzzer"
    linking = [flag for flag in build.flags.linking(test, str) if "Catch2" not in flag]
    run_clang(units[0], [*inputs, *archives, *linking, "-fuse-ld=lld", "-o", program])
    return program
