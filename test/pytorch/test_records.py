"""What the three files say about an ordinary step."""

import collections
import contextlib
import dataclasses
import math
import zlib

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support.pytorch.rig import describes, mlp, train_step
from tensortap.pytorch import PrecisionDebugger

MODULES = ["Module.0.Linear", "Module.1.ReLU", "Module.2.Linear"]


@pytest.mark.quick
def test_mix_records_calls_in_msprobes_order(rig):
    debugger, model = rig.debugger(), mlp()
    with debugger.record(model):
        train_step(model)
    assert list(rig.records()) == [
        "Functional.linear.0.forward",
        "Module.0.Linear.forward.0",
        "Module.0.Linear.parameters_grad",
        "Functional.relu.0.forward",
        "Module.1.ReLU.forward.0",
        "Functional.linear.1.forward",
        "Module.2.Linear.forward.0",
        "Module.2.Linear.parameters_grad",
        "Tensor.square.0.forward",
        "Tensor.sum.0.forward",
        "Torch.ones_like.0.forward",
        "Tensor.sum.0.backward",
        "Tensor.square.0.backward",
        "Functional.linear.1.backward",
        "Module.2.Linear.backward.0",
        "Functional.relu.0.backward",
        "Module.1.ReLU.backward.0",
        "Functional.linear.0.backward",
        "Module.0.Linear.backward.0",
    ]
    manifest = rig.read("manifest")
    assert (manifest["complete"], manifest["unseen"], manifest["records"]) == (True, [], 19)


@pytest.mark.quick
def test_statistics_describe_the_values_and_their_gradients(rig):
    debugger, model = rig.debugger(), mlp()
    batch = torch.randn(3, 4, requires_grad=True)
    with debugger.record(model):
        output = model(batch)
        output.square().sum().backward()
    records = rig.records()
    assert describes(records["Module.0.Linear.forward.0"]["input_args"][0], batch)
    assert describes(records["Module.0.Linear.forward.0"]["parameters"]["bias"], model[0].bias)
    assert describes(records["Module.2.Linear.forward.0"]["output"][0], output)
    assert describes(records["Module.2.Linear.backward.0"]["input"][0], 2 * output)
    assert describes(records["Module.0.Linear.backward.0"]["output"][0], batch.grad)
    assert describes(records["Module.0.Linear.parameters_grad"]["weight"][0], model[0].weight.grad)


@pytest.mark.quick
@pytest.mark.parametrize(("level", "prefixes"), [("L0", {"Module"}), ("L1", {"Functional"})])
def test_level_chooses_modules_or_apis(rig, level, prefixes):
    debugger, model = rig.debugger(level=level), mlp()
    with debugger.record(model):
        model(torch.randn(3, 4))
    assert {name.partition(".")[0] for name in rig.records()} == prefixes
    assert bool(rig.read("construct")) == (level == "L0")


@pytest.mark.quick
def test_structure_has_the_tree_and_stacks_but_no_values(rig):
    debugger, model = rig.debugger(task="structure"), nn.Sequential(mlp())
    with debugger.record(model):
        train_step(model)
    parents = rig.read("construct")
    assert rig.records() == {}
    assert parents["Functional.relu.0.forward"] == "Module.0.1.ReLU.forward.0"
    assert parents["Module.0.1.ReLU.backward.0"] == "Module.0.Sequential.backward.0"
    assert parents["Module.0.Sequential.forward.0"] is None
    assert any("Functional.relu.0.forward" in calls for calls, _ in rig.read("stack").values())


@pytest.mark.quick
def test_stack_begins_at_the_callers_line(rig):
    with rig.debugger(level="L1").record():
        torch.tanh(torch.ones(2))  # Remember me.
    ((calls, frames),) = rig.read("stack").values()
    assert calls == ["Torch.tanh.0.forward"]
    assert frames[0].startswith(f"File {__file__}, line ")
    assert frames[0].endswith(", \n torch.tanh(torch.ones(2))  # Remember me.")
    assert not [frame for frame in frames if "/tensortap/_core/" in frame]


