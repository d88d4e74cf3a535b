"""Fixtures for every test. Those that need an environment make it on first use."""

import os
import shutil
import sys
import tempfile

import pytest

from devtool import checkout, conda, peers, runtimes

# These must be set before torch is imported, because its thread pools don't survive a fork.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"


# Without cached bytecode, each process that a test starts would compile MindSpore or NumPy anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


def pytest_configure(config):
    """Keeps this session's trainers away from any other daemon on the machine."""
    # pytest's own temporary folder is too deep, since a socket's path is limited to 107 bytes.
    folder = tempfile.mkdtemp(prefix="tensortap-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    os.environ["TENSORTAP_SOCKET"] = os.path.join(folder, "daemon.sock")


def pytest_itemcollected(item):
    if item.get_closest_marker("quick") and item.get_closest_marker("release"):
        raise pytest.UsageError(f"{item.nodeid} is marked both quick and release. Choose one.")


@pytest.fixture(scope="session")
def shared():
    """Returns the folder of optional material beside the checkout, or skips the test."""
    if not checkout.SHARED.is_dir():
        pytest.skip(f"needs the optional folder {checkout.SHARED}, which is not in the repository")
    return checkout.SHARED


@pytest.fixture(scope="session")
def peer_path():
    """Returns the PYTHONPATH entries that add msprobe 8.1.2 to the default environment."""
    return [str(entry) for entry in peers.import_path(peers.COMPATIBLE)]


@pytest.fixture(scope="session")
def peer_tools_python():
    """Returns an interpreter in which msprobe 8.1.2's `compare` runs."""
    return peers.tools_python()


@pytest.fixture(scope="session")
def oldest_python():
    """Returns Python 3.10 with torch 2.1, NumPy 1, pytest and tensortap."""
    return runtimes.runtime("oldest") / "bin/python"


@pytest.fixture(scope="session")
def newest_python():
    """Returns Python 3.13 with PyPI's newest torch, pytest and the wheel."""
    return runtimes.runtime("newest") / "bin/python"


@pytest.fixture(scope="session")
def services():
    """Returns the folder that holds firefox, grpcurl, mpirun and the like."""
    return conda.environment("services") / "bin"


@pytest.fixture(scope="session")
def c_compiler():
    """Returns the compiler for tests that build a program against the product, as a user does."""
    return conda.toolchain_program(conda.build_environment(), "gcc")


@pytest.fixture(scope="module")
def browser(services, tmp_path_factory):
    """Yields Selenium's driver. A page's errors gather in its `window.faults`."""
    from support.firefox import firefox

    with firefox(services, tmp_path_factory.mktemp("browser")) as driver:
        yield driver
