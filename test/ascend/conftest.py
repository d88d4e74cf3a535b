import os

import pytest

from support.ascend.rig import KernelRig

_LAUNCHER_PREFIXES = ("RANK", "WORLD_SIZE", "SLURM_", "PMI", "OMPI_", "MS_", "TENSORTAP_CONFIG")


@pytest.fixture
def dump(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(_LAUNCHER_PREFIXES)]:
        monkeypatch.delenv(name)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    return KernelRig(tmp_path)
