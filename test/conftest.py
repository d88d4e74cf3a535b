"""Fixtures for every test. Those that need an environment make it on first use."""

import os
import shutil
import tempfile

import pytest

from devtool import checkout, conda, peers, runtimes

# Before torch is imported. Its thread pools don't survive the forks that the tests run in.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"


def pytest_configure(config):
    """Keeps this session's trainers away from any other daemon on the machine."""
    # Not under pytest's own temporary folder: a socket's path is limited to 107 bytes.
    folder = tempfile.mkdtemp(prefix="tensortap-")
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    os.environ["TENSORTAP_SOCKET"] = os.path.join(folder, "daemon.sock")


@pytest.fixture(scope="session")
def shared():
    """The Path of the read-only material beside the checkout."""
    if not checkout.SHARED.is_dir():
        pytest.skip(f"needs the conformance scenarios and workloads in {checkout.SHARED}")
    return checkout.SHARED


@pytest.fixture(scope="session")
def peer_path():
    """The PYTHONPATH entries, as strings, that add msprobe 8.1.2 to the default environment."""
    return [str(entry) for entry in peers.import_path(peers.COMPATIBLE)]


@pytest.fixture(scope="session")
def peer_tools_python():
    """The Path of an interpreter in which msprobe 8.1.2's `compare` runs."""
    return peers.tools_python()


@pytest.fixture(scope="session")
def oldest_python():
    """The Path of Python 3.10 with torch 2.1, NumPy 1, pytest and tensortap."""
    return runtimes.runtime("oldest") / "bin/python"


@pytest.fixture(scope="session")
def newest_python():
    """The Path of Python 3.13 with PyPI's newest torch, pytest and the wheel."""
    return runtimes.runtime("newest") / "bin/python"


@pytest.fixture(scope="session")
def services():
    """The Path of the folder with firefox, grpcurl, mpirun and the like."""
    return conda.environment("services") / "bin"


@pytest.fixture(scope="session")
def c_compiler():
    """Returns the compiler for tests that build a program against the product, as a user does."""
    return conda.toolchain_program(conda.build_environment(), "gcc")


@pytest.fixture(scope="module")
def browser(services, tmp_path_factory):
    """Selenium's driver. A page's errors gather in its `window.faults`."""
    from support.firefox import firefox

    with firefox(services, tmp_path_factory.mktemp("browser")) as driver:
        yield driver