@pytest.mark.host_only("torch's optimizers use foreach operators on a device")
def test_optimizer_and_clipping_are_parents(rig):
    debugger, model = rig.debugger(), mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with debugger.record(model):
        train_step(model)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    parents = rig.read("construct")
    assert parents["Tensor.add_.0.forward"] == "optimizer"
    assert parents["Torch.stack.0.forward"] == "clip_grad"
    assert parents["optimizer"] is None


@pytest.mark.host_only("a default device turns `-x` into a call of `neg`")
def test_names_follow_how_a_call_is_spelt(rig):
    x, image, kernel = torch.ones(2), torch.ones(1, 1, 2, 2), torch.ones(1, 1, 1, 1)
    with rig.debugger(level="L1").record():
        for _ in range(100):  # The interpreter specialises each call within this many rounds.
            F.conv2d(image, kernel)
            torch.conv2d(image, kernel)
            _ = (-x, x.neg(), x[0], 1 - x, x @ x, x**2)
            x[0] = 1
            torch.linalg.norm(x if len(x) else image)
            F.softmax(x, dim=0)
    counts = collections.Counter(name.rsplit(".", 2)[0] for name in rig.records())
    names = "Functional.conv2d Torch.conv2d Tensor.neg Tensor.__rsub__ Tensor.__matmul__ "
    names += "Tensor.__pow__ Tensor.__setitem__ Torch.norm Functional.softmax"
    assert counts == dict.fromkeys(names.split(), 100)


def test_in_place_call_shows_its_input_as_it_was(rig):
    x = torch.ones(3)
    with rig.debugger(level="L1").record():
        x.mul_(5)
    record = rig.records()["Tensor.mul_.0.forward"]
    assert (record["input_args"][0]["Max"], record["output"][0]["Max"]) == (1, 5)


@pytest.mark.quick
@pytest.mark.host_only("NumPy can't write to a device's memory")
def test_write_that_leaves_no_version_is_seen(rig):
    x = torch.ones(3)
    view = x.numpy()
    with rig.debugger(level="L1").record():
        torch.tanh(x)
        view[0] = 7
        torch.tanh(x)
    assert rig.records()["Torch.tanh.1.forward"]["input_args"][0]["Max"] == 7


def test_extra_key_counts_and_orders(rig):
    x = torch.tensor([math.nan, math.inf, -math.inf, 0, 0, 0, 1])
    debugger, model = rig.debugger(), nn.Sequential(nn.ReLU())
    with debugger.record(model):
        model(x)
    api, module = rig.records().values()
    extra = api["input_args"][0]["tensortap"]
    assert (extra["nan"], extra["inf"], extra["zeros"]) == (1, 2, 3)
    assert math.isnan(api["input_args"][0]["Norm"])
    inner, outer = api["tensortap"], module["tensortap"]
    assert outer["begin"] < inner["begin"] < inner["end"] < outer["end"]


def test_sketch_sees_a_transpose_but_not_strides(rig):
    x = torch.randn(20, 20)
    variants = [x, x.t().contiguous().t(), x.t()]
    with rig.debugger(level="L1").record():
        for each in variants:
            torch.neg(each.round())
    inputs = [r["input_args"][0] for name, r in rig.records().items() if ".neg." in name]
    plain, restrided, transposed = (each["tensortap"]["sketch"] for each in inputs)
    assert plain == restrided != transposed


@pytest.mark.quick
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int16, torch.bool])
def test_md5_is_the_crc_of_the_row_major_bytes(rig, dtype):
    x = (torch.randn(5, 7) * 9).to(dtype).t()
    widened = x.float() if dtype is torch.bfloat16 else x
    expected = f"{zlib.crc32(widened.contiguous().cpu().numpy().tobytes()):08x}"
    with rig.debugger(level="L1", summary_mode="md5").record():
        torch.clone(x)
    assert rig.records()["Torch.clone.0.forward"]["input_args"][0]["md5"] == expected


