"""The operators that msprobe leaves out are in calls.json, and its own files don't notice."""

import contextlib
import math
import random

import pytest
import torch
import torch.distributed._functional_collectives as collectives
import torch.nn.functional as F
from torch import nn, tanh
from torch.nn.functional import relu
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from support.pytorch.rig import describes, mlp, torch_is_at_least, train_step

VIEW, UNREAD = "the call only makes a view", "the call does not read it"
needs_custom_op = pytest.mark.skipif(not torch_is_at_least(2, 4), reason="custom_op is too new")


def reason(description):
    assert description["Max"] is None
    return description["tensortap"]["reason"]


def encloses(outer, inner):
    outer, inner = outer["tensortap"], inner["tensortap"]
    return outer["begin"] < inner["begin"] < inner["end"] < outer["end"]


def forward_names(records):
    return [name.removesuffix(".forward") for name in records if name.endswith(".forward")]


@pytest.mark.quick
@pytest.mark.parametrize("level", ["L1", "mix"])
def test_indexing_and_syntax_are_recorded_forward_and_backward(rig, level):
    x, rows, weights = (
        torch.randn(4, 3, requires_grad=True),
        torch.tensor([2, 0]),
        torch.randn(2, 3),
    )
    mask, model = x > 0, mlp()
    with rig.debugger(level=level).record(model):
        negated = -x[rows]
        negated.backward(weights)
        inverse = ~mask
        weights /= 4
    calls = rig.extra_calls()
    assert list(calls) == [
        "Op.Tensor.__getitem__.0.forward", "Op.Tensor.__neg__.0.forward",
        "Op.Tensor.__neg__.0.backward", "Op.Tensor.__getitem__.0.backward",
        "Op.Tensor.__invert__.0.forward", "Op.Tensor.__itruediv__.0.forward",
    ]  # fmt: skip
    indexing, negation, negation_back, indexing_back, inversion, division = calls.values()
    assert describes(indexing["input_args"][0], x) and describes(indexing["output"][0], x[rows])
    assert describes(negation["output"][0], negated)
    assert describes(negation_back["output"][0], -4 * weights)
    assert describes(indexing_back["output"][0], x.grad)
    assert inversion["output"][0]["tensortap"]["zeros"] == (inverse == 0).sum()
    assert describes(division["input_args"][0], 4 * weights)
    assert describes(division["output"][0], weights)
    stack = rig.read("calls")["stacks"][str(negation["tensortap"]["stack"])]
    assert stack[0].endswith("negated = -x[rows]")
    assert rig.records() == {}


def test_views_have_shapes_but_no_statistics(rig):
    x = torch.randn(4, 6, requires_grad=True)
    with rig.debugger(level="L1").record():
        same = x.view(2, 12)[:, 1:].T.contiguous().contiguous()
        same.sum().backward()
        same.detach(), same.size(), same.type(), same.is_contiguous(), same.data_ptr()
    calls = rig.extra_calls()
    assert [name.removeprefix("Op.Tensor.") for name in forward_names(calls)] == [
        "view.0", "__getitem__.0", "T.0", "contiguous.0", "contiguous.1", "detach.0"
    ]  # fmt: skip
    for name, shape in ("view.0", [2, 12]), ("T.0", [11, 2]), ("contiguous.1", [11, 2]):
        record = calls[f"Op.Tensor.{name}.forward"]
        assert reason(record["input_args"][0]) == reason(record["output"][0]) == VIEW
        assert record["output"][0]["shape"] == shape
    assert describes(calls["Op.Tensor.contiguous.0.forward"]["output"][0], same)
    assert reason(calls["Op.Tensor.view.0.backward"]["output"][0]) == VIEW
    assert "Op.Tensor.contiguous.1.backward" not in calls  # It returned its argument.
    rig.command("nan", rig.dump_path, status=0)


def test_an_index_is_a_view_exactly_if_it_is_not_measured(rig):
    generator, x = random.Random(0), torch.randn(3, 3, 3)
    parts = [0, -1, slice(1, None), slice(None, None, 2), None, [0, 2], torch.tensor([1, 1]), True]
    indices = [tuple(generator.choices(parts, k=generator.randint(1, 3))) for _ in range(100)]
    with rig.debugger(level="L1").record():
        results = [x[index] for index in indices]
    for result, record in zip(results, rig.extra_calls().values(), strict=True):
        (output,) = record["output"]
        assert output["shape"] == list(result.shape)
        if result.untyped_storage().data_ptr() == x.untyped_storage().data_ptr():
            assert reason(output) == VIEW
        else:
            assert describes(output, result)


