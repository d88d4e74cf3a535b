"""`tensortap run --config` follows the edits of a file that has `dump_enable`."""

import json

import pytest

from support.dump_files import read_dump, steps_by_rank
from support.training_job import SLOW
from support.warm_python import warm_python

# The script makes each edit itself, before the step of that number.
SERVER = """
import json, os, pathlib, sys, torch
config, edits = pathlib.Path("config.json").absolute(), json.loads(sys.argv[1])
os.chdir("/")
model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.ReLU())
for edit in edits:
    if edit is not None:
        config.with_suffix(".new").write_text(edit if isinstance(edit, str) else json.dumps(edit))
        config.with_suffix(".new").replace(config)
    with torch.no_grad():
        model(torch.ones(3))
"""
OFF = {"dump_path": "dump", "level": "L0", "dump_enable": False}
ON = OFF | {"dump_enable": True}


def serve(rig, first, edits, *flags):
    (rig.folder / "serve.py").write_text(SERVER)
    (rig.folder / "config.json").write_text(json.dumps(first))
    command = ["--config", "config.json", *flags, "--", *warm_python(), "serve.py"]
    result = rig.run("tensortap", "run", *command, json.dumps(edits), timeout=SLOW)
    assert result.returncode == 0, result.stderr
    return result.stderr


def names(rig, step):
    return list(read_dump(rig.folder / f"dump/step{step}/rank")["data"])


@pytest.mark.quick
def test_each_edit_applies_from_the_next_step(rig):
    said = serve(rig, OFF, [None, ON, ON | {"level": "L1"}, "{", OFF, ON])

    assert steps_by_rank(rig.folder / "dump") == {"rank": [1, 2, 5]}
    assert names(rig, 1) == ["Module.0.Linear.forward.0", "Module.1.ReLU.forward.0"]
    assert names(rig, 2) == ["Functional.linear.0.forward", "Functional.relu.0.forward"]
    assert said.count("nothing is recorded until the edited config can be used") == 1


def test_the_flags_stay_in_force_and_an_edit_before_the_first_step_counts(rig):
    serve(rig, OFF, [ON, ON | {"level": "mix"}], "--level", "L1", "--list", "relu")

    assert names(rig, 0) == names(rig, 1) == ["Functional.relu.0.forward"]


def test_a_file_without_the_key_is_read_once(rig):
    serve(rig, {"dump_path": "dump", "level": "L0"}, [OFF, None])

    assert steps_by_rank(rig.folder / "dump") == {"rank": [0, 1]}