class Takes(nn.Module):
    def forward(self, *_args, **_kwargs):
        return None


@dataclasses.dataclass
class Pair:
    left: object
    right: object = None


def described(rig, *args, **kwargs):
    model = nn.Sequential(Takes())
    with rig.debugger(level="L0").record(model):
        model[0](*args, **kwargs)
    return rig.records()["Module.0.Takes.forward.0"]


@pytest.mark.quick
def test_values_other_than_tensors_take_msprobes_forms(rig):
    forms = [
        (True, {"type": "bool", "value": True}),
        (2**70, {"type": "int", "value": 2**70}),
        ('"\n\ud800é', {"type": "str", "value": '"\n\ud800é'}),
        (np.float32(0.5), {"type": "float32", "value": 0.5}),
        (..., {"type": "ellipsis", "value": "..."}),
        (slice(1, None, 2), {"type": "slice", "value": [1, None, 2]}),
        (torch.Size([2, 3]), {"type": "torch.Size", "value": [2, 3]}),
        (torch.channels_last, {"type": "torch.memory_format", "format": "channels_last"}),
        (torch.int8, {}),
        (Pair(1), {"left": {"type": "int", "value": 1}, "right": None}),
        ({3: (None,)}, {"3": [None]}),
        (np.complex64(1j), None),
        (b"bytes", None),
    ]
    values, expected = zip(*forms, strict=True)
    record = described(rig, *values, dtype=torch.int8, device=torch.device("cpu"))
    assert record["input_args"] == list(expected)
    assert record["input_kwargs"] == {
        "dtype": {"type": "torch.dtype", "value": "torch.int8"},
        "device": {"type": "torch.device", "value": "cpu"},
    }
    assert record["output"] == [None]


def test_value_that_contains_itself_ends(rig):
    loop = []
    loop += [loop, loop]
    assert described(rig, torch.ones(1), loop)["input_args"][0]["Max"] == 1
    assert any("more than" in sentence for sentence in rig.unseen())


@pytest.mark.quick
@pytest.mark.host_only("the stand-in can't resize a storage")
def test_awkward_tensors_are_read_or_explained(rig):
    freed = torch.ones(1 << 20)
    freed.untyped_storage().resize_(0)
    dense = torch.tensor([[0.0, 3.0], [-4.0, 0.0]])
    readable = {
        "sparse": dense.to_sparse(),
        "csr": dense.to_sparse_csr(),
        "negated": torch._neg_view(-dense),
        "nested": torch.nested.nested_tensor([torch.tensor([3.0]), torch.tensor([-4.0, 0.0])]),
        "fp8": dense.to(torch.float8_e4m3fn),
        "array": dense.numpy()[::-1],
    }
    unreadable = {
        "freed": freed,
        "meta": dense.to("meta"),
        "quantized": torch.quantize_per_tensor(dense, 1.0, 0, torch.qint8),
    }
    found = described(rig, **readable, **unreadable)["input_kwargs"]
    for name in readable:
        assert (found[name]["Max"], found[name]["Min"], found[name]["Norm"]) == (3, -4, 5), name
    for name, tensor in unreadable.items():
        assert (found[name]["Max"], found[name]["shape"]) == (None, list(tensor.shape)), name
        assert found[name]["tensortap"]["reason"], name


@pytest.mark.host_only("the stand-in can't resize a storage")
def test_a_tensor_like_one_already_read_is_still_checked(rig):
    plain, freed, shrunk = torch.ones(4), torch.ones(1 << 20), torch.ones(8)
    freed.untyped_storage().resize_(0)
    shrunk.untyped_storage().resize_(16)
    whole = torch.full([2], 3 + 4j)
    found = described(
        rig,
        plain=plain,
        negated=torch._neg_view(plain),
        freed=freed,
        shrunk=shrunk,
        zero=torch._efficientzerotensor(4),
        integers=plain.view(torch.int32),
        whole=whole,
        imaginary=whole.conj().imag,
    )["input_kwargs"]
    assert found.pop("zero")["Max"] in {0, None}
    assert {name: each["Max"] for name, each in found.items()} == {
        "plain": 1,
        "negated": -1,
        "freed": None,
        "shrunk": None,
        "integers": 0x3F800000,
        "whole": 5,
        "imaginary": -4,
    }


