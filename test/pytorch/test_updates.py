"""What state.json says of each optimizer step."""

import copy
import gc
import itertools
import math
import pickle
import random
import weakref

import pytest
import torch
from torch import nn

from support.descriptions import assert_same
from support.forks import in_fork
from support.pytorch.rig import describes, mlp, torch_is_at_least, train_step
from support.pytorch.simulated_gpu import Gpu
from support.pytorch.transformer import bits, loss_of, make_training
from support.pytorch.updates import (
    add_up_to,
    describes_step,
    new_scaler,
    parameter_names,
    preload,
    snapshot,
    updates,
)
from tensortap._control.debugger import _Process
from tensortap.pytorch import _parts

NAMES = ["0.weight", "0.bias", "2.weight", "2.bias"]


def sgd(model, **options):
    return torch.optim.SGD(model.parameters(), 0.1, **options)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("level", "form"), [("state", "single"), ("L0", "foreach"), ("L1", "fused"), ("mix", "single")]
)
def test_a_step_of_adamw_after_accumulation_and_clipping(rig, level, form):
    if form == "fused" and not torch_is_at_least(2, 4):
        pytest.skip("this torch has no fused optimizer for the CPU")
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 2))
    groups = [{"params": model[:2].parameters()}, {"params": model[2].parameters(), "lr": 0.5}]
    optimizer = torch.optim.AdamW(groups, 0.1, **{} if form == "single" else {form: True})
    with rig.debugger(level=level).record(None if level == "L1" else model):
        train_step(model)
        train_step(model)
        norm = torch.cat([each.grad.flatten() for each in model.parameters()]).norm()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        before = snapshot(model)
        optimizer.step()

    entries = updates(rig)
    buffers = {f"Buffer.{name}.0": each for name, each in model.named_buffers()}
    parameters = [f"Parameter.{name}.0" for name in before]
    assert list(entries) == [
        "Clipping.0",
        "Optimizer.AdamW.0",
        *buffers,
        *parameters,
        "Step.AdamW.0",
    ]
    assert describes_step(entries, before, model, optimizer)
    assert all(describes(entries[name]["value"], each) for name, each in buffers.items())
    clipping, settings = entries["Clipping.0"], entries["Optimizer.AdamW.0"]
    assert clipping["norm"]["Max"] == pytest.approx(norm.item())
    assert (clipping["max_norm"], clipping["norm_type"]) == (0.5, 2)
    keys = ("lr", "betas", "eps", "weight_decay", "parameters")
    assert [[group[key] for key in keys] for group in settings["groups"]] == [
        [0.1, [0.9, 0.999], 1e-8, 0.01, ["0.weight", "0.bias", "1.weight", "1.bias"]],
        [0.5, [0.9, 0.999], 1e-8, 0.01, ["2.weight", "2.bias"]],
    ]
    assert (settings["tied"], settings["unoptimized"], settings["loss_scale"]) == ([], [], None)
    assert entries["Step.AdamW.0"]["skipped"] is False
    stack = rig.read("state")["stacks"][str(entries[parameters[0]]["tensortap"]["stack"])]
    assert next(frame for frame in stack if __file__ in frame).endswith("optimizer.step()")


def test_the_optimizer_may_be_made_late_and_step_after_stop(rig):
    model, debugger = mlp(), rig.debugger(step=[1])

    class Late(torch.optim.SGD):
        def step(self):
            return super().step()

    for step in range(3):
        debugger.start(model)
        optimizer = Late(model.parameters(), 0.1, momentum=0.9)
        train_step(model)
        debugger.stop()
        before = snapshot(model)
        optimizer.step()
        debugger.step()
        if step == 1:
            assert describes_step(updates(rig, 1), before, model, optimizer)
    assert rig.folders() == ["step1/rank"]
    assert parameter_names(updates(rig, 1)) == NAMES


