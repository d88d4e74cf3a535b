import subprocess
import sys
from pathlib import Path

import pytest
from planted import folder_of


@pytest.fixture(scope="session")
def plant(tmp_path_factory):
    """Dumps those cases of planted.py that it hasn't yet, and gives the first one's two runs."""
    root = tmp_path_factory.mktemp("planted")

    def make(*cases):
        if new := [case for case in cases if not (root / folder_of(case)).exists()]:
            script = Path(__file__).with_name("planted.py")
            subprocess.run([sys.executable, script, root, *new], check=True, timeout=600)
        return tuple(root / folder_of(cases[0]) / side for side in ("good", "bad"))

    return make
