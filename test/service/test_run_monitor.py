"""`tensortap run --monitor`, and what the summary says of an evaluation after the last step."""

import csv
import json
import sys

import pytest

from support.dump_files import steps_by_rank
from support.training_job import SLOW
from support.warm_python import warm_python

# The steps have 1, 3 and 2 micro-batches. As in Lightning, a step's last one runs in a closure.
TORCH = """
import torch
torch.manual_seed(0)
teacher, model = (torch.nn.Sequential(torch.nn.Linear(3, 2)) for _ in range(2))
optimizer = torch.optim.Adam(model.parameters())

def micro_batch():
    batch = torch.randn(4, 3)
    with torch.no_grad():
        target = teacher(batch)
    (model(batch) - target).square().sum().backward()

for count in (1, 3, 2):
    optimizer.zero_grad()
    for _ in range(count - 1):
        micro_batch()
    optimizer.step(micro_batch)
    print(model[0].weight.grad.norm().item())
with torch.no_grad():
    model.eval()(torch.ones(3))
"""
MINDSPORE = """
import mindspore as ms
model = ms.nn.SequentialCell(ms.nn.Dense(3, 2))
optimizer = ms.nn.SGD(model.trainable_params())
gradients_of = ms.value_and_grad(lambda x: model(x).sum(), None, optimizer.parameters)
for _ in range(2):
    _, gradients = gradients_of(ms.ops.ones((4, 3)))
    optimizer(gradients)
    print(gradients[0].norm().item())
"""


def run(rig, script, *flags, python=None, **settings):
    (rig.folder / "train.py").write_text(script)
    (rig.folder / "monitor.json").write_text(json.dumps({"wg_distribution": True, **settings}))
    command = [
        "run",
        "--monitor",
        "monitor.json",
        *flags,
        "--",
        *(python or warm_python()),
        "train.py",
    ]
    return rig.run("tensortap", *command, timeout=SLOW)


def rows(rig, kind, name):
    found = []
    for path in sorted(rig.folder.glob(f"monitor_output/*/{kind}_[0-9]*.csv")):
        with path.open() as file:
            found += [row for row in csv.DictReader(file) if row["name"] == name]
    return found


@pytest.mark.quick
def test_the_monitor_alone_follows_any_number_of_micro_batches(rig):
    result = run(rig, TORCH, xy_distribution=True)

    norms = pytest.approx([float(line) for line in result.stdout.split()], rel=1e-4)
    for kind in ("grad_unreduced", "grad_reduced"):
        assert [float(row["norm"]) for row in rows(rig, kind, "0.weight")] == norms, result.stderr
    passes = [row["step"] + row["micro_step"] for row in rows(rig, "actv", "0.output")]
    assert passes == ["00", "10", "11", "12", "20", "21"]
    assert result.stderr.endswith(f"The monitor measured 3 steps in {rig.folder}/monitor_output.\n")
    assert not (rig.folder / "dump_path").exists()


def test_an_optimizer_that_was_replaced_is_not_followed(rig):
    script = TORCH.replace("optimizer =", "old = torch.optim.SGD(model.parameters())\noptimizer =")
    run(rig, script)

    assert [row["step"] for row in rows(rig, "grad_reduced", "0.weight")] == ["0", "1", "2"]


def test_a_dump_and_the_monitor_number_their_steps_alike(rig):
    result = run(rig, TORCH, "--out", "out", "--init-step", "5")

    assert [row["step"] for row in rows(rig, "grad_reduced", "0.weight")] == ["5", "6", "7"]
    assert steps_by_rank(rig.folder / "out") == {"rank": [5, 6, 7, 8]}
    assert "Recorded 3 steps of 1 process" in result.stderr
    assert "The folder step8 holds only the evaluation after the last step." in result.stderr


def test_the_monitor_follows_mindspore(rig):
    result = run(rig, MINDSPORE, python=[sys.executable])

    norms = pytest.approx([float(line) for line in result.stdout.split()], rel=1e-4)
    assert [float(row["norm"]) for row in rows(rig, "grad_reduced", "0.weight")] == norms
    assert "The monitor measured 2 steps" in result.stderr


@pytest.mark.quick
def test_a_bad_config_is_refused_before_the_script_starts(rig):
    (rig.folder / "cut.json").write_text('{"wg_distribution": true,')

    result = rig.run("tensortap", "run", "--monitor", "cut.json", "--", "echo", "started")

    assert (result.returncode, result.stdout) == (2, "")
    assert "cut.json: line 1" in result.stderr


def test_training_goes_on_if_the_monitor_cannot_start(rig):
    (rig.folder / "monitor_output").touch()

    result = run(rig, TORCH)

    assert (result.returncode, len(result.stdout.split())) == (0, 3)
    assert result.stderr.count("the monitor could not start") == 1
