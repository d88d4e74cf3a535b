"""msprobe 8.1.2 and tensortap run the same programs on the same MindSpore, and dump the same."""

import ast
import os
import subprocess
import sys

import pytest

from support.mindspore.msprobe_dumps import differences
from support.paths import TESTS, import_path

SCRIPT = TESTS / "support/mindspore/scenarios.py"
# The script is parsed and not imported, to keep MindSpore out of this process.
NAMES = [
    node.args[0].value
    for node in ast.walk(ast.parse(SCRIPT.read_text()))
    if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "scenario"
]
assert NAMES, "No scenario was found, so pytest would skip the comparison."
DELIBERATE = {
    "filter_scope_cells": "only theirs: set(); only ours: {'Cell.head.Dense.forward.0'}",
    "token_range": "construct: only theirs: {'Cell.",  # msprobe lists calls before the range.
}
pytestmark = pytest.mark.xdist_group("mindspore-conformance")


@pytest.fixture(scope="module")
def dumps(tmp_path_factory, peer_path):
    folder = tmp_path_factory.mktemp("scenarios")
    for package, path in (("tensortap", []), ("msprobe", peer_path)):
        result = subprocess.run(
            [sys.executable, SCRIPT, package, folder / package],
            env=os.environ | import_path(*path),
            cwd=folder,
            capture_output=True,
            text=True,
            check=False,
        )
        assert result.returncode == 0, result.stderr[-5000:]
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_dump_equals_msprobes(dumps, name):
    found = list(differences(dumps / "msprobe" / name, dumps / "tensortap" / name))
    assert [each for each in found if DELIBERATE.get(name, "\0") not in each] == []
    assert bool(found) == (name in DELIBERATE)


def test_the_comparison_sees_a_difference(dumps):
    found = differences(dumps / "msprobe/mlp_md5", dumps / "tensortap/mlp_mix")
    assert any("only theirs: {'md5'}" in each for each in found)
