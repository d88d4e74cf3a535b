"""Builds the simulated runtime and its hosts, and lays them out as CANN is installed."""

import functools
import os
import shutil
from pathlib import Path

HERE = Path(__file__).resolve().parent
VERSION = "8.1.RC1"
_LIBRARIES = ("libascendcl.so", "libascend_dump.so")
_TARGETS = {
    **{name: f"//test/ascend/sim:{name}" for name in _LIBRARIES},
    "linked_host": "//test/ascend/hosts:linked_host",
    "host_loader": "//test/ascend/hosts:host_loader",
    "libtorch_npu.so": "//test/ascend/hosts:libtorch_npu.so",
    "libmindspore_ascend.so.2": "//test/ascend/hosts:libmindspore_ascend.so",
}


@functools.cache
def cann():
    """The folder that has lib64/. It is built only if its sources have changed."""
    if "SIMULATED_CANN" in os.environ:
        return Path(os.environ["SIMULATED_CANN"])
    # A test's child process is told the folder, and can't import this.
    from devtool import checkout, conda, store

    sources = checkout.files_under([HERE / "sim", HERE / "hosts"])
    sources = [file for file in sources if file.suffix != ".py"]
    sources += [HERE / "ascend_install.py", checkout.ROOT / "environment.yml"]
    key = store.key_of(store.key_of_files(sources), conda.architecture())
    return store.ensure_transient(store.home() / "simulators" / key, _build)


def cann_without(folder, *symbols):
    """A copy, under `folder`, of a runtime that lacks some functions."""
    root = Path(folder, "cann")
    shutil.copytree(cann(), root)
    for name in _LIBRARIES:
        library = root / "lib64" / name
        image = library.read_bytes()
        for symbol in symbols:
            image = image.replace(f"{symbol}\0".encode(), f"{symbol[:-1]}_\0".encode())
        library.write_bytes(image)
    return root


def torch_npu_variables(root=None):
    """What a child Python's environment needs in order to import the stand-in for torch_npu."""
    path = [str(HERE), str(HERE / "hosts"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(path), "SIMULATED_CANN": str(root or cann())}


def _build(root):
    from devtool.build import Build

    build = Build()
    (root / "lib64").mkdir(parents=True)
    with build.exclusive():
        for name, built in zip(_TARGETS, build.build(_TARGETS.values()), strict=True):
            shutil.copyfile(built, root / "lib64" / name)
            (root / "lib64" / name).chmod(0o755)
    (root / "runtime").mkdir()
    (root / "runtime/version.info").write_text(f"Version=7.7.0.1.238\nversion_dir={VERSION}\n")
