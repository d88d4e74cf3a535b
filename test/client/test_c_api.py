"""A C program, built against the installed header and library, dumps through a real daemon."""

import json
import subprocess
from pathlib import Path

import pytest

from support.paths import PACKAGE

pytestmark = pytest.mark.quick


LINK = PACKAGE / "bin/tensortap-link"


@pytest.fixture(scope="module")
def example(tmp_path_factory, c_compiler):
    folder = tmp_path_factory.mktemp("c")
    options = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", f"-I{PACKAGE}/include"]
    library = [f"-L{PACKAGE}/lib", f"-Wl,-rpath,{PACKAGE}/lib", "-ltensortap"]
    source = Path(__file__).with_name("example.c")
    subprocess.run([c_compiler, *options, source, *library, "-o", folder / "example"], check=True)
    return folder / "example"


def run(example, folder, link=LINK, **settings):
    config = folder / "config.json"
    config.write_text(json.dumps({"dump_path": str(folder / "dump"), **settings}))
    return subprocess.run([example, link, config], capture_output=True, text=True, check=False)


def test_calls_of_the_selected_step_are_dumped(example, tmp_path):
    assert run(example, tmp_path, step=[1]).stdout == "12 -16\n"
    (file,) = tmp_path.glob("dump/*/*/dump.json")
    dump = json.loads(file.read_text())
    record = dump["data"]["Example.double.0.forward"]
    assert (file.parents[1].name, dump["framework"]) == ("step1", "example")
    assert (record["input_args"][0]["Norm"], record["output"][0]["Norm"]) == (10, 20)


def test_bad_config_is_refused(example, tmp_path):
    result = run(example, tmp_path, level="L9")
    assert (result.returncode, result.stdout) == (1, "")
    assert "L9" in result.stderr


def test_program_runs_on_with_no_session(example, tmp_path):
    result = run(example, tmp_path, link=tmp_path / "absent")
    assert (result.returncode, result.stdout) == (0, "12 -16\n")
    assert "absent" in result.stderr
