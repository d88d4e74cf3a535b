"""`tools/dev fuzz`: runs the code that reads untrusted bytes under libFuzzer, ASan and UBSan."""

from __future__ import annotations

import os
import subprocess
from typing import Sequence

from devtool import bazel, store
from devtool.console import say

TARGETS = {
    "adump": "//test/common/formats/adump:fuzzer",
    "config": "//test/fuzz:config_fuzzer",
    "journal": "//test/fuzz:journal_fuzzer",
    "ring": "//test/fuzz:ring_fuzzer",
}


def run(seconds: int, names: Sequence[str]) -> int:
    """Each target's corpus, and any input that crashes, stay in the dev home."""
    status = 0
    for name in names:
        folder = store.home() / "fuzz" / name
        corpus = folder / "corpus"
        corpus.mkdir(parents=True, exist_ok=True)
        (program,) = bazel.build([TARGETS[name]], "--config=fuzz")
        variables = {**os.environ, "TENSORTAP_FUZZ_CORPUS": str(corpus)}
        if os.access("/dev/shm", os.W_OK):
            variables["TMPDIR"] = "/dev/shm"  # Recovery syncs its files, which is slow on a disk.
        options = [f"-max_total_time={seconds}", "-timeout=20", f"-artifact_prefix={folder}/"]
        say(f"fuzzing {name}")
        result = subprocess.run([program, *options, corpus], env=variables, check=False)
        status = status or result.returncode
    return status
