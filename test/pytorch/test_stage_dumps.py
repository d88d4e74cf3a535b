"""The calls by which RL frameworks and inference engines drive the debugger."""

import json
import os
import shutil

import pytest
import torch

from support.pytorch.rig import describes, mlp, train_step
from tensortap import UsageError
from tensortap.pytorch import PrecisionDebugger

LAYERS = [f"Module.{name}.forward.0" for name in ("0.Linear", "1.ReLU", "2.Linear")]


def run_stage(debugger, path, model):
    debugger.service.config.dump_path = str(path)
    debugger.start(model)
    batch = torch.randn(3, 4)
    model(batch)
    debugger.stop()
    debugger.service.reset_status()
    return batch


def holds_pass(rig, path, batch, step=0):
    rig.dump_path = path
    assert list(rig.records(step)) == LAYERS
    assert rig.read("manifest", step)["complete"]
    return describes(rig.records(step)[LAYERS[0]]["input_args"][0], batch)


def edit(rig, **settings):
    """Replaces the file as editors do, so that the change shows whatever the clock says."""
    kept = (rig.folder / "config.json").rename(rig.folder / "config.old")
    rig.config(**settings)
    kept.unlink()


def run_passes(debugger, model, count=1, **options):
    for _ in range(count):
        debugger.start(model, **options)
        model(torch.randn(3, 4))
        debugger.stop()
        debugger.step()


@pytest.mark.quick
def test_each_stage_is_a_whole_dump(rig, capfd):
    debugger, actor, reference = rig.debugger(level="L0"), mlp(), mlp()
    batches = {}
    for step in range(10):  # That makes more folders than the daemon keeps open.
        for stage, model in (("old", actor), ("reference", reference)):
            path = rig.folder / f"step_{step}" / stage
            batches[path] = run_stage(debugger, path, model)
            actor(torch.randn(3, 4))
    for path, batch in batches.items():
        assert holds_pass(rig, path, batch)
        assert [each.name for each in path.glob("[!.]*")] == ["step0"]
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_a_stage_that_recurs_goes_on_in_its_folder(rig, transport):
    os.environ["TENSORTAP_TRANSPORT"] = transport
    debugger, model, batches = rig.debugger(level="L0"), mlp(), {}
    for step in range(3):
        for stage in ("actor", "critic"):
            batches[stage, step] = run_stage(debugger, rig.folder / stage, model)
        debugger.step()
    for (stage, step), batch in batches.items():
        assert holds_pass(rig, rig.folder / stage, batch, step)
        rig.command("verify", rig.folder / stage)


def test_a_new_path_ends_the_stage_without_a_reset(rig):
    debugger, model, batches = rig.debugger(level="L0"), mlp(), torch.randn(2, 3, 4)
    for name, batch in zip("ab", batches, strict=True):
        debugger.service.config.dump_path = rig.folder / name
        debugger.start(model)
        model(batch)
    debugger.stop()
    assert holds_pass(rig, rig.folder / "a", batches[0])
    assert holds_pass(rig, rig.folder / "b", batches[1])


def test_a_stage_that_is_repeated_in_one_step_overwrites_nothing(rig):
    debugger, model, path = rig.debugger(level="L0"), mlp(), rig.dump_path
    first, second = (run_stage(debugger, path, model) for _ in range(2))
    assert holds_pass(rig, path, first)
    assert holds_pass(rig, path / "diverted/1", second)


def test_a_stage_with_an_unusable_path_is_left_out(rig, capfd):
    debugger, model, path = rig.debugger(level="L0"), mlp(), rig.dump_path
    first = run_stage(debugger, path, model)
    run_stage(debugger, rig.folder / "config.json/below", model)
    last = run_stage(debugger, rig.folder / "last", model)
    assert "config.json/below can be used" in capfd.readouterr().err
    assert holds_pass(rig, path, first)
    assert not (path / "diverted").exists()
    assert holds_pass(rig, rig.folder / "last", last)


def test_a_new_path_keeps_a_dump_that_was_ordered(rig):
    debugger, model = rig.debugger(level="L0", dump_enable=False), mlp()
    run_stage(debugger, rig.folder / "a", model)
    step = json.loads(rig.command("dump", "--next", "1", "--json").stdout)["first_step"]
    for _ in range(step + 2):
        for stage in "ab":
            run_stage(debugger, rig.folder / stage, model)
        debugger.step()
    written = sorted(str(each.relative_to(rig.folder)) for each in rig.folder.glob("*/step*"))
    assert written == [f"a/step{step}", f"b/step{step}"]


def test_the_members_of_the_service(rig):
    service, model = rig.debugger(step=[1]).service, mlp()
    assert service.config.dump_path == str(rig.dump_path)
    seen = []
    for _ in range(3):
        PrecisionDebugger.start(model)
        seen.append((service.current_iter, service.first_start, service.should_stop_service))
        PrecisionDebugger.step()
    assert seen == [(0, True, False), (1, False, False), (2, False, True)]
    service.first_start = True
    assert PrecisionDebugger().service.first_start
    with pytest.raises(AttributeError):
        service.config.level = "L0"
    with pytest.raises(UsageError, match="dump_path is 3"):
        service.config.dump_path = 3


