"""Recording on the stand-in for torch_npu, which behaves as the real package's source says."""

import importlib
import json
import math
import os
import subprocess
import sys
import textwrap

import pytest
import torch
from torch import nn

from support.cli import tensortap
from support.descriptions import assert_same
from support.hub import model_folder
from support.pytorch.rig import USE_NPU, describes, mlp, train_step
from support.waiting import said
from tensortap.pytorch import seed_all
from tensortap.pytorch._tensor_kit import TorchTensorKit

pytestmark = [
    pytest.mark.skipif(not hasattr(torch._C, "_acc"), reason="this torch takes no Python backend"),
    pytest.mark.host_only("these tests choose their own chip"),
]
CHIPS = ["910A", "310P", "910B", "950"]


def npu(chip="910B", **variables):
    """Imports the stand-in as MindSpeed imports torch_npu, and returns its device."""
    os.environ.update(SIMULATED_NPU=chip, **variables)
    exec(USE_NPU)
    return sys.modules["torch_npu"].simulator


def run_unmodified(rig, source, *flags):
    script = rig.folder / "train.py"
    script.write_text(f"import torch\n{USE_NPU}import torch_npu\n" + textwrap.dedent(source))
    return tensortap("run", "--out", rig.dump_path, *flags, "--", sys.executable, script)


def first_inputs(rig, step=0):
    return [record["input_args"][0] for record in rig.records(step).values()]


def awkward_tensors():
    values = torch.randn(3, 40, 21) * 20
    names = "bool uint8 int16 uint16 int32 int64 float16 bfloat16 float32 float64"
    for name in names.split():
        yield values.abs().to(getattr(torch, name))
    yield values.to(torch.float8_e4m3fn)
    yield values.to(torch.float8_e5m2)
    pairs = torch.complex(values, values.flip(0))
    yield from (pairs, pairs.to(torch.complex32), pairs.to(torch.complex128))
    yield torch.tensor([complex(math.inf, -math.inf), 0, 3e30 + 4e30j])
    yield torch.tensor([1e300, -1e299], dtype=torch.float64)
    yield torch.tensor([0.0, math.nan, math.inf]).half()
    yield values.masked_fill(values > 0, -math.inf)
    yield torch.randn([2] * 9)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("chip", CHIPS)
def test_every_dtype_and_layout_has_the_hosts_statistics(rig, chip):
    device = npu(chip, TASK_QUEUE_ENABLE="2")
    hosts = list(awkward_tensors())
    views = (lambda x: x, lambda x: x.transpose(0, -1)[1:], lambda x: x[..., :1])
    pairs = [(view(each), view(each.cuda())) for each in hosts for view in views[:2]]
    pairs.append((views[2](hosts[8]), views[2](hosts[8].cuda())))
    tiled = sys.modules["torch_npu"].npu_format_cast(hosts[6].cuda(), 29)
    debugger = rig.debugger(level="L1")
    for tensors in zip(*pairs, (hosts[6], tiled), strict=True):
        with debugger.record():
            for tensor in tensors:
                torch.unsqueeze(input=tensor, dim=0)
    torch.npu.synchronize()  # It would raise if the chip had refused one of our operators.

    assert (rig.read("manifest", 1)["missing"], rig.unseen(1)) == ([], [])
    assert_same(rig.records(0), rig.records(1))
    assert (device.counts["cpu_fallbacks"], device.overflow_flag) == (0, False)


@pytest.mark.quick
@pytest.mark.parametrize("chip", ["910A", "950"])
def test_saved_tensors_and_checksums_are_the_hosts(rig, chip):
    npu(chip)
    host = torch.randn(20, 33).half()
    tensors = (host, host.cuda(), sys.modules["torch_npu"].npu_format_cast(host.cuda(), 29))
    with rig.debugger(level="L1", task="tensor", summary_mode="md5").record():
        for tensor in tensors:
            tensor.t()
    assert len({each["md5"] for each in first_inputs(rig)}) == 1
    assert [torch.equal(rig.saved(each), host) for each in first_inputs(rig)] == [True] * 3


