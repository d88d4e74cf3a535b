"""The hunt of docs/guides/tutorial.md."""

import re
from pathlib import Path

from support.cli import tensortap
from support.warm_python import warm_python

DOCS = Path(__file__).parents[2] / "docs"


def test_the_hunt_goes_as_told(tmp_path):
    script = (DOCS / "examples/hunt.py").read_text()
    tutorial = (DOCS / "guides/tutorial.md").read_text()
    mended = re.sub("even, odd = .*", re.search("`(even, odd = .*)`", tutorial)[1], script)
    runs = {"good": (script,), "bad": (script, "--ported"), "mended": (mended, "--ported")}
    for name, (text, *flags) in runs.items():
        (tmp_path / "hunt.py").write_text(text)
        command = [*warm_python(), tmp_path / "hunt.py", *flags]
        tensortap("run", "--out", tmp_path / name, "--", *command, status=0)
    lines = tensortap("compare", tmp_path / "good", tmp_path / "bad", status=1).stdout.splitlines()
    for line in lines[:2] + lines[4:7]:
        assert line in tutorial
    assert lines[3].endswith("hunt.py:16 in rotate_half")
    tensortap("compare", tmp_path / "good", tmp_path / "mended", status=0)
