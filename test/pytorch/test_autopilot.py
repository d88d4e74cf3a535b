"""What the preload shim records of a script that calls nothing of ours."""

import contextlib
import json
import multiprocessing
import os
import threading

import pytest
import torch
from torch import nn

from support.pytorch.rig import mlp, torch_is_at_least
from support.waiting import eventually, said
from tensortap.pytorch import PrecisionDebugger
from tensortap.pytorch._loop import watch_training_loop


def preload(rig, level="mix", **variables):
    os.environ["TENSORTAP_CONFIG"] = json.dumps({"dump_path": str(rig.dump_path), "level": level})
    os.environ.update({f"TENSORTAP_{name.upper()}": value for name, value in variables.items()})
    watch_training_loop()


def in_a_process(body, status=0):
    process = multiprocessing.get_context("fork").Process(target=body)
    process.start()
    process.join()
    assert process.exitcode == status


def comparable(file):
    """Leaves out where the step began and ended, which a script has only if it marks its steps."""
    if file.stem not in {"state", "dump", "manifest"}:
        return file.read_text()
    # The batch's own operators shift the numbers of events, and are the producers of the batch.
    shifted = {"begin", "end", "order", "from"}
    content = json.loads(
        file.read_text(),
        parse_constant=str,
        object_hook=lambda members: {k: v for k, v in members.items() if k not in shifted},
    )
    if file.stem == "dump":
        return list(content["data"].items())
    if file.stem == "manifest":
        return content | {"files": {each["name"] for each in content["files"]} - {"calls.json"}}
    has_update = any(name.startswith("Optimizer.") for name in content["data"])
    at_borders = ("Environment.",) if has_update else ("Environment.", "Parameter.", "Buffer.")
    for name, entry in content["data"].items():
        stack = content["stacks"].get(str(entry["tensortap"].pop("stack", None)))
        entry["stack"] = None if name.startswith(at_borders) else stack
    return list(content["data"].items())


def matches_the_explicit_api(rig, script, **variables):
    """`script(record)` wraps each step in `record(model)`, which under the shim does nothing."""

    def run(is_preloaded):
        torch.manual_seed(0)
        if is_preloaded:
            preload(rig, **variables)
            record = lambda _: contextlib.nullcontext()  # noqa: E731
        else:
            record = rig.debugger().record
        script(record)

    dumps = []
    for is_preloaded in (False, True):
        rig.dump_path = rig.folder / f"dump{is_preloaded}"
        in_a_process(lambda is_preloaded=is_preloaded: run(is_preloaded))
        # Only the explicit API records the operators that make a batch before the model's call.
        files = sorted(f for f in rig.dump_path.glob("step*/*/*.json") if f.stem != "calls")
        dumps.append({str(file.relative_to(rig.dump_path)): comparable(file) for file in files})
    assert list(dumps[0]) == list(dumps[1]) != []
    for name, text in dumps[0].items():
        assert dumps[1][name] == text, name
    return len(rig.folders())


def sgd(*models):
    return torch.optim.SGD([each for model in models for each in model.parameters()], lr=0.1)