@pytest.mark.parametrize("chip", ["910A", "910B"])
def test_recording_waits_for_neither_the_device_nor_its_queue(rig, chip):
    device, debugger = npu(chip), rig.debugger()
    model, batch, logits = mlp().cuda(), torch.randn(3, 4).cuda(), torch.randn(2, 151936).cuda()
    for step, width in enumerate([70000, 151936]):
        with debugger.record(model):
            device.counts.clear()
            train_step(model, batch)
            with torch.npu.stream(torch.npu.Stream()):
                logits[:, :width].tanh()
            # The first step waits once for each dtype, to check it against samples.
            assert step == 0 or not device.counts
    assert describes(rig.records(1)["Tensor.tanh.0.forward"]["input_args"][0], logits.cpu())


def test_with_jit_compile_no_new_shape_is_compiled_for_us(rig):
    device, debugger = npu(), rig.debugger(level="L1")
    torch.npu.set_compile_mode(jit_compile=True)
    tensors = [torch.randn(size, 7).cuda() for size in range(2, 9)]
    with debugger.record():
        for tensor in tensors:
            tensor.t()
    assert device.compiled == set()
    assert all(map(describes, first_inputs(rig), (each.cpu() for each in tensors)))


def test_the_monitors_histogram_needs_no_operator_that_a_chip_lacks(rig):
    npu("910A")
    x, kit = torch.randn(200), TorchTensorKit()
    on_npu, on_host = ([int(count) for count in kit.histogram(each, 8)] for each in (x.cuda(), x))
    torch.npu.synchronize()
    assert on_npu == on_host


def test_nan_is_found_in_an_unmodified_cuda_script(rig):
    script = """
        model = torch.nn.Sequential(torch.nn.Linear(4, 4)).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for shift in (99, -99):
            (model(torch.ones(2, 4, device="cuda")) + shift).sqrt().sum().backward()
            optimizer.step()
    """
    assert run_unmodified(rig, script).returncode == 0
    found = tensortap("nan", rig.dump_path)
    assert (found.returncode, "Tensor.sqrt.0.forward" in found.stdout) == (1, True)
    assert "Tensor.to.0.forward" not in rig.records()


@pytest.mark.parametrize("debugger_first", [False, True])
def test_its_own_operators_are_recorded(rig, debugger_first):
    if debugger_first:
        rig.debugger(level="L1")
    npu()
    x = torch.randn(3).cuda().requires_grad_()
    with rig.debugger(level="L1").record():
        output = sys.modules["torch_npu"].npu_fast_gelu(x)
        output.backward(x)
    assert list(rig.records()) == [f"NPU.npu_fast_gelu.0.{way}" for way in ("forward", "backward")]
    assert describes(rig.records()["NPU.npu_fast_gelu.0.forward"]["output"][0], output.cpu())


def test_a_chip_with_wrong_sums_is_found_out_at_first_use(rig, capfd):
    npu().wrong_results["sum"] = lambda result: result * 2
    x = torch.randn(50)
    with rig.debugger(level="L1").record():
        x.cuda().abs()
    said(capfd, "float32 tensors on npu:0", "known sample", "copied to the host")
    assert describes(rig.records()["Tensor.abs.0.forward"]["input_args"][0], x)


def test_tensors_that_cannot_be_measured_keep_their_shapes_and_give_no_verdict(rig, capfd):
    npu("910A").on_next_wait = lambda arrive: None  # No copy reaches the host.
    x = torch.randn(5, 2).cuda()
    with rig.debugger(level="L1").record():
        x.abs()
    said(capfd, "float32 tensors on npu:0", "no statistics")
    (tensor,) = first_inputs(rig)
    assert (tensor["shape"], tensor["dtype"], tensor["Max"]) == ([5, 2], "torch.float32", None)
    assert not rig.read("manifest")["complete"]
    assert tensortap("nan", rig.dump_path).returncode == 2


