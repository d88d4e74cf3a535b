import subprocess
import sys

import pytest

from support.pytorch import planted
from support.recipes.trainer import trainer


@pytest.fixture(scope="session")
def plant(tmp_path_factory):
    """Returns a function that gives a case's good and bad dumps, and trains them on first use."""
    root = tmp_path_factory.mktemp("planted")
    command = [sys.executable, planted.__file__, root]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        trained = set()

        def runs(case):
            if case not in trained:
                print(case, file=job.stdin, flush=True)
                assert f"trained {case}\n" in job.stdout, f"Training {case} failed."
                trained.add(case)
            return tuple(root / planted.folder_of(case) / side for side in ("good", "bad"))

        yield runs


@pytest.fixture(scope="session")
def train(tmp_path_factory):
    """Returns a function that gives the dump of a recipe's run, and trains it on first use."""
    with trainer(tmp_path_factory.mktemp("recipes")) as record:
        yield record
