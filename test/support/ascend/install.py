"""Lays out the simulated runtime and its hosts in the way that CANN is installed."""

import atexit
import functools
import os
import shutil
import tempfile
from pathlib import Path

from support.parts import part
from support.paths import NPU_FOLDER, import_path

VERSION = "8.1.RC1"
_LIBRARIES = ("libascendcl.so", "libascend_dump.so")
_HOSTS = ("linked_host", "host_loader", "libtorch_npu.so", "libmindspore_ascend.so")


@functools.cache
def cann():
    """Returns the folder that holds lib64/. A child process gets it from SIMULATED_CANN."""
    if "SIMULATED_CANN" in os.environ:
        return Path(os.environ["SIMULATED_CANN"])
    files = [part(name) for name in _LIBRARIES + _HOSTS]
    root = Path(tempfile.mkdtemp(prefix="tensortap-cann-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    libraries = root / "lib64"
    libraries.mkdir()
    for file in files:
        shutil.copyfile(file, libraries / file.name).chmod(0o755)
    (libraries / "libmindspore_ascend.so").rename(libraries / "libmindspore_ascend.so.2")
    (root / "runtime").mkdir()
    (root / "runtime/version.info").write_text(f"Version=7.7.0.1.238\nversion_dir={VERSION}\n")
    return root


def cann_without(folder, *symbols):
    """Copies the runtime under `folder`, hides the functions `symbols`, and returns the copy."""
    root = Path(folder, "cann")
    shutil.copytree(cann(), root)
    for name in _LIBRARIES:
        library = root / "lib64" / name
        image = library.read_bytes()
        for symbol in symbols:
            image = image.replace(f"{symbol}\0".encode(), f"{symbol[:-1]}_\0".encode())
        library.write_bytes(image)
    return root


def torch_npu_variables():
    """Returns the variables that let a child Python run the stand-in for torch_npu on `cann()`."""
    return import_path(NPU_FOLDER) | {"SIMULATED_CANN": str(cann())}
