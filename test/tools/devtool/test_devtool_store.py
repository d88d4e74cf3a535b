import os
import subprocess
import sys
import threading
import time

import pytest

from devtool import checkout, store
from devtool.console import DevError

pytestmark = pytest.mark.quick


def fill(folder):
    folder.mkdir()
    (folder / "whole").touch()


def make_transient_in_child(folder):
    """The child uses the folder until its input is closed."""
    code = (
        "import pathlib, sys; from devtool import store\n"
        "store.ensure_transient(pathlib.Path(sys.argv[1]), pathlib.Path.mkdir)\n"
        "print(flush=True); sys.stdin.read()"
    )
    child = subprocess.Popen(
        [sys.executable, "-c", code, folder],
        cwd=checkout.ROOT / "tools",
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    assert child.stdout.readline()
    return child


def test_interrupted_folder_is_made_again_from_nothing(tmp_path):
    def interrupted(folder):
        folder.mkdir()
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.ensure(tmp_path / "made", interrupted)
    folder = store.ensure(tmp_path / "made", fill)
    assert [file.name for file in checkout.files_under([folder])] == ["whole"]


def test_concurrent_callers_make_a_folder_once_and_all_see_it_whole(tmp_path):
    calls, seen = [], []

    def slow(folder):
        calls.append(folder)
        time.sleep(0.1)
        fill(folder)

    def use():
        seen.append((store.ensure(tmp_path / "made", slow) / "whole").exists())

    threads = [threading.Thread(target=use) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(calls), seen) == (1, [True] * 4)


def test_old_stages_are_removed_unless_a_process_still_uses_them(tmp_path):
    user = make_transient_in_child(tmp_path / "in-use")
    for name in ("disused", "recent"):
        make_transient_in_child(tmp_path / name).communicate()
    for name in ("in-use", "disused"):
        os.utime(tmp_path / name / ".complete", (0, 0))

    make_transient_in_child(tmp_path / "new").communicate()

    user.communicate()
    assert {path.name for path in tmp_path.iterdir() if path.is_dir()} == {
        "in-use",
        "new",
        "recent",
    }


def test_dev_home_with_a_space_is_refused_with_the_remedy(monkeypatch):
    monkeypatch.setenv("TENSORTAP_DEV_HOME", "/tmp/my cache")
    with pytest.raises(DevError, match="Set TENSORTAP_DEV_HOME"):
        store.home()