class Generator(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.norm = mlp(), nn.LayerNorm(2)

    def generate(self, batch):
        return self.norm(self.body(batch))


@pytest.mark.quick
def test_training_with_accumulation_transforms_and_a_loss_module(rig):
    def script(record):
        model, transform, criterion = mlp(), nn.Sequential(nn.Tanh()), nn.MSELoss()
        average = torch.optim.swa_utils.AveragedModel(model)
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(3):
            batches = [transform(torch.randn(3, 4)) for _ in range(2)]
            with record(model):
                for batch in batches:
                    criterion(model(batch), torch.zeros(3, 2)).backward()
                optimizer.step()
            optimizer.zero_grad()
            average.update_parameters(model)

    assert matches_the_explicit_api(rig, script) == 3


def test_inference_takes_a_step_at_each_forward(rig):
    def script(record):
        model = mlp()
        for _ in range(3):
            with torch.no_grad(), record(model):
                result = model(torch.randn(3, 4))
            result.argmax()

    assert matches_the_explicit_api(rig, script) == 3


def test_a_model_whose_parts_alone_are_called_keeps_their_names(rig):
    def script(record):
        model = Generator()
        for _ in range(2):
            with record(model):
                model.generate(torch.randn(3, 4)).sum().backward()

    assert matches_the_explicit_api(rig, script) == 2
    assert "Module.body.0.Linear.backward.0" in rig.records(step=1)


def test_models_that_are_trained_together_are_numbered_as_a_list(rig):
    def script(record):
        decoder, encoder = nn.Sequential(nn.Linear(2, 2)), mlp()
        optimizers = [sgd(encoder), sgd(decoder)]
        for _ in range(2):
            with record([encoder, decoder]):
                decoder(encoder(torch.randn(3, 4))).sum().backward()
                for optimizer in optimizers:
                    optimizer.step()

    assert matches_the_explicit_api(rig, script) == 2


def test_checkpointing_and_a_closure_begin_no_step(rig):
    def script(record):
        model = mlp()
        optimizer = torch.optim.LBFGS(model.parameters(), max_iter=2)
        batch = torch.randn(3, 4)

        def closure():
            loss = torch.utils.checkpoint.checkpoint(model, batch, use_reentrant=False).sum()
            loss.backward()
            return loss

        for _ in range(2):
            with record(model):
                optimizer.step(closure)

    assert matches_the_explicit_api(rig, script) == 2


@pytest.mark.skipif(not torch_is_at_least(2, 3), reason="the scaler needs a GPU")
def test_a_step_that_the_loss_scaler_skips_still_counts(rig):
    def script(record):
        model, scaler = mlp(), torch.amp.GradScaler("cpu")
        optimizer = sgd(model)
        for factor in (1, float("inf"), 1):
            optimizer.zero_grad()
            with record(model):
                scaler.scale(model(torch.randn(3, 4)).sum() * factor).backward()
                scaler.step(optimizer)
            scaler.update()
        assert scaler.get_scale() == 2**15

    assert matches_the_explicit_api(rig, script) == 3


@pytest.mark.parametrize("name", ["model.body", "Sequential"])
def test_the_root_and_the_step_can_be_chosen(rig, name):
    def script(record):
        model = Generator()
        optimizer = sgd(model)
        for _ in range(2):
            with torch.no_grad(), record(model.body):
                model.generate(torch.randn(3, 4))
        del optimizer

    assert matches_the_explicit_api(rig, script, model=name, step_at="Forward") == 2


def test_a_root_that_is_not_found_is_reported(rig, capfd):
    preload(rig, model="modle")

    mlp()(torch.ones(4))

    said(capfd, "--model modle", "Sequential")


def test_steps_can_follow_the_loaders_batches_from_a_given_number(rig):
    preload(rig, step_at="batch", init_step="40")
    model = mlp()
    optimizer = sgd(model)

    for batch in torch.utils.data.DataLoader(torch.randn(2, 4)):
        for _ in range(2):
            model(batch).sum().backward()
            optimizer.step()

    assert rig.folders() == ["step40/rank", "step41/rank"]
    assert "Module.0.Linear.forward.1" in rig.records(step=41)


@pytest.mark.host_only("a forked worker can't use a device")
def test_a_loaders_worker_that_calls_a_model_does_not_attach(rig):
    preload(rig)
    embed = mlp().requires_grad_(False)

    batches = list(
        torch.utils.data.DataLoader(
            torch.randn(2, 4),
            num_workers=1,
            collate_fn=lambda rows: embed(rows[0]),
            multiprocessing_context="fork",
        )
    )

    assert len(batches) == 2
    assert not rig.dump_path.exists()


def test_optimizers_that_take_turns_each_end_a_step(rig):
    preload(rig, level="L0")
    generator, critic = mlp(), nn.Sequential(nn.Linear(2, 1))

    for optimizer in [sgd(critic), sgd(generator)] * 2:
        critic(generator(torch.randn(3, 4))).sum().backward()
        optimizer.step()

    eventually(lambda: len(rig.folders()) == 4)
    assert {"Module.0.2.Linear.forward.0", "Module.1.0.Linear.forward.0"} <= set(rig.records(2))


def test_a_frozen_teacher_leaves_the_plain_names_to_the_student(rig):
    preload(rig, level="L0")
    teacher, student = nn.Sequential(nn.Linear(4, 2)), Generator()
    optimizer = sgd(student)

    for _ in range(2):
        (teacher(torch.ones(4)) - student.generate(torch.ones(4))).sum().backward()
        optimizer.step()

    for step in range(2):
        assert {"Module.1.0.Linear.forward.0", "Module.norm.LayerNorm.forward.0"} <= set(
            rig.records(step)
        )


def test_a_script_without_modules_is_stepped_by_its_optimizer(rig):
    preload(rig, level="L1")
    weight = torch.ones(3, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.1)

    for _ in range(3):
        torch.tanh(weight).sum().backward()
        optimizer.step()

    assert "Torch.tanh.0.backward" in rig.records(step=2)


@pytest.mark.parametrize("whole_step", [False, True])
def test_compiled_code_is_stepped_with_the_same_graphs(rig, whole_step):
    def train(is_preloaded):
        if is_preloaded:
            preload(rig)
        graphs = []
        model = mlp()
        optimizer = sgd(model)

        def backend(graph, _inputs):
            graphs.append(len(graph.graph.nodes))
            return graph.forward

        forward = model if whole_step else torch.compile(model, backend=backend)

        def step(batch):
            forward(batch).sum().backward()
            optimizer.step()

        step = torch.compile(step, backend=backend) if whole_step else step
        for _ in range(3):
            step(torch.randn(3, 4))
        (rig.folder / f"graphs{is_preloaded}").write_text(str(graphs))

    for is_preloaded in (False, True):
        in_a_process(lambda is_preloaded=is_preloaded: train(is_preloaded))

    assert (
        (rig.folder / "graphsTrue").read_text() == (rig.folder / "graphsFalse").read_text() != "[]"
    )
    assert rig.folders()[:3] == ["step0/rank", "step1/rank", "step2/rank"]


def test_threads_that_serve_one_model_leave_whole_steps(rig):
    preload(rig, level="L0")
    model = mlp()

    def serve():
        with torch.no_grad():
            for _ in range(10):
                model(torch.ones(4))

    threads = [threading.Thread(target=serve) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

    steps = range(len(rig.folders()))
    assert sum(len(rig.records(step)) for step in steps) == 3 * 10 * 3
    assert all(rig.read("manifest", step)["complete"] for step in steps)


def test_an_exception_reaches_the_script_and_the_next_step_is_recorded(rig):
    preload(rig)
    model = mlp()

    with torch.no_grad():
        with pytest.raises(RuntimeError, match="shapes"):
            model(torch.ones(5))
        model(torch.ones(4))

    assert "output" in rig.records(step=1)["Module.2.Linear.forward.0"]


def test_a_debugger_that_is_made_late_takes_over(rig):
    preload(rig)
    model = mlp()
    model(torch.ones(4))

    debugger = PrecisionDebugger(dump_path=rig.folder / "own", level="L0")
    with debugger.record(model):
        model(torch.ones(4))
        model(torch.ones(4))

    assert rig.folders() == ["step0/rank"]
    assert rig.read("manifest")["complete"]
    rig.dump_path = rig.folder / "own"
    assert (rig.folders(), len(rig.records())) == (["step0/rank"], 6)


def test_the_launchers_rank_names_the_folder_before_any_process_group(rig):
    os.environ.update(RANK="3", WORLD_SIZE="4")
    model = mlp()

    with rig.debugger(rank=[3]).record(model):
        model(torch.ones(4))

    assert rig.folders() == ["step0/rank3"]