def test_factories_and_fills_describe_only_what_they_write(rig):
    junk, source = torch.full([3], math.nan), torch.randn(3)
    with rig.debugger(level="L1").record():
        noise, _ = torch.randn_like(junk), junk.new_empty(2)
        listed = torch.tensor([1.5] * 5000)
        junk.copy_(source)
    like, empty, imported, copy = rig.extra_calls().values()
    assert reason(like["input_args"][0]) == UNREAD and describes(like["output"][0], noise)
    assert reason(empty["output"][0]) == "uninitialised"
    assert imported["input_args"] == [None] and describes(imported["output"][0], listed)
    assert reason(copy["input_args"][0]) == UNREAD and describes(copy["input_args"][1], source)
    assert [describes(each, source) for each in copy["output"]] == [True]
    rig.command("nan", rig.dump_path, status=0)


def test_writing_a_parameters_slice_without_gradients_is_no_failure(rig):
    weight = nn.Parameter(torch.ones(2, 2))
    with rig.debugger(level="L1").record(), torch.no_grad():
        weight[0].zero_()
    assert forward_names(rig.extra_calls()) == ["Op.Tensor.__getitem__.0", "Op.Tensor.zero_.0"]
    assert rig.unseen() == []


def test_an_early_import_is_an_extra_call_around_what_msprobe_sees(rig):
    x = torch.randn(5)
    with rig.debugger(level="L1").record():
        tanh(x), relu(x), F.relu(x)
    calls, records = rig.extra_calls(), rig.records()
    assert forward_names(calls) == ["Op.Torch.tanh.0", "Op.Functional.relu.0"]
    assert forward_names(records) == ["Torch.relu.0", "Functional.relu.0"]
    assert describes(calls["Op.Torch.tanh.0.forward"]["output"][0], x.tanh())
    assert encloses(calls["Op.Functional.relu.0.forward"], records["Torch.relu.0.forward"])


def test_a_foreach_optimizer_shows_what_it_wrote(rig):
    debugger, model = rig.debugger(), mlp()
    optimizer = torch.optim.SGD(model.parameters(), 0.1, foreach=True)
    before = [each.detach().clone() for each in model.parameters()]
    train_step(model)
    with debugger.record(model):
        optimizer.step()
    (record,) = rig.extra_calls().values()
    assert record["tensortap"]["parent"] == "optimizer"
    (written,) = record["output"]
    for index, parameter in enumerate(model.parameters()):
        assert describes(record["input_args"][0][index], before[index])
        assert describes(written[index], parameter)
    assert rig.unseen() == []


@pytest.mark.skipif(not torch_is_at_least(2, 4), reason="this torch unscales only on a GPU")
def test_unscaling_shows_the_gradients_and_the_flag(rig):
    gradient, found, inverse = torch.tensor([8, math.inf]), torch.zeros(1), torch.tensor([0.25])
    with rig.debugger(level="L1").record():
        torch._amp_foreach_non_finite_check_and_unscale_([gradient], found, inverse)
    (record,) = rig.extra_calls().values()
    (unscaled,), flag = record["output"]
    assert (unscaled["Min"], flag["Max"], record["input_args"][1]["Max"]) == (2, 1, 0)


def test_torch_ops_are_named_without_their_overload(rig):
    x, out = torch.randn(3), torch.zeros(3)
    with rig.debugger(level="L1").record():
        torch.ops.aten.exp(x), torch.ops.aten.exp.out(x, out=out), torch.ops.aten.numel(x)
        torch.special.erf(x)
    calls = rig.extra_calls()
    assert forward_names(calls) == ["Op.aten.exp.0", "Op.aten.exp.1", "Op.Torch.special_erf.0"]
    assert [describes(each, out) for each in calls["Op.aten.exp.1.forward"]["output"]] == [True]


