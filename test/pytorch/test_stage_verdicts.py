"""`compare` on the stages of an RL job, whose weights drift apart by rounding as it trains."""

import copy

import pytest
import torch
from torch import nn

from support.cli import tensortap, verdict

STEPS = 12
STAGES = ("actor_compute_log_prob", "ref_compute_log_prob", "actor_update")


class Layer(nn.Linear):
    """Adds its products in another order if `is_reordered`, as another device would."""

    is_reordered = False

    def forward(self, batch):
        order = torch.arange(self.in_features)
        order = order.flip(0) if self.is_reordered else order
        return batch[:, order] @ self.weight[:, order].T + self.bias


class Job:
    """Records runs in verl's layout, or else in MindSpeed-RL's."""

    def __init__(self, rig, level="L0", is_verl=True):
        self.folder, self.debugger, self.is_verl = rig.folder, rig.debugger(level=level), is_verl

    def run(self, name, steps, stages=STAGES, before=lambda *_: None):
        Layer.is_reordered = name != "good"
        torch.manual_seed(0)
        # The first bias has only noise for a gradient, as that of an attention's keys has.
        norm = nn.BatchNorm1d(64, track_running_stats=False)
        actor = nn.Sequential(Layer(32, 64), norm, nn.Tanh(), Layer(64, 16))
        reference = copy.deepcopy(actor)
        optimizer = torch.optim.Adam(actor.parameters(), lr=0.003)
        for step in range(1, STEPS + 1):
            batch, target = torch.randn(24, 32), torch.randn(24, 16)
            for stage in STAGES:
                model = reference if stage.startswith("ref") else actor
                undo = before(step, stage, model, optimizer)
                if step in steps and stage in stages:
                    self.start(self.folder / name, step, stage, model)
                if stage == "actor_update":
                    for rows in (slice(12), slice(12, None)):
                        optimizer.zero_grad()
                        (model(batch[rows]) - target[rows]).square().mean().backward()
                        optimizer.step()
                else:
                    with torch.no_grad():
                        model(batch)
                self.debugger.stop()
                self.debugger.service.reset_status()
                if undo is not None:
                    undo()
        return self.folder / name

    def start(self, root, step, stage, model):
        path = root / f"step_{step}" / stage if self.is_verl else root / stage
        self.debugger.set_init_step(0 if self.is_verl else step - 1)
        self.debugger.service.config.dump_path = path
        self.debugger.start(model)


def spoil_a_weight(at_step, at_stage):
    """Makes one stage alone read a weight that is a little off."""

    def before(step, stage, model, _optimizer):
        if (step, stage) != (at_step, at_stage):
            return None
        weight = model[0].weight.data
        kept = weight.clone()
        weight.mul_(1.0005)
        return lambda: weight.copy_(kept)

    return before


def verdicts_of(report):
    return {each["stage"]: each["diverged"] for each in report["stages"]}


@pytest.mark.parametrize(
    ("level", "is_verl"),
    [pytest.param("L0", True, marks=pytest.mark.quick), ("mix", True), ("L0", False)],
)
def test_weights_that_drifted_by_rounding_agree(rig, level, is_verl):
    job = Job(rig, level, is_verl)
    for steps in ([STEPS], [1, 2, STEPS - 1, STEPS]):
        job.folder = rig.folder / str(len(steps))
        good, bad = job.run("good", steps), job.run("bad", steps)
        assert verdict("compare", good, bad)["diverged"] is False
    said = tensortap("compare", "-tp", bad, "-gp", good, "-o", rig.folder / "out", status=0).stdout
    assert "diverge" not in said
    if is_verl:
        late = [root / f"step_{STEPS}" for root in (good, bad)]
        assert verdict("compare", *late)["diverged"] is False
        assert verdict("compare", *(step / "actor_update" for step in late))["diverged"] is False
        # As the start of a run, the same dumps are too far apart.
        first = [step.rename(step.with_name("start")) / "actor_update" for step in late]
        assert verdict("compare", *first)["diverged"] is True


@pytest.mark.parametrize("is_verl", [True, False])
@pytest.mark.parametrize("stage", STAGES)
def test_a_weight_that_is_wrong_in_one_late_stage_is_found_there(rig, stage, is_verl):
    job, steps = Job(rig, is_verl=is_verl), [1, STEPS - 1, STEPS]
    good, bad = job.run("good", steps), job.run("bad", steps, before=spoil_a_weight(STEPS, stage))

    first = verdict("compare", good, bad)["first"]

    assert first["stage"] == (f"step_{STEPS}/{stage}" if is_verl else stage)
    assert "0.weight" in str(first)


@pytest.mark.parametrize("is_verl", [True, False])
def test_a_wrong_update_is_blamed_before_the_stages_that_read_it(rig, is_verl):
    def before(step, _stage, _model, optimizer):
        optimizer.param_groups[0]["lr"] = 0.004 if step == STEPS - 1 else 0.003

    job, steps = Job(rig, is_verl=is_verl), [STEPS - 1, STEPS]
    report = verdict("compare", job.run("good", steps), job.run("bad", steps, before=before))

    step = f"step_{STEPS - 1}/" * is_verl
    assert report["first"]["stage"] == f"{step}actor_update"
    if is_verl:
        assert list(verdicts_of(report).values()) == [False, False, True, True, False, True]


def test_a_stage_that_diverges_late_still_accounts_for_its_earlier_updates(rig):
    def before(step, stage, model, _optimizer):
        if (step, stage) == (STEPS, "actor_update"):
            model[0].bias.data.add_(1)

    job, steps = Job(rig, is_verl=False), [STEPS - 1, STEPS]
    report = verdict("compare", job.run("good", steps), job.run("bad", steps, before=before))

    assert verdicts_of(report) == dict(zip(STAGES, (False, False, True), strict=True))


def test_a_difference_that_no_recorded_update_explains_leaves_no_verdict(rig):
    job = Job(rig)
    good = job.run("good", [STEPS])
    spoilt = job.run("spoilt", [STEPS], before=spoil_a_weight(STEPS, STAGES[1]))
    assert list(verdicts_of(verdict("compare", good, spoilt)).values()) == [False, None, False]

    job.folder = rig.folder / "without_updates"
    report = verdict("compare", *(job.run(name, [STEPS], STAGES[:2]) for name in ("good", "bad")))
    assert list(verdicts_of(report).values()) == [None, False]
    assert "no stage that was compared updates it" in str(report["stages"][0]["gaps"])


@pytest.mark.parametrize("is_verl", [True, False])
def test_nan_names_the_first_stage_that_has_one(rig, is_verl):
    def before(step, stage, model, _optimizer):
        if (step, stage) == (2, "actor_update"):
            model[3].bias.data[0] = torch.nan

    job = Job(rig, is_verl=is_verl)
    good, bad = job.run("good", [1, 2, 3]), job.run("bad", [1, 2, 3], before=before)

    assert verdict("nan", good)["found"] is False
    assert verdict("nan", bad)["folder"] == "step_2/" * is_verl + "actor_update"
    assert verdict("nan", bad, "--step", int(is_verl))["found"] is False
    assert "No stage" in tensortap("nan", bad, "--step", 9, status=2).stderr
    tensortap("overflow_check", "-i", bad, "-o", rig.folder / "out", status=0)
    assert len(list(rig.folder.glob("out/*.json"))) == 1
