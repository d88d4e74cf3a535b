"""What `nan` and `show` make of real dumps that have edges, extra calls and the training state."""

import json
import math

import pytest
import torch
from torch import nn

from support.cli import tensortap, verdict
from support.pytorch.rig import mlp, train_step


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def train(rig, function=None, level="mix", steps=1, make_optimizer=None):
    """Trains a model whose module `1` applies `function`, and returns what `nan` says."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), Apply(function or torch.tanh), nn.Linear(8, 2))
    optimizer = (
        make_optimizer(model) if make_optimizer else torch.optim.SGD(model.parameters(), 0.1)
    )
    debugger = rig.debugger(level=level)
    for _ in range(steps):
        with debugger.record(model):
            optimizer.zero_grad()
            train_step(model)
            optimizer.step()
    return verdict("nan", rig.dump_path)


def shown(rig, *flags):
    return json.loads(tensortap("show", rig.dump_path, *flags, "--json", status=0).stdout)


class Root(torch.autograd.Function):
    """Takes the square root of the tensor, or else of its gradient."""

    @staticmethod
    def forward(context, x, in_forward, root):
        context.root = (lambda x: x) if in_forward else root
        return root(x) if in_forward else x + 1

    @staticmethod
    def backward(context, gradient):
        return context.root(gradient), None, None


def root_outside_torch(x):
    return torch.Tensor(x.detach().numpy() ** 0.5)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_function_is_named_with_its_module(rig, direction, is_recorded):
    root = (lambda x: x.sqrt()) if is_recorded else root_outside_torch
    first = train(rig, lambda x: Root.apply(x, direction == "forward", root))["first"]
    function = f"Function.Root.0.{direction}"
    assert first["name"] == ("Tensor.sqrt.0.forward" if is_recorded else function)
    assert first["module"] == "1 (Apply)" and (function in first["summary"]) == is_recorded


def test_a_write_that_no_record_shows_is_found_between_producer_and_consumer(rig):
    def spoil(x):
        y = torch.tanh(x)
        y.detach().numpy()[0, 0] = math.nan
        return torch.sigmoid(y.view(3, 8))

    first = train(rig, spoil)["first"]
    assert (first["name"], first["cause"]) == ("Torch.sigmoid.0.forward", "changed")
    assert "Torch.tanh.0.forward" in first["summary"]


def fill_half(x):
    buffer = torch.empty(3, 16)
    buffer.numpy()[:] = math.nan  # Fresh memory may hold anything.
    buffer[:, :8] = x
    return buffer[:, :8] * 2


def overwrite(x):
    y = x.detach().log()
    y[y.isnan()] = 0
    return x + y


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.sqrt(torch.relu(x)),
        lambda x: x.relu().t().contiguous().t().sqrt(),
        lambda x: x + torch.cat([x.detach().log(), x.detach()], 1)[:, 8:],
        lambda x: x.masked_fill(torch.eye(3, 8) > 0, -math.inf).view(3, 8).softmax(1),
        fill_half,
        overwrite,
    ],
    ids=["masked gradient", "through views", "sliced", "mask", "unwritten", "overwritten"],
)
def test_values_that_reach_no_result_are_no_finding(rig, function):
    assert train(rig, function)["first"] is None


@pytest.mark.quick
@pytest.mark.parametrize(
    ("level", "foreach", "name"),
    [
        ("mix", False, "Tensor.add_.2.forward"),
        ("mix", True, "Op.Torch._foreach_add_.1.forward"),
        ("state", True, "Parameter.2.weight.0"),
    ],
)
def test_a_bad_update_is_named_with_its_parameter_and_line(rig, level, foreach, name):
    def make_optimizer(model):
        groups = [
            {"params": model[0].parameters()},
            {"params": model[2].parameters(), "lr": math.nan},
        ]
        return torch.optim.SGD(groups, 0.1, foreach=foreach)

    first = train(rig, level=level, steps=2, make_optimizer=make_optimizer)["first"]
    assert (first["step"], first["name"], first["parameter"]) == (0, name, "2.weight")
    assert first["source"]["code"] == "optimizer.step()"


@pytest.mark.parametrize("level", ["state", "mix"])
def test_steps_that_a_loss_scaler_skips_are_no_finding(rig, level):
    if not hasattr(torch.amp, "GradScaler"):
        pytest.skip("this torch has no loss scaler for the CPU")
    torch.manual_seed(0)
    model, debugger = mlp(), rig.debugger(level=level)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**30, backoff_factor=2.0**-25)
    for _ in range(2):
        with debugger.record(model):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = model(torch.randn(3, 4)).float().square().sum()
            scaler.scale(loss).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1e3)
            scaler.step(optimizer)
            scaler.update()
    report = verdict("nan", rig.dump_path)
    assert report["found"] is False and "skipped an update in step 0," in str(report["notes"])
    assert [row["skipped"] for row in shown(rig)] == [1, None]


def test_show_lists_the_state_and_the_producers(rig):
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.25)
    before = model[2].weight.norm().item()
    with rig.debugger(level="mix").record(model):
        loss = train_step(model)
        optimizer.step()

    (summary,) = shown(rig)
    norm = torch.cat([each.grad.flatten() for each in model.parameters()]).norm().item()
    assert (summary["loss"], summary["gradient_norm"]) == pytest.approx((loss.item(), norm))
    (row,) = shown(rig, "--parameters", "--name", "2.weight")
    assert (row["weight_norm"], row["lr"]) == pytest.approx((before, 0.25))
    assert "exp_avg_sq" in row["state_norms"] and len(row["checksum"]) == 16
    assert shown(rig, "--parameters", "--where", "nonfinite") == []
    assert [row["value"] for row in shown(rig, "--state", "--name", "betas")] == ["[0.9, 0.999]"]
    uses = shown(rig, "--where", "from=relu.0.forward,api,micro_batch=0,training")
    assert [(row["name"], row["slot"]) for row in uses] == [
        ("Functional.linear.1.forward", "input.0")
    ]


def test_an_infinity_that_becomes_a_clamped_index_is_no_finding(rig):
    def with_positions(x):
        distances = torch.arange(8)
        far = (torch.log(distances.float()) * 2).to(torch.long)
        return x + torch.where(distances < 2, distances, far)

    assert train(rig, with_positions)["first"] is None


def test_a_nan_that_becomes_an_index_is_a_finding(rig):
    report = train(rig, lambda x: x + torch.log(-torch.ones(8)).to(torch.long).clamp(0, 1))
    assert report["first"]["name"] == "Torch.log.0.forward"


def test_the_first_of_several_bad_micro_batches_is_named(rig):
    model = nn.Sequential(nn.Linear(4, 8), Apply(lambda x: Root.apply(x, False, torch.sqrt)))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with rig.debugger(level="mix").record(model):
        for _ in range(2):
            model(torch.randn(3, 4)).neg().sum().backward()
        optimizer.step()

    roots = {name: each["tensortap"] for name, each in rig.records().items() if "sqrt" in name}
    assert [(each["micro_batch"], each["mode"]) for each in roots.values()] == [
        (0, "training"),
        (1, "training"),
    ]
    assert verdict("nan", rig.dump_path)["first"]["name"] == next(iter(roots))


def test_a_gradient_that_reaches_a_module_late_is_not_taken_for_the_first(rig):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(4, 8)

        def forward(self, x):
            inner = self.linear(x)
            return Root.apply(inner.exp(), False, torch.sqrt), inner

    model = Block()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with rig.debugger(level="mix").record(model):
        model(torch.randn(3, 4))[0].neg().sum().backward()
        optimizer.step()
    assert verdict("nan", rig.dump_path)["first"]["name"] == "Torch.sqrt.0.forward"