@needs_custom_op
def test_a_custom_operator_is_one_call_whose_output_has_its_writes(rig):
    @torch.library.custom_op("test::cube", mutates_args=())
    def cube(x: torch.Tensor) -> torch.Tensor:
        return (x * x * x).clone()

    cube.register_autograd(
        lambda context, gradient: 3 * gradient * context.x**2,
        setup_context=lambda ctx, inputs, output: setattr(ctx, "x", inputs[0].detach()),
    )

    @torch.library.custom_op("test::count", mutates_args=["total"])
    def count(x: torch.Tensor, total: torch.Tensor) -> torch.Tensor:
        total.copy_(total + x.sum())
        return -x

    x, total = torch.randn(4, requires_grad=True), torch.ones(1)
    plain = x.detach()
    with rig.debugger(level="L1").record():
        cube(x).sum().backward()
        torch.ops.test.count(plain, total=total)
    calls = rig.extra_calls()
    assert forward_names(calls) == ["Op.test.cube.0", "Op.test.count.0"]
    assert describes(calls["Op.test.cube.0.forward"]["output"][0], x * x * x)
    assert describes(calls["Op.test.cube.0.backward"]["output"][0], x.grad)
    result, written = calls["Op.test.count.0.forward"]["output"]
    assert describes(result, -x) and describes(written, total)
    assert encloses(calls["Op.test.cube.0.forward"], rig.records()["Tensor.__mul__.0.forward"])


class Scale(torch.autograd.Function):
    """Overwrites its incoming gradient, as many fused kernels do."""

    @staticmethod
    def forward(context, x, factor):
        signs = x > 0
        context.factor = factor
        context.mark_non_differentiable(signs)
        return signs, (x * factor).clone()

    @staticmethod
    def backward(context, _, gradient):
        return gradient.mul_(context.factor), None


@pytest.mark.quick
def test_a_function_encloses_its_calls_in_both_directions(rig):
    x, weights = torch.randn(5, requires_grad=True), torch.randn(5)
    gradient = weights.clone()
    with rig.debugger(level="L1").record():
        Scale.apply(x, 2.0)[1].backward(gradient)
    calls, records = rig.extra_calls(), rig.records()
    forward, backward = calls["Function.Scale.0.forward"], calls["Function.Scale.0.backward"]
    assert describes(forward["input_args"][0], x) and forward["input_args"][1]["value"] == 2
    assert describes(forward["output"][1], 2 * x)
    assert describes(backward["input"][1], weights) and describes(backward["output"][0], x.grad)
    assert encloses(forward, records["Tensor.__mul__.0.forward"])
    assert encloses(forward, calls["Op.Tensor.clone.0.forward"])
    assert encloses(backward, records["Tensor.mul_.0.forward"])


def test_a_function_is_recorded_through_an_alias_of_any_age(rig):
    x, early = torch.randn(5, requires_grad=True), Scale.apply
    debugger, table = rig.debugger(level="L1"), {early: "kept"}
    with debugger.record():
        late = Scale.apply
        early(x, 2.0)[1].backward(torch.ones(5))
        assert table[late] == "kept"
    late(x, 2.0)
    with debugger.record():
        late(x, 3.0)
    assert describes(rig.extra_calls()["Function.Scale.0.forward"]["output"][1], 2 * x)
    assert "Function.Scale.0.backward" in rig.extra_calls()
    assert describes(rig.extra_calls(1)["Function.Scale.0.forward"]["output"][1], 3 * x)


def test_a_backward_function_that_raises_has_no_output(rig):
    x = torch.randn(5, requires_grad=True)
    with rig.debugger(level="L1").record(), pytest.raises(RuntimeError, match="more than one"):
        Scale.apply(x, 2.0)[1].sum().backward()  # The gradient of a sum can't be overwritten.
    assert "output" not in rig.extra_calls()["Function.Scale.0.backward"]
    assert rig.read("manifest")["running"] == []


class Flip(nn.Module):
    def forward(self, x):
        return torch.sin(-x)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_backward_calls_pair_with_their_forward_calls(rig, reentrant):
    model, x = nn.Sequential(Flip()), torch.randn(4, requires_grad=True)
    with rig.debugger().record(model):
        middle = checkpoint(model, x, use_reentrant=reentrant)
        checkpoint(model, middle, use_reentrant=reentrant).sum().backward()
    calls, records = rig.extra_calls(), rig.records()
    first = 3 if reentrant else 0  # The first block is the last to be replayed.
    assert describes(calls[f"Op.Tensor.__neg__.{first}.forward"]["input_args"][0], x)
    backward = calls[f"Op.Tensor.__neg__.{first}.backward"]
    assert describes(backward["output"][0], x.grad)
    assert backward["tensortap"]["parent"] == f"Module.0.Flip.backward.{first}"
    every = calls | records
    assert all(name.replace("backward", "forward") in every for name in every)
    if reentrant:
        function = calls["Function.CheckpointFunction.0.backward"]
        assert describes(function["output"][0], x.grad) and encloses(function, backward)
        assert encloses(function, records["Torch.sin.3.forward"])


