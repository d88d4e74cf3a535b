"""`tools/dev arm`: cross-compiles what runs inside a trainer, and tests it under QEMU."""

from __future__ import annotations

from devtool import bazel, conda, testing, toolchain
from devtool.console import DevError

_LIBRARIES = (
    "//client:libtensortap.so",
    "//hooks/ascend:libtensortap_ascend.so",
    "//hooks/preload:libtensortap_preload.so",
)
# The extension gets Python's own functions from the program that loads it.
_EXTENSION = "//hooks/native:_native.so"
_TESTS = ("//test/client:ring_test", "//test/client/stats:stats_test")


def run() -> bool:
    if conda.architecture() == "aarch64":
        raise DevError("this machine is an Arm machine itself, so run `tools/dev test`.")
    bazel.build(_LIBRARIES, "--config=arm", "--linkopt=-Wl,--no-undefined")
    bazel.build([_EXTENSION], "--config=arm")
    prefix = conda.environment("arm")
    emulator = f"{prefix}/bin/qemu-execve-aarch64 -L {toolchain.sysroot(prefix, 'aarch64')}"
    options = ["--config=arm", f"--run_under={emulator}", "--test_timeout=3600"]
    tally = testing.run_bazel_tests(_TESTS, options)
    print(tally)
    return not tally.failed