@pytest.mark.parametrize("lag", [0, 5, 10**9])
@pytest.mark.parametrize(
    ("operator", "settings"),
    [
        ("relu", {"level": "L1"}),
        ("relu", {"level": "L0"}),
        ("threshold_backward", {"level": "L0"}),
        ("threshold_backward", {"level": "mix", "task": "tensor"}),
    ],
    ids=str,
)
def test_the_queues_one_error_reaches_the_job(rig, operator, settings, lag):
    """The lag decides whether a hook, a later operator or the end of the step meets it first."""
    device, debugger = npu(), rig.debugger(**settings)
    model, batch = mlp().cuda(), torch.randn(3, 4).cuda()
    with debugger.record(model):
        train_step(model, batch)
    device.failing, device.launch_lag = {operator}, lag
    debugger.start(model)
    with pytest.raises(RuntimeError, match=f"Inner error.*{operator}"):
        train_step(model, batch)
        assert lag > 5, "the job went on with its operators dropped"
        debugger.stop()
    debugger.step()
    assert not [sentence for sentence in rig.unseen(1) if "Inner error" in sentence]


def test_an_operator_of_ours_that_ends_the_queue_is_not_hidden_either(rig):
    npu().failing = {"masked_fill"}
    x = torch.ones(3).cuda()
    with pytest.raises(RuntimeError, match="Inner error"), rig.debugger(level="L1").record():
        x.abs()


@pytest.mark.parametrize("level", ["L0", "L2"])
def test_the_queues_error_ends_an_unmodified_script(rig, level):
    script = """
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU()).cuda()
        optimizer, batch = torch.optim.SGD(model.parameters(), lr=0.1), torch.ones(2, 4).cuda()
        for step in range(3):
            if step == 1:
                torch_npu.simulator.failing, torch_npu.simulator.launch_lag = {"relu"}, 10**9
            model(batch).sum().backward()
            optimizer.step()
        torch.npu.synchronize()
    """
    result = run_unmodified(rig, script, "--level", level)
    assert (result.returncode, "RuntimeError: The Inner error" in result.stderr) == (1, True)
    assert "tensortap failed" not in result.stderr


def test_steps_that_its_loss_scaler_skips_keep_their_numbers(rig):
    script = """
        model = torch.nn.Sequential(torch.nn.Linear(4, 4)).cuda()
        optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.1), torch.cuda.amp.GradScaler()
        for factor in (1, 1e38, 1e38, 1):
            scaler.scale(model(torch.ones(2, 4).cuda()).sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        assert scaler.get_scale() == 2**14
    """
    assert run_unmodified(rig, script, "--level", "L0").returncode == 0
    assert rig.folders() == [f"step{step}/rank" for step in range(4)]
    assert not any("Module.0.Linear.forward.1" in rig.records(step) for step in range(4))


def test_a_graph_is_unharmed_and_its_replay_is_declared_unseen(rig):
    npu()
    debugger, x, graph = rig.debugger(level="L1"), torch.ones(3).cuda(), torch.cuda.CUDAGraph()
    debugger.start()
    x.abs()
    with torch.cuda.graph(graph):
        y = x.neg()
        debugger.step()  # `tensortap run` does this at a captured optimizer.step().
    with debugger.record():
        graph.replay()

    assert y.tolist() == [-1] * 3
    before, captured = first_inputs(rig)
    assert (before["Max"], captured["Max"], captured["shape"]) == (1, None, [3])
    assert "captured" in captured["tensortap"]["reason"]
    (unseen,) = rig.read("manifest", 1)["unseen"]
    assert "replayed" in unseen["what"]


SATURATING = [("910A", {}), ("910B", {"INF_NAN_MODE_FORCE_DISABLE": "1"})]


def overflow_in_step(debugger, bad_step, spoil):
    x = torch.full((4,), 300.0).half().cuda()
    for step in range(bad_step + 2):
        with debugger.record():
            y = x.sqrt()
            (spoil(x) if step == bad_step else y).abs()


@pytest.mark.parametrize(("chip", "variables"), SATURATING)
@pytest.mark.parametrize(
    ("spoil", "name"),
    [(lambda x: x.square(), "square"), (lambda x: x.neg().log(), "log")],
    ids=["to the largest number", "to zero"],
)
def test_nan_finds_an_overflow_that_the_chip_saturated(rig, chip, variables, spoil, name):
    npu(chip, **variables)
    overflow_in_step(rig.debugger(level="L1"), 1, spoil)
    output = rig.records(1)[f"Tensor.{name}.0.forward"]["output"][0]
    assert math.isfinite(output["Max"])
    assert (output["tensortap"]["overflow"], output["tensortap"]["inf"]) == (True, 0)
    found = tensortap("nan", rig.dump_path, "--json")
    assert found.returncode == 1
    assert f"Tensor.{name}.0.forward" in json.dumps(json.loads(found.stdout)["first"])