def test_calls_inside_a_dispatch_mode_are_left_out(rig):
    class Copying(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            return operator(*args, **kwargs or {}).clone()

    x = torch.randn(3, requires_grad=True)
    with rig.debugger(level="L1").record(), Copying():
        (-x).sum().backward()
    names = [name for name in rig.extra_calls() if "ones_like" not in name]
    assert names == ["Op.Tensor.__neg__.0.forward", "Op.Tensor.__neg__.0.backward"]


@pytest.mark.parametrize("kind", ["mode", "renamed", "nested", "reentrant", "subclass"])
def test_calls_are_left_out_when_torch_calls_a_handler_without_its_dispatcher(rig, kind):
    if kind == "reentrant" and not torch_is_at_least(2, 2):
        pytest.skip("torch 2.1 itself fails if a mode dispatches again")

    def run(operator, args, kwargs):
        seen.append(str(operator))
        plain[1:].clone()
        return operator(*args, **kwargs or {})

    def handle(_self, operator, _types, args=(), kwargs=None):
        return run(operator, args, kwargs)

    class Mode(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if kind == "reentrant":
                with torch.overrides.enable_reentrant_dispatch():
                    plain[1:].clone()
            return run(operator, args, kwargs)

    class Renamed(TorchDispatchMode):
        __torch_dispatch__ = handle

    class Subclass(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        @classmethod
        def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
            plain[1:].clone()
            with torch._C._DisableTorchDispatch():
                return run(operator, args, kwargs).as_subclass(cls)

    seen, plain, x = [], torch.ones(3), torch.randn(3, requires_grad=True)
    modes = {"renamed": [Renamed], "nested": [Mode, Renamed], "subclass": []}.get(kind, [Mode])
    if kind == "subclass":
        x = torch.Tensor._make_subclass(Subclass, x, True)
    with rig.debugger(level="L1").record(), contextlib.ExitStack() as stack:
        for mode in modes:
            stack.enter_context(mode())
        # Autograd detaches a result that it saves, and a gradient that it keeps.
        x.exp().sum().backward()
        x.data  # noqa: B018
    assert "aten.detach.default" in seen
    names = [name for name in rig.extra_calls() if "ones_like" not in name]
    assert names == ["Op.Tensor.data.0.forward"]


def test_overrides_see_the_same_functions_as_without_us(rig):
    class Logged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            seen.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    def run():
        x.view(4)[1:].clone(), x.T.contiguous(), torch.zeros_like(x), torch.ops.aten.neg(x), -x
        return [seen.pop() for _ in range(len(seen))]

    seen, x = [], torch.ones(2, 2).as_subclass(Logged)
    plain = run()
    with rig.debugger(level="L1").record():
        assert run() == plain
    assert "Op.Tensor.T.0.forward" in rig.extra_calls()


@pytest.mark.parametrize("settings", [{"level": "L0"}, {"level": "L1", "task": "free_benchmark"}])
def test_other_levels_and_checks_have_no_operators(rig, settings):
    model, x = nn.Sequential(Flip()), torch.randn(3)
    with rig.debugger(**settings).record(model):
        model(Scale.apply(x[1:], 2.0)[1])
    assert not list(rig.dump_path.rglob("calls.json"))


@pytest.mark.host_only("it uses gloo")
@pytest.mark.skipif(not torch_is_at_least(2, 4), reason="these collectives are newer")
def test_a_functional_collective_has_its_values_where_it_is_waited_for(rig):
    def body(rank):
        x = torch.full([3], rank + 1.0)
        with rig.debugger(level="L1").record():
            collectives.all_reduce(x, "sum", torch.distributed.group.WORLD).sqrt()

    rig.run_ranks(body)
    reduction, wait = rig.extra_calls(rank=1).values()
    assert reduction["input_args"][0]["Max"] == 2
    assert reason(reduction["output"][0]) == "its transfer has not been waited for"
    assert wait["output"][0]["Min"] == wait["output"][0]["Max"] == 3
