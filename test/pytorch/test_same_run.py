"""Awkward but ordinary programs compute the same bits while they are being recorded."""

import copy
import io
import pickle
import shutil

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from support.pytorch.rig import ON_NPU, describes, mlp, torch_is_at_least, train_step

needs_torchscript = pytest.mark.skipif(
    ON_NPU or not hasattr(torch.jit, "script"),
    reason="transfer_to_npu and new torch have no TorchScript",
)


def bits(tensors):
    return [
        each.detach().to_dense().contiguous().reshape(-1).view(torch.uint8).tolist()
        for each in tensors
    ]


def same_run(rig, make_model, step, steps=1, **settings):
    """Runs plainly and then recorded, compares, and returns the last step's records."""

    def run(debugger):
        torch.manual_seed(1)
        model = make_model()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
        results = []
        for _ in range(steps):
            optimizer.zero_grad()
            if debugger:
                debugger.start(model)
            results.append(step(model))
            optimizer.step()
            if debugger:
                debugger.step()
        gradients = [each.grad for each in model.parameters() if each.grad is not None]
        return bits([*results, *gradients, *model.state_dict().values(), torch.get_rng_state()])

    assert run(None) == run(rig.debugger(**settings))
    manifest = rig.read("manifest", steps - 1)
    assert manifest["complete"]
    assert not [sentence for sentence in rig.unseen(steps - 1) if "could not" in sentence]
    return rig.records(steps - 1)


class Around(nn.Module):
    """Calls `run(inner, x)`."""

    def __init__(self, inner, run):
        super().__init__()
        self.inner, self.run = inner, run

    def forward(self, x):
        return self.run(self.inner, x)


def wrapped(run):
    return lambda: nn.Sequential(nn.Linear(4, 4), Around(mlp(), run))


@pytest.mark.quick
@pytest.mark.parametrize("path", ["", "always"])
def test_transformer_with_dropout(rig, monkeypatch, path):
    monkeypatch.setenv("TENSORTAP_DEVICE_PATH", path)
    records = same_run(
        rig,
        lambda: nn.Sequential(nn.Linear(4, 8), nn.TransformerEncoderLayer(8, 2, 16)),
        lambda model: train_step(model, torch.randn(5, 3, 4)),
        steps=3,
    )
    assert records["Module.1.self_attn.MultiheadAttention.backward.0"]["output"][0]["Norm"] > 0


@pytest.mark.quick
def test_autograd_graph_gains_no_node(rig):
    def graph(node):
        return node and (node.name(), [graph(each) for each, _ in node.next_functions])

    debugger, model = rig.debugger(), mlp()
    plain = graph(model(torch.ones(2, 3, 4)).grad_fn)
    with debugger.record(model):
        assert graph(model(torch.ones(2, 3, 4)).grad_fn) == plain


def test_in_place_operators_after_modules(rig):
    def make():
        return nn.Sequential(
            nn.Linear(4, 6), nn.ReLU(inplace=True), nn.BatchNorm1d(2), nn.Dropout(inplace=True)
        )

    records = same_run(rig, make, lambda model: train_step(model, torch.randn(3, 2, 4)))
    relu = records["Module.1.ReLU.forward.0"]
    assert relu["input_args"][0]["Min"] < relu["output"][0]["Min"] == 0
    into_linear = records["Module.0.Linear.backward.0"]["input"][0]
    assert into_linear["shape"] == [3, 2, 6]
    assert into_linear["Norm"] == records["Module.1.ReLU.backward.0"]["output"][0]["Norm"]


@pytest.mark.quick
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_tags_the_replay(rig, reentrant):
    make = wrapped(lambda inner, x: checkpoint(inner, x, use_reentrant=reentrant))
    records = same_run(rig, make, train_step)
    tags = [records[f"Module.1.inner.0.Linear.forward.{n}"]["is_recompute"] for n in range(2)]
    assert tags == [False, True]
    assert f"Module.1.inner.0.Linear.backward.{int(reentrant)}" in records