@pytest.mark.host_only("it tests the threads of the host's kernels")
def test_threads_change_no_statistic(rig):
    rig.run_script(
        """
        x, gradient = torch.randn(1500, 1001, requires_grad=True), torch.randn(1001, 1500)
        for threads in (1, 2, 3):
            torch.set_num_threads(threads)
            with debugger.record():
                x.t().neg().backward(gradient)
        """,
        level="L1",
    )
    assert rig.records(0)["Tensor.t.0.forward"]["output"][0]["Norm"] == pytest.approx(1225, abs=5)
    assert rig.records(0) == rig.records(1) == rig.records(2)


def test_reading_a_large_tensor_starts_no_pool_that_would_hang_a_fork(rig):
    rig.run_script(
        """
        import os, signal
        torch.set_num_threads(2)
        x = torch.frombuffer(bytearray(4 << 20), dtype=torch.float32)
        with debugger.record():
            x.unsqueeze(0)
        if os.fork() == 0:
            signal.alarm(30)
            x.neg()
            os._exit(0)
        assert os.wait()[1] == 0
        """,
        level="L1",
    )
    assert rig.records()["Tensor.unsqueeze.0.forward"]["output"][0]["Max"] == 0


def test_users_hooks_share_a_node_and_a_parameter_with_ours(rig):
    model, seen = mlp(), []
    weight, debugger = model[0].weight, rig.debugger()
    for _ in range(2):
        with debugger.record(model):
            y = model(torch.ones(3, 4))
            for owner in (y.grad_fn, weight):
                owner.register_hook(lambda *_: seen.append("removed")).remove()
            kept = [
                each.register_hook(lambda *_: seen.append("kept")) for each in (y.grad_fn, weight)
            ]
            y.sum().backward()
        kept[1].remove()
        assert not weight._backward_hooks
    assert seen == ["kept"] * 4
    assert list(rig.records(0)) == list(rig.records(1))
    assert "Module.0.Linear.parameters_grad" in rig.records(1)


@pytest.mark.host_only("an NPU can't make a tensor with so many axes")
def test_tensor_with_too_many_axes_is_explained(rig):
    (found,) = described(rig, torch.ones([1] * 65))["input_args"]
    assert (found["Max"], found["tensortap"]) == (None, {"reason": "it has more than 64 axes"})


def test_uninitialised_result_has_no_statistics(rig):
    with rig.debugger(level="L1").record():
        torch.empty(4)
    assert rig.records()["Torch.empty.0.forward"]["output"][0]["Max"] is None


def test_module_output_gradient_is_its_own_share(rig):
    debugger, model = rig.debugger(level="L0"), nn.Sequential(nn.Linear(4, 4, bias=False))
    x = torch.randn(2, 3, 4, requires_grad=True)
    with debugger.record(model):
        shared = x * 1
        (model(shared).relu_() + 10 * shared).sum().backward()
    mask = (x @ model[0].weight.T > 0).float()
    record = rig.records()["Module.0.Linear.backward.0"]
    assert describes(record["input"][0], mask)
    assert record["output"][0]["Norm"] == pytest.approx((mask @ model[0].weight).norm().item())


