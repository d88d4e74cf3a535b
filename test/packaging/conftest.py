import subprocess
from pathlib import Path

import pytest

from devtool import checkout


@pytest.fixture(scope="session")
def wheel_file():
    """What `tools/dev wheel` leaves in dist/."""
    command = [checkout.ROOT / "tools/dev", "wheel"]
    return Path(subprocess.check_output(command, text=True).rstrip("\n"))
