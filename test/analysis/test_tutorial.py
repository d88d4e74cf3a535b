"""The hunt of docs/guides/tutorial.md."""

import re
from pathlib import Path

from support.cli import tensortap
from support.warm_python import warm_python

DOCS = Path(__file__).parents[2] / "docs"


def without_measurements(text):
    """Hides the real numbers, whose last digits depend on the CPU."""
    return re.sub(r"(?<= )-?\d+(\.\d+|(\.\d+)?e-\d+)\b", "#", text)


def test_the_hunt_goes_as_told(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = (DOCS / "examples/hunt.py").read_text()
    tutorial = (DOCS / "guides/tutorial.md").read_text()
    mended = re.sub("even, odd = .*", re.search("`(even, odd = .*)`", tutorial)[1], script)
    runs = {"good": (script,), "bad": (script, "--ported"), "mended": (mended, "--ported")}
    for name, (text, *flags) in runs.items():
        (tmp_path / "hunt.py").write_text(text)
        command = [*warm_python(), tmp_path / "hunt.py", *flags]
        tensortap("run", "--out", tmp_path / name, "--", *command, status=0)
    printed = re.findall(
        r"^\$ tensortap compare .*?\n(.*?)^\.\.\.$", tutorial, re.DOTALL | re.MULTILINE
    )
    for run, status, told in zip(("bad", "mended"), (1, 0), printed, strict=True):
        verdict = tensortap("compare", "good", run, status=status).stdout
        assert without_measurements(verdict).startswith(without_measurements(told))