def test_modules_own_hooks_lie_outside_its_record(rig):
    debugger, model = rig.debugger(), nn.Sequential(nn.ReLU())
    model[0].register_forward_pre_hook(lambda _, args: args[0] * 2)
    model[0].register_forward_hook(lambda _, args, output: output * 5)
    with debugger.record(model):
        model(torch.ones(1, requires_grad=True)).backward()
    forward, backward = (rig.records()[f"Module.0.ReLU.{way}.0"] for way in ("forward", "backward"))
    assert (forward["input_args"][0]["Max"], forward["output"][0]["Max"]) == (2, 2)
    assert (backward["input"][0]["Max"], backward["output"][0]["Max"]) == (5, 5)
    parents = rig.read("construct")
    assert [parents[f"Tensor.__mul__.{n}.forward"] for n in range(2)] == [None, None]
    assert parents["Functional.relu.0.forward"] == "Module.0.ReLU.forward.0"
    assert (len(model[0]._forward_pre_hooks), len(model[0]._forward_hooks)) == (1, 1)


def test_hooked_module_that_recurses_and_raises(rig):
    class Countdown(nn.Module):
        def forward(self, count):
            if count == 0:
                raise StopIteration
            with contextlib.suppress(StopIteration):
                self(count - 1)
            return count

    debugger, model = rig.debugger(), nn.Sequential(Countdown())
    model[0].register_forward_hook(lambda *_: None)
    with debugger.record(model):
        model(2)
    names = [f"Module.0.Countdown.forward.{n}" for n in range(3)]
    outputs = [rig.records()[name].get("output", [{}])[0].get("value") for name in names]
    assert outputs == [2, 1, None]
    assert [rig.read("construct")[name] for name in names] == [None, *names[:2]]


def test_hooks_do_not_pile_up_on_a_node_that_outlives_the_step(rig):
    debugger, model = rig.debugger(), nn.Sequential(nn.Identity())
    kept = torch.ones(1, requires_grad=True) + 1
    for _ in range(5):
        with debugger.record(model):
            model(kept).float().backward()
    assert "Module.0.Identity.backward.0" in rig.records(step=4)
    assert len(kept.grad_fn.register_hook(print).hooks_dict_ref()) == 1


@pytest.mark.host_only("a default device turns the fused operator off")
def test_fused_encoder_layer_is_declared_unseen(rig):
    model = nn.Sequential(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)).eval()
    with rig.debugger(level="L0").record(model), torch.no_grad():
        model(torch.ones(1, 3, 8))
    assert list(rig.records()) == ["Module.0.TransformerEncoderLayer.forward.0"]
    assert "fused" in rig.unseen()[0]


def test_second_backward_pass_replaces_the_first(rig):
    debugger, model = rig.debugger(), nn.Sequential(nn.Linear(4, 1))
    with debugger.record(model):
        output = model(torch.ones(1, 4))
        output.backward(torch.ones(1, 1), retain_graph=True)
        output.backward(torch.full((1, 1), 3.0))
    records = rig.records()
    assert records["Module.0.Linear.backward.0"]["input"][0]["Max"] == 3
    assert records["Functional.linear.0.backward"]["input"][0]["Max"] == 3
    assert records["Module.0.Linear.parameters_grad"]["bias"][0]["Max"] == 3


def test_accumulated_gradient_tells_of_the_passes_it_replaces(rig):
    debugger, model = rig.debugger(), nn.Sequential(nn.Linear(1, 1))
    with debugger.record(model):
        for value in (1, math.nan, 2):
            model(torch.tensor([float(value)])).backward()
    (gradient,) = rig.records()["Module.0.Linear.parameters_grad"]["weight"]
    assert gradient["Max"] == 2
    assert gradient["tensortap"]["earlier"] == {"passes": 2, "non_finite": 1}


def test_counters_run_on_after_stop_and_restart_at_step(rig):
    debugger, model = rig.debugger(), nn.Sequential(nn.ReLU())
    for _ in range(2):
        for _ in range(2):
            PrecisionDebugger.start(model)
            model(torch.ones(1))
            debugger.forward_backward_dump_end()
            model(torch.ones(1))  # This counts as a module call, but not as an API call.
        debugger.step()
    assert list(rig.records(step=1)) == [
        "Functional.relu.0.forward",
        "Module.0.ReLU.forward.0",
        "Functional.relu.1.forward",
        "Module.0.ReLU.forward.2",
    ]
