"""A free-threaded Python, whose ABI flags hold a "t", is refused in plain words."""

import os
import subprocess
import sys

import pytest

from support.paths import ROOT, import_path

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    "action", ["import tensortap", "from devtool import backend; backend.build_wheel('.')"]
)
def test_importing_and_building_are_refused(tmp_path, action):
    source = f"import sys; sys.abiflags = 't'; {action}"

    result = subprocess.run(
        [sys.executable, "-c", source],
        cwd=tmp_path,
        env=os.environ | import_path(ROOT / "tools"),
        capture_output=True,
        text=True,
        check=False,
    )

    assert result.returncode == 1
    assert "does not support free-threaded Python" in result.stderr