@pytest.mark.host_only("it uses the CPU's autocast")
def test_autocast(rig):
    def run(inner, x):
        with torch.autocast("cpu", torch.bfloat16):
            return inner(x).float()

    record = same_run(rig, wrapped(run), train_step)["Module.1.inner.0.Linear.forward.0"]
    assert record["input_args"][0]["dtype"] == "torch.float32"
    assert record["output"][0]["dtype"] == "torch.bfloat16"


@pytest.mark.host_only("the chip has no float8")
def test_fp8(rig):
    make = wrapped(lambda inner, x: inner(x + x.detach().to(torch.float8_e5m2).float()))
    (output,) = same_run(rig, make, train_step)["Tensor.to.0.forward"]["output"]
    assert (output["dtype"], output["Norm"] > 0) == ("torch.float8_e5m2", True)


def test_caught_error_leaves_recording_on(rig):
    def run(inner, x):
        with pytest.raises(RuntimeError):
            inner(x[:, :3])
        return inner(x)

    records = same_run(rig, wrapped(run), train_step)
    assert "output" not in records["Functional.linear.1.forward"]
    assert "output" in records["Functional.linear.2.forward"]


def test_double_backward(rig):
    def step(model):
        x = torch.randn(3, 4, requires_grad=True)
        (slope,) = torch.autograd.grad(model(x).tanh().sum(), x, create_graph=True)
        slope.square().sum().backward()
        return slope

    assert "Module.0.Linear.backward.0" in same_run(rig, mlp, step)


@pytest.mark.host_only("transfer_to_npu turns off TorchScript, which jvp needs")
def test_func_transforms(rig):
    def step(model):
        def loss(parameters, x):
            return torch.func.functional_call(model, parameters, x).sum()

        parameters, x = dict(model.named_parameters()), torch.randn(3, 4)
        each = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0))(parameters, x)
        return each["0.bias"].sum() + torch.func.jvp(model, (x,), (x,))[1].sum()

    batched = same_run(rig, mlp, step)["Module.0.Linear.forward.0"]["input_args"][0]
    assert (batched["shape"], batched["tensortap"]["batched"]) == ([3, 4], True)


@pytest.mark.host_only("the stand-in has no sparse tensors")
def test_sparse_gradient(rig):
    def make():
        return nn.Sequential(nn.Embedding(9, 4, sparse=True), nn.Linear(4, 2))

    records = same_run(rig, make, lambda model: train_step(model, torch.tensor([1, 1, 5])))
    (gradient,) = records["Module.0.Embedding.parameters_grad"]["weight"]
    assert (gradient["shape"], gradient["tensortap"]["zeros"]) == ([9, 4], 28)


def test_lazy_module(rig):
    records = same_run(rig, lambda: nn.Sequential(nn.LazyLinear(2)), train_step, steps=2)
    assert records["Module.0.Linear.parameters_grad"]["weight"][0]["shape"] == [2, 4]


