"""The files that a trainer writes itself, as MindSpore's save() does, keep to a dump's rules."""

import sys

import pytest

from support.file_modes import MODES, modes, umask
from support.forgetful_disk import ForgetfulDisk, lost
from support.parts import part
from tensortap._core.saved_files import SavedFiles

SCRIPT = """
import pathlib, sys
from tensortap._core.saved_files import SavedFiles

files = SavedFiles()
for step in range(3):
    with files.create(pathlib.Path(sys.argv[1], f"saved/step{step}/rank0/x.npy"), 4) as file:
        file.write(b"data")
    files.end_step()
"""


@pytest.mark.parametrize("mask", MODES)
def test_they_follow_the_umask_and_are_synced_before_the_process_exits(rig, mask):
    disk = ForgetfulDisk(rig.folder, part("libpower_cut.so"))
    try:
        with umask(mask):
            rig.finish(
                rig.start(sys.executable, "-c", SCRIPT, disk.folder, variables=disk.variables)
            )
        assert lost(disk) == []
    finally:
        disk.close()
    assert modes(disk.folder / "saved") == MODES[mask]


def test_they_leave_the_reserve_free_and_one_folder_says_so(tmp_path, monkeypatch):
    files = SavedFiles()
    monkeypatch.setenv("TENSORTAP_MIN_FREE", "4000PiB")
    for step in ("step0", "step1"):
        with pytest.raises(OSError, match="less than the disk's reserve"):
            files.create(tmp_path / step / "x.npy", 4)
    monkeypatch.setenv("TENSORTAP_MIN_FREE", "1.5 kB")
    files.create(tmp_path / "step2/x.npy", 4).close()

    found = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.glob("*/*"))
    assert found == ["step0/missing.txt", "step2/x.npy"]
