"""`tools/dev fuzz`: the adump decoder under libFuzzer, ASan and UBSan."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path
from typing import Sequence

from devtool import conda, store, tidy
from devtool.bazel import Bazel
from devtool.checkout import ROOT
from devtool.console import DevError, say

_TARGET = "//test/daemon/adump:adump_test"
# Clang compiles these with the sanitizers. The rest is linked as Bazel built it.
_INSTRUMENTED = (
    "daemon/adump/*.cc",
    "client/stats/matrix_copy.cc",
    "client/stats/row_major*.cc",
    "test/daemon/adump/dump_builder.cc",
    "test/daemon/adump/fuzz_target.cc",
)
_LIBRARIES = (
    "//client/stats:stats",
    "//client/stats:crc32",
    "//client/stats:instruction_set",
    "//daemon/journal:file_io",
    "//daemon/sinks:stitcher",
    "//daemon/sinks:text",
    "//proto/adump:dump_data_proto",
    "//proto/config:user_path",
    "//proto/config:user_text",
)
_PACKAGES = ("protobuf", "openssl", "libdeflate", "fmt")
_SANITIZERS = ("-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all", "-O1", "-g1")


def run(seconds: int) -> int:
    """The corpus, and any input that crashes, stay in the dev home."""
    folder = store.home() / "fuzz"
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    program = _build(folder)
    variables = {
        **os.environ,
        "TENSORTAP_FUZZ_CORPUS": str(corpus),
        # Protobuf's own library doesn't keep up the marks that its headers would check.
        "ASAN_OPTIONS": "detect_container_overflow=0",
    }
    options = [f"-max_total_time={seconds}", "-timeout=20", f"-artifact_prefix={folder}/"]
    return subprocess.run([program, *options, corpus], env=variables, check=False).returncode


def _build(folder: Path) -> Path:
    bazel = Bazel(conda.PYTHON_VERSIONS)
    bazel.build([_TARGET, *_LIBRARIES])
    (clang,) = conda.environment("lint").glob("bin/clang++-*")
    sources = {source for pattern in _INSTRUMENTED for source in ROOT.glob(pattern)}
    units = [unit for unit in tidy.compilation_units(bazel) if unit.source in sources]
    directory = bazel.path("execution_root")

    def run_clang(arguments: Sequence[str | Path]) -> None:
        command = [clang, *units[0].flags, "-w", *_SANITIZERS, *arguments]
        if subprocess.run(command, cwd=directory, env=bazel.variables, check=False).returncode:
            raise DevError("Clang failed; its errors are above.")

    objects = [folder / f"{store.key_of_files(unit.inputs)}.o" for unit in units]
    for unit, output in zip(units, objects):
        if not output.exists():
            say(f"  {unit.source.relative_to(ROOT)}")
            run_clang(["-c", unit.source, "-o", output])
    built = bazel.path("bazel-bin")
    archives = [built / f"{label[2:].replace(':', '/lib')}.a" for label in _LIBRARIES]
    query = [str(bazel.prefix / "bin/pkg-config"), "--libs", *_PACKAGES]
    libraries = subprocess.check_output(query, env=bazel.variables, text=True).split()
    program = folder / "adump_fuzzer"
    linking = ["-fuse-ld=lld", f"-Wl,-rpath,{bazel.prefix}/lib", "-o", str(program)]
    run_clang([*objects, *archives, *libraries, *linking])
    return program