def test_ties_and_parameters_in_no_optimizer_or_no_model(rig):
    model = nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(6)))
    model[1].weight = model[0].weight
    model[3].requires_grad_(False)
    temperature = nn.Parameter(torch.ones(()))
    first = torch.optim.SGD([model[0].weight, temperature, model[5].weight], 0.1)
    second = torch.optim.Adam(model[4].parameters())
    model.register_buffer("count", torch.ones(1))
    with rig.debugger(level="state").record(model):
        (model[:5](torch.randn(3, 4)) / temperature).sum().backward()
        first.step()
        second.step()

    entries = updates(rig)
    for name in ("Optimizer.SGD.0", "Optimizer.Adam.0"):
        assert entries[name]["tied"] == [["0.weight", "1.weight"]]
        assert entries[name]["unoptimized"] == ["2.weight"]
    lone = "optimizer0.group0.1"
    trained = ["0.weight", lone, "5.weight", "4.weight"]
    assert parameter_names(entries) == ["2.weight", "3.weight", *trained]
    assert [name for name in entries if name.startswith("Buffer.")] == ["Buffer.count.0"]
    assert describes(entries[f"Parameter.{lone}.0"]["new_weight"], temperature)
    forgotten, frozen = entries["Parameter.2.weight.0"], entries["Parameter.3.weight.0"]
    assert describes(forgotten["gradient"], model[2].weight.grad)
    assert describes(frozen["weight"], model[3].weight)
    assert "new_weight" not in forgotten
    assert frozen["gradient"] is entries["Parameter.5.weight.0"]["gradient"] is None


def test_wrappers_leave_no_trace_in_names(rig):
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    model = mlp()
    model[0] = checkpoint_wrapper(model[0])
    model[2] = torch.compile(model[2], backend="eager")
    model.module = nn.LayerNorm(2)  # This is the user's own name.
    with rig.debugger(level="state").record(nn.DataParallel(model)):
        sgd(model).step()
    assert parameter_names(updates(rig)) == [*NAMES, "module.weight", "module.bias"]


@pytest.mark.parametrize("by_keyword", [False, True])
def test_the_gradient_is_that_of_the_closures_first_call(rig, by_keyword):
    model, batch, seen = mlp(), torch.randn(3, 4), []
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3)

    def closure():
        optimizer.zero_grad()
        loss = train_step(model, batch)
        seen.append(snapshot(model))
        return loss

    with rig.debugger(level="state").record(model):
        optimizer.step(closure=closure) if by_keyword else optimizer.step(closure)
    assert len(seen) > 1
    for name, parameter in model.named_parameters():
        entry = updates(rig)[f"Parameter.{name}.0"]
        assert describes(entry["weight"], seen[0][name][0])
        assert describes(entry["gradient"], seen[0][name][1])
        assert describes(entry["new_weight"], parameter)


def test_the_gradient_is_read_after_hooks_and_before_the_optimizer_changes_it(rig):
    model, before = mlp(), {}
    optimizer = sgd(model, momentum=0.9, nesterov=True, foreach=True)

    def halve(*_call):
        for each in model.parameters():
            each.grad /= 2
        before.update(snapshot(model))

    optimizer.register_step_pre_hook(halve)
    with rig.debugger(level="state").record(model):
        train_step(model)
        optimizer.step()
    assert describes_step(updates(rig), before, model, optimizer)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("is_preloaded", [False, True])
def test_a_loss_scaler_unscales_or_skips(rig, fused, is_preloaded):
    scaler = new_scaler(1024)
    debugger = preload(rig.dump_path) if is_preloaded else rig.debugger(level="state")
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters(), fused=fused)
    for step, factor in enumerate((math.inf, 1)):
        if debugger:
            debugger.start(model)
        optimizer.zero_grad()
        scaler.scale(model(torch.randn(3, 4)).sum() * factor).backward()
        scale = scaler.get_scale()
        before = {name: (w, g / scale) for name, (w, g) in snapshot(model).items()}
        scaler.step(optimizer)
        scaler.update()
        if debugger:
            debugger.step()

        entries = updates(rig, step)
        assert entries["Optimizer.Adam.0"]["loss_scale"]["Max"] == scale == 1024 >> step
        skipped = entries["Step.Adam.0"]["skipped"]
        assert bool(skipped["Max"] if fused else skipped) == (step == 0)
        if step == 0:
            assert entries["Parameter.2.bias.0"]["gradient"]["tensortap"]["inf"] == 2
            assert entries["Parameter.2.bias.0"]["update"]["estimated_norm"] == 0
    assert describes_step(entries, before, model, optimizer)


