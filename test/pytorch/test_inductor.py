"""The kernels and library calls of the code that Inductor generates."""

import functools
import importlib.util
import inspect
import json
import os
import shutil

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from support.pytorch.interpreted_triton import use_interpreted_triton
from support.pytorch.rig import ON_NPU, describes, torch_is_at_least
from support.waiting import eventually

pytestmark = pytest.mark.skipif(
    ON_NPU or not shutil.which("g++"), reason="Inductor needs g++, and a device that it knows"
)
needs_labels = pytest.mark.skipif(
    not torch_is_at_least(2, 8), reason="older versions don't keep the graph that they compiled"
)


@pytest.fixture(autouse=True)
def _cache(monkeypatch, tmp_path_factory):
    folder = os.environ.get("TORCHINDUCTOR_CACHE_DIR", tmp_path_factory.getbasetemp() / "inductor")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(folder))


class Root(nn.Module):
    def forward(self, x):
        return torch.sqrt(x)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.root = nn.LayerNorm(8), nn.Linear(8, 8), Root()

    def forward(self, x):
        return self.root(self.up(self.norm(x)) + 4)


def blocks():
    torch.manual_seed(0)
    return nn.Sequential(Block(), Block())


def launches(rig, step=0, rank=""):
    assert rig.read("manifest", step, rank)["complete"]
    calls = rig.read("calls", step, rank)["data"]
    found = [(name, each) for name, each in calls.items() if name.startswith("Inductor.")]
    return dict(sorted(found, key=lambda each: each[1]["tensortap"]["begin"]))


def tensors_in(value):
    if isinstance(value, dict) and "shape" in value:
        return [value]
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [tensor for part in parts for tensor in tensors_in(part)]


def inputs_of(record):
    return tensors_in([record.get(key) for key in ("input_args", "input_kwargs", "input")])


def outputs(records, direction):
    chosen = [each for name, each in records.items() if name.endswith(direction)]
    return [tensor for each in chosen for tensor in tensors_in(each["output"])]


def has_values_of(descriptions, tensor):
    wanted = (tensor.max().item(), tensor.min().item(), tensor.numel())
    return [
        d for d in descriptions if (d["Max"], d["Min"], torch.Size(d["shape"]).numel()) == wanted
    ]


def fill_fresh_buffers_with_nan(monkeypatch):
    def allocate(shape, strides, dtype):
        buffer = torch.empty_strided(shape, strides, dtype=dtype)
        return buffer.fill_(float("nan")) if dtype.is_floating_point else buffer

    guards = torch._C._dynamo.guards
    monkeypatch.setattr(guards, "_empty_strided_cpu", allocate, raising=False)


def assert_no_garbage(records):
    """Checks that nothing is NaN, and that each input is what a launch wrote to that buffer."""
    written = {}
    for name, record in records.items():
        for each in inputs_of(record):
            producer = written.get((name.rpartition(".")[2], each["tensortap"]["buffer"]), each)
            assert producer["Min"] <= each["Min"] <= each["Max"] <= producer["Max"], name
        for each in tensors_in(record["output"]):
            assert each["Min"] <= each["Max"], name
            written[name.rpartition(".")[2], each["tensortap"]["buffer"]] = each


def check_training(rig, steps=1):
    """Trains plainly, which also fills the cache, and then again while recording."""
    counters = torch._dynamo.utils.counters
    x, gradient = torch.randn(4, 8), torch.randn(4, 8)

    def train(debugger):
        torch._dynamo.reset()
        counters.clear()
        model = blocks()
        compiled = torch.compile(model, fullgraph=True)
        for _ in range(steps):
            model.zero_grad()
            if debugger:
                debugger.start(compiled)
            y = compiled(x)
            y.backward(gradient)
            if debugger:
                debugger.step()
        return y, {name: each.grad for name, each in model.named_parameters()}

    y, gradients = train(None)
    recorded_y, recorded_gradients = train(rig.debugger(step=[steps - 1]))
    assert torch.equal(y, recorded_y)
    assert all(torch.equal(each, recorded_gradients[name]) for name, each in gradients.items())
    assert counters["stats"]["unique_graphs"] == 1
    assert not counters["inductor"]["fxgraph_cache_miss"]
    assert rig.unseen(steps - 1) == []

    records = launches(rig, steps - 1)
    assert_no_garbage(records)
    for name, record in records.items():
        assert record["tensortap"]["parent"] == f"Compiled.Sequential.0.{name.rpartition('.')[2]}"
    assert has_values_of(outputs(records, "forward"), y)
    assert all(has_values_of(outputs(records, "backward"), each) for each in gradients.values())
    return records, y, gradients


def check_labels(records, y, gradients):
    labels = has_values_of(outputs(records, "forward"), y)[-1]["tensortap"]
    line = inspect.getsourcelines(Root.forward)[1] + 1
    assert (labels["module"], labels["source"]) == ("1.root", f"{__file__}:{line}")
    for name, gradient in gradients.items():
        (description,) = has_values_of(outputs(records, "backward"), gradient)
        assert description["tensortap"]["module"] == name.rpartition(".")[0]