def test_the_fifth_argument_may_be_the_steps(rig):
    run_passes(PrecisionDebugger(None, "statistics", rig.dump_path, "L0", ["1-2"]), mlp(), 4)
    assert rig.folders() == ["step1/rank", "step2/rank"]


def test_rank_id_names_the_folder_and_is_what_the_config_selects(rig):
    debugger, model = rig.debugger(rank=[5]), mlp()
    run_passes(debugger, model, rank_id=4)
    run_passes(debugger, model, rank_id=5)
    run_passes(debugger, model)
    assert rig.folders() == ["step1/rank5", "step2/rank5"]
    with pytest.raises(UsageError, match="rank_id is -1"):
        debugger.start(model, rank_id=-1)


def test_rank_ids_need_not_begin_at_0(rig):
    config = rig.config()
    rig.run_ranks(lambda rank: run_passes(PrecisionDebugger(config), mlp(), 2, rank_id=4 + rank))
    assert rig.folders() == [f"step{step}/rank{rank}" for step in (0, 1) for rank in (4, 5)]
    rig.command("nan", rig.dump_path)
    rig.command("compare", rig.dump_path, rig.dump_path)
    rig.command("verify", rig.dump_path)

    shutil.rmtree(rig.rank_folder(1, 5))
    assert "lacks rank 5 of the job" in rig.command("nan", rig.dump_path, status=2).stdout
    shutil.rmtree(rig.rank_folder(0, 5))
    assert "only rank 4 of a job of 2" in rig.command("nan", rig.dump_path, status=2).stdout


def test_the_flight_recorder_does_not_hold_a_discarded_step(rig):
    debugger, model = rig.debugger(level="L0", task="flight", window=2), mlp()
    batches = torch.randn(3, 3, 4)
    for batch in batches:
        debugger.start(model)
        model(batch)
        debugger.step()
        debugger.start(model)
        model(torch.zeros(3, 4))
        debugger.step(dump=False)
    rig.command("dump", "--last", 2)
    assert sorted(path.name for path in rig.dump_path.glob("[!.]*")) == ["step1", "step2"]
    assert all(holds_pass(rig, rig.dump_path, batches[step], step) for step in (1, 2))


@pytest.mark.parametrize("task", ["statistics", "tensor"])
def test_a_discarded_step_leaves_nothing(rig, task):
    debugger, model, batches = rig.debugger(level="L0", task=task), mlp(), torch.randn(2, 3, 4)
    for batch in batches:
        debugger.start(model)
        train_step(model, torch.full((3, 4), torch.nan))
        debugger.step(dump=False)
        debugger.start(model)
        model(batch)
        debugger.step()
    debugger.start(model)
    debugger.step(dump=False)
    assert sorted(path.name for path in rig.dump_path.glob("[!.]*")) == ["step0", "step1"]
    assert all(holds_pass(rig, rig.dump_path, batches[step], step) for step in range(2))
    assert [rig.read("manifest", step)["previous_step"] for step in range(2)] == [None, 0]
    assert "NaN at" not in rig.command("status").stdout


@pytest.mark.quick
def test_an_edited_file_applies_from_the_next_pass(rig):
    debugger, model = rig.debugger(level="L0", dump_enable=False), mlp()
    run_passes(debugger, model)
    edit(rig, level="L0", dump_enable=True)
    run_passes(debugger, model)
    debugger.start(model)
    edit(rig, level="L1", dump_enable=True, list=["relu"])
    run_passes(debugger, model, 2)
    edit(rig, level="L1", dump_enable=False)
    run_passes(debugger, model)
    edit(rig, level="L1")
    run_passes(debugger, model)
    assert rig.folders() == ["step1/rank", "step2/rank", "step3/rank"]
    assert list(rig.records(1)) == list(rig.records(2)) == LAYERS
    assert list(rig.records(3)) == ["Functional.relu.0.forward"]


def test_a_broken_file_stops_recording_until_it_is_mended(rig, capfd):
    debugger, model = rig.debugger(dump_enable=True), mlp()
    run_passes(debugger, model)
    edit(rig, dump_enable=True, level="L7")
    run_passes(debugger, model, 2)
    edit(rig, dump_enable=True, level="L2")
    run_passes(debugger, model)
    edit(rig, dump_enable=True)
    run_passes(debugger, model)
    (rig.folder / "config.json").unlink()
    run_passes(debugger, model)
    assert rig.folders() == ["step0/rank", "step4/rank", "step5/rank"]
    errors = capfd.readouterr().err
    assert (errors.count('"L7"'), errors.count("switched to level L2")) == (1, 1)


def test_a_file_without_dump_enable_is_read_only_once(rig):
    debugger, model = rig.debugger(level="L0"), mlp()
    edit(rig, dump_enable=False)
    run_passes(debugger, model)
    assert list(rig.records()) == LAYERS


def test_an_edit_keeps_the_scripts_path(rig):
    debugger, model = rig.debugger(level="L1", dump_enable=True), mlp()
    run_stage(debugger, rig.folder / "stage", model)
    shutil.rmtree(rig.dump_path)
    debugger.step()
    edit(rig, level="L0", dump_enable=True)
    batch = run_stage(debugger, rig.folder / "stage", model)
    assert not rig.dump_path.exists()
    assert holds_pass(rig, rig.folder / "stage", batch, step=1)
