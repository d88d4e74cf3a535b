"""A notebook's cell that is run again, and scripts that only look like one."""

import math

import pytest
import torch

from support.cli import verdict
from support.pytorch.rig import mlp, train_step
from support.waiting import said
from tensortap import ConfigError
from tensortap.pytorch import PrecisionDebugger

pytestmark = pytest.mark.quick


MAKE = "debugger = PrecisionDebugger(config)\n"
TRAIN = """
model.zero_grad()
for _ in range(2):
    with debugger.record(model):
        train_step(model, torch.ones(3, 4) * scale)
"""


class Notebook:
    """Like IPython, it compiles a cell anew for each run, and runs all cells in one namespace."""

    def __init__(self):
        self.names = {**globals(), "__name__": "__main__", "model": mlp(), "scale": 1}

    def run(self, cell, **names):
        self.names.update(names)
        exec(compile(cell, "<cell>", "exec"), self.names)


@pytest.mark.parametrize("steps", [[0], []])
def test_a_cell_that_is_run_again_is_recorded_as_a_new_run(rig, steps):
    notebook, found = Notebook(), []
    for scale in (1, math.nan, 1):
        notebook.run(MAKE + TRAIN, config=rig.config(step=steps), scale=scale)
        found.append(verdict("nan", rig.dump_path)["found"])
    assert found == [False, True, False]
    assert rig.folders() == ["step0/rank", "step1/rank"][: len(steps) or 2]
    assert verdict("nan", rig.dump_path / "earlier_runs/2")["found"] is True


def test_the_new_run_has_the_edited_config_even_after_a_bad_one(rig):
    notebook = Notebook()
    notebook.run(MAKE + TRAIN, config=rig.config(step=[0]))
    with pytest.raises(ConfigError):
        notebook.run(MAKE + TRAIN, config=rig.config(level="L7"))
    notebook.run(MAKE + TRAIN, config=rig.config(step=[1], level="L0"))
    assert rig.folders() == ["step1/rank"]
    assert rig.read("dump", step=1)["level"] == "L0"


def test_a_cell_that_only_trains_again_is_told_that_nothing_is_recorded(rig, capfd):
    notebook = Notebook()
    notebook.run(MAKE, config=rig.config(step=[0]))
    notebook.run(TRAIN)
    assert capfd.readouterr().err == ""
    notebook.run(TRAIN)
    said(capfd, "nothing more is recorded", "makes the PrecisionDebugger again")


def test_the_same_code_with_a_new_model_is_a_new_run_once_its_steps_are_over(rig):
    for scale in (1, math.nan):
        model = mlp()
        with rig.debugger(step=[0]).record(model):
            train_step(model, torch.ones(3, 4) * scale)
    assert verdict("nan", rig.dump_path)["found"] is True


def test_a_script_that_makes_its_debugger_in_each_step_goes_on_counting(rig):
    models, config = [mlp(), mlp()], rig.config(step=[1, 3])
    for step in range(8):
        with PrecisionDebugger(config).record(models[step % 2]):
            train_step(models[step % 2])
    assert rig.folders() == ["step1/rank", "step3/rank"]
    assert not (rig.dump_path / "earlier_runs").exists()