def test_accelerates_wrapper_is_recorded_only_when_it_updates(rig):
    accelerate = pytest.importorskip("accelerate")
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
    model = mlp()
    model, optimizer = accelerator.prepare(model, sgd(model, momentum=0.9))
    with rig.debugger(level="state").record(model):
        for _ in range(2):
            with accelerator.accumulate(model):
                accelerator.backward(model(torch.randn(3, 4)).sum())
                before = snapshot(model)
                optimizer.step()
                optimizer.zero_grad()
    entries = updates(rig)
    assert list(entries) == ["Optimizer.SGD.0", *(f"Parameter.{n}.0" for n in NAMES), "Step.SGD.0"]
    assert describes_step(entries, before, model, optimizer)


def test_the_preloaded_step_ends_after_the_entries_of_a_subclass(rig):
    class Loud(torch.optim.SGD):
        def step(self):
            return super().step()

    preload(rig.dump_path)
    model = mlp()
    sgd(mlp())  # torch now runs the hooks in SGD's step too.
    gc.collect()
    optimizer = Loud(model.parameters(), 0.1)
    train_step(model)
    before = snapshot(model)
    optimizer.step()
    assert describes_step(updates(rig), before, model, optimizer)


def test_a_compiled_step_is_recorded_and_is_not_compiled_again(rig):
    graphs = []

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph

    model, debugger = mlp(), rig.debugger(level="state", step=[2])
    optimizer = torch.optim.Adam(model.parameters(), foreach=True)
    update = torch.compile(lambda: optimizer.step(), backend=backend)  # noqa: PLW0108
    counts = []
    for step in range(4):
        with debugger.record(model):
            train_step(model)
            before = snapshot(model)
            update()
        counts.append(len(graphs))
        if step == 2:
            assert describes_step(updates(rig, 2), before, model, optimizer)
    assert counts[1] == counts[3] > 0


def test_the_run_keeps_its_bits_and_its_objects(rig):
    def run(record):
        model, optimizer = make_training(dropout=0.1)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
        for _ in range(2):
            with record(model):
                optimizer.zero_grad()
                optimizer.step(lambda: loss_of(model).backward())
                nn.utils.clip_grad_norm_(model.parameters(), 0.1)
                optimizer.step()
                schedule.step()
                names = [*vars(optimizer), *vars(model), *vars(model.head.weight)]
                assert b"tensortap" not in pickle.dumps((model, optimizer))
        return bits(model), names

    plain = run(lambda _: torch.enable_grad())
    assert run(rig.debugger(level="state").record) == plain
    assert "Parameter.head.bias.1" in updates(rig, 1)


def test_nothing_is_kept_alive_while_the_step_is_open(rig):
    model, debugger = mlp(), rig.debugger(level="state")
    optimizer = sgd(model, momentum=0.9)
    debugger.start(model)
    train_step(model)
    optimizer.step()
    references = [weakref.ref(each) for each in (model, optimizer, model[0].weight)]
    del model, optimizer
    gc.collect()
    assert [each() for each in references] == [None] * 3


def test_an_optimizers_error_is_its_own_and_ours_goes_to_the_manifest(rig):
    class Odd(torch.optim.Optimizer):
        def step(self, model, fails=False):
            assert isinstance(model, nn.Module)
            if fails:
                raise KeyError("mine")

    model, debugger = mlp(), rig.debugger(level="state")
    loop = []
    loop.append(loop)
    optimizer = Odd(model.parameters(), {"loop": loop, "rule": print, "lr": torch.tensor(0.5)})
    with debugger.record(model):
        with pytest.raises(KeyError, match="mine"):
            optimizer.step(model, fails=True)
        optimizer.step(model)
    entries = updates(rig)
    settings = {"loop": [[[None]]], "rule": None, "lr": 0.5, "parameters": NAMES}
    assert entries["Optimizer.Odd.1"]["groups"] == [settings]
    assert [name for name in entries if name.startswith("Step.")] == ["Step.Odd.0"]

    optimizer.state = "broken"
    with debugger.record(model):
        optimizer.step(model)
    (missing,) = rig.read("manifest", 1)["missing"]
    assert "An optimizer's step was not fully recorded" in missing["detail"]


