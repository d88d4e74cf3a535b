"""Says where the tests, the checkout and the installed product are."""

import os
from pathlib import Path

import tensortap

TESTS = Path(__file__).resolve().parents[1]
ROOT = TESTS.parent
PROGRAMS = TESTS / "support/programs"
# This folder holds the stand-in for torch_npu, which only the tests that ask for it may import.
NPU_FOLDER = TESTS / "ascend/hosts"
# The installed package also holds the product's programs, libraries and headers.
PACKAGE = Path(tensortap.__file__).parent


def import_path(*folders):
    """Returns the variables that let a child Python import `support` and what is in `folders`."""
    return {"PYTHONPATH": os.pathsep.join(map(str, [*folders, TESTS]))}
