"""The borders of compiled regions, whatever the backend."""

import dataclasses
import gc
import weakref

import pytest
import torch
from torch import nn

from support.pytorch.rig import ON_NPU, describes, mlp, torch_is_at_least, train_step


def regions(rig, step=0):
    calls = rig.read("calls", step)["data"]
    return {name: record for name, record in calls.items() if name.startswith("Compiled.")}


@pytest.mark.quick
@pytest.mark.parametrize("level", ["L0", "L1", "mix"])
def test_a_region_has_its_inputs_outputs_and_gradients(rig, level):
    @torch.compile(backend="aot_eager", fullgraph=True)
    def scaled(x, *, by):
        return x * by, x.sum()

    x, gradient = torch.randn(3, 4, requires_grad=True), torch.randn(3, 4)
    scaled(x, by=2)
    with rig.debugger(level=level).record(mlp()):
        y, _ = scaled(x, by=2)
        y.backward(gradient)

    forward, backward = regions(rig).values()
    assert list(regions(rig)) == ["Compiled.scaled.0.forward", "Compiled.scaled.0.backward"]
    assert describes(forward["input_args"][0], x) and forward["input_kwargs"]["by"]["value"] == 2
    assert describes(forward["output"][0], x * 2) and describes(forward["output"][1], x.sum())
    assert describes(backward["input"][0], gradient)
    assert describes(backward["output"][0], gradient * 2)
    (sentence,) = rig.unseen()
    assert "ran as one fused operator" in sentence


@dataclasses.dataclass
class Result:
    value: torch.Tensor


@pytest.mark.skipif(not torch_is_at_least(2, 4), reason="Dynamo could not yet make a dataclass")
def test_dynamo_never_sees_the_code_that_describes_a_result(rig):
    compiled, x = (
        torch.compile(lambda x: Result(x * 2), backend="eager", fullgraph=True),
        torch.ones(3),
    )
    with rig.debugger(level="L1").record():
        compiled(x)
    (record,) = regions(rig).values()
    assert describes(record["output"][0]["value"], x * 2) and rig.read("manifest")["complete"]
    assert torch._dynamo.utils.counters["frames"]["total"] <= 1


def test_modules_are_named_by_their_paths(rig):
    class Decorated(nn.Linear):
        @torch.compile(backend="eager")
        def forward(self, x):
            return super().forward(x)

    in_place = nn.Linear(2, 2)
    in_place.forward = torch.compile(in_place.forward, backend="eager")
    model = nn.Sequential(torch.compile(mlp(), backend="eager"), in_place, Decorated(2, 2))
    whole = torch.compile(mlp(), backend="eager")
    with rig.debugger().record(model):
        train_step(model)
        whole(torch.ones(4))

    parents = {name: each["tensortap"].get("parent") for name, each in regions(rig).items()}
    assert parents == {
        "Compiled.0.Sequential.0.forward": "Module.0.OptimizedModule.forward.0",
        "Compiled.1.Linear.0.forward": "Module.1.Linear.forward.0",
        "Compiled.2.Decorated.0.forward": "Module.2.Decorated.forward.0",
        "Compiled.2.Decorated.0.backward": "Module.2.Decorated.backward.0",
        "Compiled.1.Linear.0.backward": "Module.1.Linear.backward.0",
        "Compiled.0.Sequential.0.backward": "Module.0.OptimizedModule.backward.0",
        "Compiled.Sequential.0.forward": None,
    }
    assert "Compiled" not in str(rig.read("construct"))


def test_a_region_with_a_graph_break_is_one_call(rig):
    @torch.compile(backend="eager")
    def broken(x):
        x = torch._dynamo.disable(lambda y: torch.tanh(y + 1))(x)
        return x * 3

    x = torch.randn(5)
    with rig.debugger(level="L1").record():
        broken(x)
    (record,) = regions(rig).values()
    assert describes(record["output"][0], torch.tanh(x + 1) * 3)
    assert "Torch.tanh.0.forward" in rig.records()


def test_an_error_in_a_region_is_the_users_own(rig):
    @torch.compile(backend="eager")
    def checked(x):
        if x.sum() < 0:
            raise KeyError("negative")
        return x + 1

    with rig.debugger(level="L1").record():
        with pytest.raises(KeyError, match="negative"):
            checked(-torch.ones(2))
        checked(torch.ones(2))
    assert ["output" in record for record in regions(rig).values()] == [False, True]


def test_a_step_may_end_inside_a_region(rig):
    debugger = rig.debugger(level="L1")
    end_step = torch._dynamo.disable(debugger.step)
    whole = torch.compile(lambda x: (x * 2, end_step()), backend="eager")
    debugger.start()
    whole(torch.ones(2))
    assert rig.read("manifest")["complete"] and not rig.read("manifest")["running"]
    assert "Calls inside a compiled region are not recorded." in rig.unseen()


def test_nothing_of_ours_stays_on_a_compiled_function(rig):
    model = mlp()
    compiled = torch.compile(model.forward, backend="eager")
    before = [cell.cell_contents for cell in compiled.__closure__]
    with rig.debugger(level="L1").record():
        compiled(torch.ones(4))
    assert before == [cell.cell_contents for cell in compiled.__closure__]

    alive = weakref.ref(compiled)
    del compiled, before
    torch._dynamo.reset()
    gc.collect()
    assert alive() is None


@pytest.mark.skipif(ON_NPU or not hasattr(torch.jit, "trace"), reason="there is no TorchScript")
def test_torchscript_has_its_borders(rig):
    def doubled(x):
        return x * 2

    x = torch.randn(3, 4, requires_grad=True)
    function, module = torch.jit.trace(doubled, x), torch.jit.script(mlp())
    with rig.debugger(level="L1").record():
        y = module(function(x))
        y.backward(torch.ones_like(y))
    found = regions(rig)
    assert describes(found["Compiled.doubled.0.forward"]["output"][0], x * 2)
    assert describes(found["Compiled.Sequential.0.forward"]["output"][0], y)
    assert describes(found["Compiled.doubled.0.backward"]["output"][0], x.grad)