def test_device_tensors_give_the_same_entries_and_nothing_waits(rig, library):
    gpu, first, batch = Gpu(library), mlp(), torch.randn(3, 4)
    debugger = gpu.debugger(rig, level="state")
    for gpu.holds_tensors in (False, True):
        model = copy.deepcopy(first)
        debugger.start(model)
        train_step(model, batch)
        debugger.stop()
        waits = gpu["waits"]
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        torch.optim.Adam(model.parameters()).step()
        assert gpu["waits"] == waits
        debugger.step()
    host, device = updates(rig, 1), updates(rig, 2)
    for name in (name for name in host if name.startswith("Parameter.")):
        norms = [each[name].pop("update")["estimated_norm"] for each in (host, device)]
        assert norms[1] == pytest.approx(norms[0], 1e-3)
    assert_same(host, device)


@pytest.mark.quick
def test_flat_parts_of_any_shape_add_up(rig):
    draw, debugger, cases = random.Random(0), rig.debugger(level="state"), []
    debugger.start()
    recorder = _Process.controllers["pytorch"]._attached
    for _ in range(200):
        whole = torch.randn([draw.randint(1, 6) for _ in range(draw.randint(1, 4))])
        cuts = sorted({0, whole.numel(), *draw.choices(range(whole.numel()), k=3)})
        runs = itertools.pairwise(cuts)
        parts = [_parts.as_part_of(whole, whole.view(-1)[a:b], a) for a, b in runs]
        recorder.send_state("Case", {"whole": whole, "parts": parts})
        cases.append(whole)
    debugger.step()
    entries = rig.read("state")["data"]
    for index in range(len(cases)):
        assert add_up_to(entries[f"Case.{index}"]["parts"], entries[f"Case.{index}"]["whole"])


@pytest.mark.parametrize("layout", ["ddp", "zero", "fsdp2"])
def test_ranks_record_the_same_step_as_one_process(rig, layout):
    if layout == "fsdp2" and not torch_is_at_least(2, 6):
        pytest.skip("this torch has no FSDP2")
    from torch.distributed.optim import ZeroRedundancyOptimizer

    def train(model, optimizer, rows):
        batch = torch.linspace(-1, 1, 16).view(4, 4)[rows]
        with rig.debugger(level="state").record(model):
            model(batch).square().mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.01)
            optimizer.step()

    def on_rank(rank):
        model = copy.deepcopy(first)
        if layout == "fsdp2":
            mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (2,))
            torch.distributed.fsdp.fully_shard(model, mesh=mesh)
        else:
            model = nn.parallel.DistributedDataParallel(model)
        optimizer = torch.optim.Adam(model.parameters())
        if layout == "zero":
            optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)
        train(model, optimizer, slice(2 * rank, 2 * rank + 2))

    first = mlp()
    in_fork(train, first, torch.optim.Adam(first.parameters()), slice(4))
    whole = updates(rig)
    rig.dump_path = rig.folder / "ranks"
    rig.run_ranks(on_rank)
    ranks = [updates(rig, rank=rank) for rank in (0, 1)]
    assert list(ranks[0]) == list(ranks[1]) == list(whole)
    for name in (f"Parameter.{each}.0" for each in NAMES):
        entries = [each[name] for each in ranks]
        for copies in [entries] if layout == "fsdp2" else zip(entries):
            for key in ("weight", "gradient", "new_weight"):
                assert add_up_to([each[key] for each in copies], whole[name][key])
        moments = [each["state"]["exp_avg"] for each in entries if each["state"]]
        assert add_up_to(
            moments[:1] if layout == "ddp" else moments, whole[name]["state"]["exp_avg"]
        )