@needs_labels
def test_kernels_are_recorded_from_a_cache_that_another_run_filled(rig, monkeypatch):
    fill_fresh_buffers_with_nan(monkeypatch)
    records, y, gradients = check_training(rig, steps=2)
    check_labels(records, y, gradients)
    product = records["Inductor.addmm.0.forward"]
    bias, x, weight = product["input_args"]
    assert describes(bias, blocks()[0].up.bias) and describes(weight, blocks()[0].up.weight.T)
    assert x["tensortap"]["module"] == "0.norm"
    stack = rig.read("calls", 1)["stacks"][str(product["tensortap"]["stack"])]
    assert any("self.up(self.norm(x))" in frame for frame in stack)


@pytest.mark.release
def test_kernels_are_recorded_in_any_version(rig):
    records, _, _ = check_training(rig)
    assert "Inductor.addmm.0.forward" in records


@pytest.mark.release
@needs_labels
@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")
@pytest.mark.skipif("TRITON_INTERPRET" not in os.environ, reason="it needs TRITON_INTERPRET=1")
def test_triton_kernels(rig, monkeypatch):
    use_interpreted_triton(monkeypatch, rig.folder)
    fill_fresh_buffers_with_nan(monkeypatch)
    records, y, gradients = check_training(rig)
    check_labels(records, y, gradients)
    assert any(name.startswith("Inductor.triton_") for name in records)


@pytest.mark.release
@needs_labels
def test_blocks_that_share_a_graph_have_their_own_paths(rig):
    model = blocks()
    for block in model:
        block.compile(dynamic=True)
    model(torch.randn(5, 8)).sum().backward()
    with torch.no_grad():
        model[1].up.bias[0] = -100
    with rig.debugger(level="L1").record(model):
        x = torch.randn(7, 8, requires_grad=True)
        checkpoint(model, x, use_reentrant=False).sum().backward()

    records = launches(rig)
    first = next(each for each in outputs(records, "forward") if each["tensortap"]["nan"])
    assert first["tensortap"]["module"] == "1.root"
    for direction in ("forward", "backward"):
        modules = {each["tensortap"]["module"] for each in outputs(records, direction)}
        assert {"0.up", "1.up", "0.norm", "1.norm"} <= modules
    assert any(each.get("is_recompute") for each in records.values())


def train_listed(rig, model, entry, level="mix"):
    with rig.debugger(level=level, list=[entry]).record(model):
        model(torch.randn(4, 8)).sum().backward()
    assert not rig.read("manifest").get("unmatched_filters")
    return launches(rig)


@needs_labels
@pytest.mark.parametrize(
    ("entry", "level", "forward", "backward"),
    [
        ("1.up", "mix", 1, 2),
        ("Module.1.Block", "L1", 1, 2),
        ("Module.0.up.Linear.forward.0", "mix", 1, 0),
    ],
)
def test_list_keeps_the_launches_of_a_module_inside_a_region(rig, entry, level, forward, backward):
    records = train_listed(rig, torch.compile(blocks(), fullgraph=True), entry, level)
    products = [name.rpartition(".")[2] for name in records if "mm." in name]
    assert (products.count("forward"), products.count("backward")) == (forward, backward)
    wanted = "0.up" if "0.up" in entry else "1.up"
    for name in filter(lambda name: "mm." in name, records):
        assert records[name]["output"][0]["tensortap"]["module"] == wanted
    assert not any(name.startswith("Module.") for name in rig.read("construct"))
    assert rig.read("dump")["data"] == {}


@needs_labels
def test_list_keeps_a_kernel_that_stores_nothing_of_the_listed_module(rig):
    model = nn.Sequential(nn.Linear(8, 8), Root(), nn.LayerNorm(8))
    with rig.debugger(list=["Root"]).record(model), torch.no_grad():
        y = torch.compile(model, fullgraph=True)(torch.zeros(4, 8))
    ((name, record),) = launches(rig).items()
    assert "sqrt" in name and record["output"][-1]["tensortap"]["nan"] == y.isnan().sum()


@pytest.mark.release
@pytest.mark.parametrize("entry", ["Module.1.Sequential", "Compiled.1.0.Block"])
def test_list_keeps_the_launches_of_a_listed_region(rig, entry):
    model = nn.Sequential(*(nn.Sequential(torch.compile(each)) for each in blocks()))
    parents = {each["tensortap"]["parent"] for each in train_listed(rig, model, entry).values()}
    assert parents == {"Compiled.1.0.Block.0.forward", "Compiled.1.0.Block.0.backward"}


@pytest.mark.release
@needs_labels
def test_nan_names_an_operator_whose_result_is_never_stored(rig):
    model = nn.Sequential(nn.Linear(8, 8), Root(), nn.LayerNorm(8))
    with rig.debugger().record(model), torch.no_grad():
        torch.compile(model, fullgraph=True)(torch.randn(4, 8))
    first = json.loads(rig.command("nan", rig.dump_path, "--json", status=1).stdout)["first"]
    assert first["name"].startswith("Inductor.") and first["module"] == "1"
    assert first["source"]["line"] == inspect.getsourcelines(Root.forward)[1] + 1