def test_overflow_check_keeps_the_call_that_raised_the_flag(rig):
    npu("910A")
    overflow_in_step(rig.debugger(level="L1", task="overflow_check"), 2, torch.square)
    assert (rig.records(1), list(rig.records(2))) == ({}, ["Torch.square.0.forward"])
    assert rig.saved(first_inputs(rig, 2)[0], 2).tolist() == [300] * 4


def test_a_flag_that_was_already_up_gives_no_verdict(rig):
    npu("910A")
    overflow_in_step(rig.debugger(level="L1", step=[1]), 0, torch.square)
    assert "already up" in rig.read("manifest", 1)["missing"][0]["detail"]
    assert tensortap("nan", rig.dump_path).returncode == 2


@pytest.mark.parametrize(("chip", "variables"), SATURATING)
def test_the_loss_scaler_skips_the_same_steps_as_without_us(rig, chip, variables):
    npu(chip, **variables)
    mask = torch.tensor([0, -math.inf]).cuda()

    def train(debugger):
        torch.manual_seed(0)
        model, scaler = nn.Sequential(nn.Linear(4, 2)).cuda(), torch.cuda.amp.GradScaler(2.0**17)
        optimizer, scales = torch.optim.SGD(model.parameters(), lr=0.1), []
        for _ in range(5):
            if debugger:
                debugger.start(model)
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.float16):
                loss = model(torch.ones(1, 4).cuda()).sum()
            scaler.scale(loss.float()).backward()
            mask.unsqueeze(0)  # Any arithmetic of ours on it would raise the flag.
            scaler.step(optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
            if debugger:
                debugger.step()
        return scales, model[0].weight.tolist()

    plain = train(None)
    assert plain[0] == [2**16, 2**15, 2**15, 2**15, 2**15]
    assert train(rig.debugger()) == plain


PRETRAINED = """
    import sys, torch
    if sys.argv[1] == "cuda":
        {use_npu}pass
    from transformers import AutoModel
    from tensortap.pytorch import PrecisionDebugger
    model = AutoModel.from_pretrained({name!r}, attn_implementation="eager").to(sys.argv[1])
    words = torch.tensor([[101, 1996, 3279, 2357, 16660, 102]]).to(sys.argv[1])
    with PrecisionDebugger(level="L0", dump_path=sys.argv[2]).record(model):
        model(words).pooler_output.square().sum().backward()
"""


@pytest.mark.release
def test_a_pretrained_model_agrees_with_its_twin_on_the_cpu(rig):
    folder = model_folder("sentence-transformers/all-MiniLM-L6-v2")
    script = textwrap.dedent(PRETRAINED).format(use_npu=USE_NPU, name=folder)
    for device in ("cpu", "cuda"):
        subprocess.run([sys.executable, "-c", script, device, rig.folder / device], check=True)
    verdict = tensortap("compare", rig.folder / "cpu", rig.folder / "cuda")
    assert verdict.returncode == 0, verdict.stdout
    rig.dump_path = rig.folder / "cuda"
    assert rig.records()["Module.pooler.dense.Linear.parameters_grad"]["weight"][0]["Norm"] > 0


@pytest.mark.parametrize("mode", [False, True])
def test_seed_all_makes_an_npu_deterministic(mode):
    names = (
        "HCCL_DETERMINISTIC",
        "LCCL_DETERMINISTIC",
        "CLOSE_MATMUL_K_SHIFT",
        "ATB_LLM_LCOC_ENABLE",
    )
    deterministic = ["True", "1", "1", "0"]
    npu()

    seed_all(mode=mode)
    assert list(map(os.getenv, names)) == (deterministic if mode else ["False", None, None, None])
    importlib.import_module("tensortap._alias.modules.pytorch").seed_all(mode=mode)
    assert list(map(os.getenv, names)) == deterministic
