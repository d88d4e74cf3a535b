"""Finds the libraries and programs that Bazel builds for the tests. test/BUILD.bazel lists them."""

import os
from pathlib import Path

import pytest


def part(name):
    """Returns the path of the built file `name`. It skips the test if no parts were built."""
    folder = os.environ.get("TENSORTAP_TEST_PARTS")
    if not folder:
        pytest.skip(
            f"needs {name} from //test:parts. Run `tools/dev test`, or set "
            "TENSORTAP_TEST_PARTS to a folder that holds that target's files."
        )
    path = Path(folder, name).absolute()
    assert path.exists(), f"{path} is missing. Add it to `parts` in this test's BUILD.bazel."
    return path