@pytest.mark.release
def test_partly_written_and_mutated_buffers(rig, monkeypatch):
    fill_fresh_buffers_with_nan(monkeypatch)

    @torch.compile(fullgraph=True)
    def mixed(x, table, ids, total):
        joined = torch.cat([x @ x, x.sum(0, keepdim=True), F.embedding(ids, table).exp()])
        total.add_(joined.detach().sum(0))
        return joined.sort(0).values.softmax(0).T.contiguous()

    x, table = torch.randn(16, 16, requires_grad=True), torch.randn(5, 16, requires_grad=True)
    total = torch.ones(16)
    with rig.debugger(level="L1").record():
        mixed(x, table, torch.tensor([1, 1, 3]), total).square().sum().backward()
    records = launches(rig)
    assert_no_garbage(records)
    assert has_values_of(outputs(records, "forward"), total)
    assert has_values_of(outputs(records, "backward"), table.grad)


@pytest.mark.release
def test_a_graph_break_is_declared(rig):
    @torch.compile
    def broken(x):
        x = x.sin()
        torch._dynamo.graph_break()
        return x.cos()

    with rig.debugger(level="L1").record():
        broken(torch.randn(9))
    assert len(launches(rig)) == 2
    (sentence,) = rig.unseen()
    assert "graph breaks" in sentence


@pytest.mark.release
@pytest.mark.skipif(not torch_is_at_least(2, 8), reason="older versions have other collectives")
def test_a_collectives_result_is_read_after_its_wait(rig):
    def body(rank):
        @torch.compile(fullgraph=True)
        def summed(x):
            x = x * 2
            torch.distributed.all_reduce(x)
            return x + 1

        with rig.debugger(level="L1").record():
            summed(torch.full((9,), rank + 1.0))

    rig.run_ranks(body)
    (record,) = (each for name, each in launches(rig, rank=0).items() if "c10d" in name)
    assert (inputs_of(record)[0]["Max"], record["output"][0]["Min"]) == (2, 6)


@pytest.mark.release
@needs_labels
def test_a_model_that_ddp_cuts_into_pieces(rig):
    class Wide(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(600, 600), nn.Linear(600, 600)

        def forward(self, x):
            return self.second(self.first(x))

    def body(_rank):
        model = torch.compile(nn.parallel.DistributedDataParallel(Wide(), bucket_cap_mb=1))
        with rig.debugger(level="L1").record(model):
            model(torch.randn(4, 600)).sum().backward()

    rig.run_ranks(body, world_size=1)
    modules = {each["tensortap"].get("module") for each in outputs(launches(rig, rank=0), "ward")}
    assert {"module.first", "module.second"} <= modules and rig.unseen(rank=0) == []


@pytest.mark.release
@pytest.mark.skipif(not torch_is_at_least(2, 8), reason="older versions take minutes to build this")
def test_a_program_in_cpp_has_only_its_borders(rig):
    compiled, x = torch.compile(torch.sin, options={"cpp_wrapper": True}), torch.randn(9)
    with rig.debugger(level="L1").record():
        y = compiled(x)
    (record,) = rig.read("calls")["data"].values()
    assert describes(record["output"][0], y)
    (sentence,) = rig.unseen()
    assert "cpp_wrapper" in sentence


@pytest.mark.skipif(not torch_is_at_least(2, 4), reason="older versions decompose the attention")
def test_a_mask_that_only_the_program_stores_is_not_the_runs_first_infinity(rig):
    @torch.compile
    def attend(x, allowed):
        return F.scaled_dot_product_attention(x, x, x, allowed)

    def first_non_finite():
        processes = json.loads(rig.command("status", "--json").stdout)["processes"]
        (own,) = (each for each in processes if each["dump_path"] == str(rig.dump_path))
        return own["first_non_finite"]

    x, debugger = torch.randn(1, 2, 4, 8, requires_grad=True), rig.debugger(level="L1")
    with debugger.record():
        attend(x, torch.ones(4, 4).tril().bool()).sum().backward()
    assert any(each["tensortap"].get("inf") for each in outputs(launches(rig), "forward"))
    assert first_non_finite() is None
    with debugger.record():
        torch.log(torch.zeros(2))
    assert eventually(first_non_finite)["call"] == "Torch.log.0.forward"


@pytest.mark.release
@needs_labels
def test_a_program_under_cuda_graphs_is_left_alone(rig, monkeypatch):
    from torch._inductor.output_code import CompiledFxGraph

    finish_compiling = CompiledFxGraph.post_compile

    def wrap_as_cuda_graphs_do(graph, *arguments):
        finish_compiling(graph, *arguments)
        graph.current_callable = functools.partial(graph.current_callable)

    monkeypatch.setattr(CompiledFxGraph, "post_compile", wrap_as_cuda_graphs_do)
    with rig.debugger(level="L1").record():
        torch.compile(blocks(), fullgraph=True)(torch.randn(4, 8)).sum().backward()
    assert not launches(rig)
    (sentence,) = rig.unseen()
    assert "CUDA graphs" in sentence