def test_overrides_and_modes_see_only_the_users_calls(rig):
    from torch.utils._python_dispatch import TorchDispatchMode

    seen = []

    class Functions(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    class Operators(TorchDispatchMode):
        def __torch_dispatch__(self, operator, _types, args=(), kwargs=None):
            seen.append(operator)
            return operator(*args, **(kwargs or {}))

    def step(model):
        with Functions(), Operators():
            return train_step(model)

    same_run(rig, mlp, step, task="overflow_check")
    assert seen[: len(seen) // 2] == seen[len(seen) // 2 :]


@needs_torchscript
@pytest.mark.parametrize("traced", [False, True])
def test_torchscript_runs_and_is_declared_unseen(rig, traced):
    def convert(model):
        return torch.jit.trace(model, torch.ones(3, 4)) if traced else torch.jit.script(model)

    records = same_run(rig, lambda: nn.Sequential(convert(mlp()), nn.Linear(2, 2)), train_step)
    assert "Module.1.Linear.backward.0" in records
    assert any("TorchScript" in sentence for sentence in rig.unseen())


@needs_torchscript
def test_scripting_and_tracing_while_recording(rig):
    debugger, model, x = rig.debugger(), mlp(), torch.ones(3, 4)
    with debugger.record(model):
        converted = [
            torch.jit.script(model),
            torch.jit.trace(model, x),
            torch.fx.symbolic_trace(model),
        ]
        assert all(torch.equal(each(x), model(x)) for each in converted)


@pytest.mark.parametrize(
    "backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.release)]
)
def test_compiled_model_runs_and_is_unseen_unless_its_kernels_are_recorded(rig, backend):
    if backend == "inductor" and ON_NPU:
        pytest.skip("the stand-in for an NPU has no Inductor backend")
    if backend == "inductor" and not (shutil.which("g++") and torch_is_at_least(2, 4)):
        pytest.skip("Inductor needs g++, and in old torch also an old setuptools")

    def make():
        torch._dynamo.reset()
        return nn.Sequential(torch.compile(mlp(), backend=backend, fullgraph=True), nn.Linear(2, 2))

    records = same_run(rig, make, train_step, steps=2)
    assert [name for name in records if "linear" in name] == [
        "Functional.linear.0.forward",
        "Functional.linear.0.backward",
    ]
    is_unseen = any("compiled region" in sentence for sentence in rig.unseen(step=1))
    assert is_unseen == (backend != "inductor")


def test_switching_recording_causes_no_recompile_or_graph_break(rig):
    graphs = []

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph.forward

    debugger, model = rig.debugger(step=[1, 3]), mlp()
    compiled = torch.compile(lambda x: F.gelu(model(x) * 2).add(1), backend=backend, fullgraph=True)
    for _ in range(5):
        with debugger.record(model):
            train_step(compiled)
        train_step(compiled)
    assert len(graphs) == 1


def test_nothing_that_python_can_see_is_replaced(rig):
    def watched():
        return [F.relu, torch.add, torch.Tensor.sum, nn.Module.__call__, dict(vars(model[0]))]

    model = mlp()
    before = watched()
    with rig.debugger().record(model):
        train_step(model)
        assert watched() == before
        assert pickle.loads(pickle.dumps(F.relu)) is F.relu


@pytest.mark.filterwarnings("error:.*hook.*")
@pytest.mark.host_only("the stand-in's tensors can't be deep-copied or pickled")
def test_copies_made_in_mid_step_work_and_are_not_recorded(rig):
    debugger, model, x = rig.debugger(level="L0"), mlp(), torch.ones(3, 4)
    with debugger.record(model):
        output = model(x)
        file = io.BytesIO()
        torch.save(model, file)
        file.seek(0)
        loaded = torch.load(file, weights_only=False)
        for each in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), loaded):
            assert torch.equal(each(x), output)
            train_step(each)
    assert len(rig.records()) == 3
    assert describes(rig.records()["Module.2.Linear.forward.0"]["output"][0], output)


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return torch.cos(torch.full((4,), float(index)))


@pytest.mark.host_only("a forked worker can't use a device")
def test_forked_loader_workers_record_nothing(rig):
    def step(model):
        loader = torch.utils.data.DataLoader(
            Rows(), 2, num_workers=2, multiprocessing_context="fork"
        )
        return sum(train_step(model, batch) for batch in loader)

    records = same_run(rig, mlp, step)
    assert "Module.0.Linear.backward.2" in records
    assert "Torch.cos.0.forward" not in records


def test_generate(rig):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(
        n_layer=1, n_embd=16, n_head=2, vocab_size=50, eos_token_id=None, bos_token_id=0
    )

    def step(model):
        return model.eval().generate(torch.tensor([[1, 2]]), max_new_tokens=4, do_sample=True)

    records = same_run(rig, lambda: transformers.GPT2LMHeadModel(config), step)
    assert "Module.lm_head.Linear.forward.3" in records
