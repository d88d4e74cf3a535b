"""Level L2 under PyTorch, with a stand-in for torch_npu whose kernels run in the simulator."""

import json

import numpy as np
import pytest

from support.ascend.rig import PRELOAD, same

SCRIPT = """
import json, os, sys, numpy, torch, torch_npu
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(20, 18, bias=False), nn.ReLU(), nn.Linear(18, 5, bias=False))
batch = torch.randint(-3, 4, (2, 3, 20)).float()
for parameter in model.parameters():
    parameter.data = torch.randint(-3, 4, parameter.shape).float()
numpy.savez("known.npz", batch, model[0].weight.data, model[2].weight.data)
model, batch, host = model.npu(), batch.npu(), torch_npu._cann.host

def train():
    model(batch).sum().backward()

def keep(name, value):
    with open(name + ".json", "w") as file:
        json.dump(value, file)
"""
DEBUGGER = """
from tensortap.pytorch import PrecisionDebugger
torch.npu.set_device(0)
debugger = PrecisionDebugger("config.json")
"""


def known(dump):
    """Returns the batch as a matrix, both weights, and the hidden layer."""
    batch, first, second = np.load(dump.folder / "known.npz").values()
    batch = batch.reshape(6, 20)
    return batch, first, second, np.maximum(batch @ first.T, 0)


def parents(dump, step=0):
    return {parent for name, parent in dump.read("construct", step).items() if "_L2." in name}


def kept(dump, name):
    return json.loads((dump.folder / f"{name}.json").read_text())


@pytest.mark.quick
def test_one_forward_call(dump):
    dump.config(list=["Functional.linear.1.forward"], step=[1])
    said = dump.python(
        SCRIPT
        + DEBUGGER
        + """
for step in range(3):
    with debugger.record():
        train()
keep("windows", len(host.report()["configs"]))
"""
    )

    _, _, second, hidden = known(dump)
    assert (said, dump.folders(), dump.missing(1)) == ([], ["step1/rank"], [])
    assert kept(dump, "windows") == 1
    assert same(dump.tensors("input_args", step=1, of="Mm_L0"), [hidden, second.T])
    assert same(dump.tensors("output", step=1, of="Mm_L0"), [hidden @ second.T])
    assert parents(dump, step=1) == {"Functional.linear.1.forward"}
    assert list(dump.dump_path.glob("step1/*/0/aclnnMm_*"))
    loss = dump.read("state", 1)["data"]["Loss.0"]["value"]
    assert loss["Max"] == (hidden @ second.T).sum()


def test_one_backward_call_is_the_real_one(dump):
    dump.config(list=["Functional.linear.1.backward"])
    said = dump.python(
        SCRIPT
        + DEBUGGER
        + """
def observe():
    model.zero_grad()
    torch_npu.simulator.operators.clear()
    train()
    # The training state is copied to the host, which takes no kernel.
    launched = [name for name in torch_npu.simulator.operators if name != "copy"]
    return launched, [p.grad.tolist() for p in model.parameters()]

plain = observe()
with debugger.record():
    assert observe() == plain
"""
    )

    _, _, second, hidden = known(dump)
    ones = np.ones((6, 5), np.float32)
    assert (said, dump.missing()) == ([], [])
    assert same(dump.tensors("output", of="Mm_L0"), [ones.T @ hidden, ones @ second])
    assert not [name for name in dump.types() if "Threshold" in name or "Sum" in name]
    assert parents(dump) == {"Functional.linear.1.backward"}


def test_a_call_that_never_comes_is_reported(dump):
    dump.config(list=["Functional.linear.7.forward"])
    said = dump.python(SCRIPT + DEBUGGER + "with debugger.record(): train()")

    (unmatched,) = dump.read("manifest")["unmatched_filters"]
    assert "Functional.linear.1.forward" in unmatched["nearest"]
    assert any("Functional.linear.7.forward" in line for line in said)


def test_whole_steps_with_a_filter_a_token_range_and_a_fork(dump):
    dump.config(list=["name-regex(.*MatMul.*)"])
    said = dump.python(
        SCRIPT
        + DEBUGGER
        + """
train()
debugger.start()
if os.fork() == 0:
    debugger.stop()
    sys.exit()
assert os.wait()[1] == 0
train()
debugger.stop()
train()
debugger.step()

with debugger.record(model, token_range=[1, 2]):
    for scale in range(5):
        model(batch * scale)
"""
    )

    batch, first, second, hidden = known(dump)
    assert (said, dump.missing(), dump.types()) == ([], [], ["aclnnMm_L0"] * 5)
    assert same(dump.tensors("output")[:2], [batch @ first.T, hidden @ second.T])
    assert same(dump.tensors("input_args", step=1)[::4], [batch, 2 * batch])


def test_an_unmodified_script(dump):
    loop = """
torch.npu.set_device(0)
optimizer = torch.optim.SGD(model.parameters(), lr=0)
for step in range(3):
    train()
    optimizer.step()
"""
    said = dump.python(SCRIPT + loop, prefix=dump.run_command("--task=tensor", "--step=1"))

    batch, first, _, _ = known(dump)
    assert (dump.folders(), dump.missing(1)) == (["step1/rank"], [])
    assert same(dump.tensors("output", step=1, of="Mm_L0")[:1], [batch @ first.T])
    assert "Recorded 1 step of 1 process" in said[1]


def test_preloading_arms_the_overflow_switch_before_the_first_operator(dump):
    script = """
large = torch.ones(2).npu() * 1e6
model(batch)
large.half()
"""
    dump.python(SCRIPT + script, prefix=dump.run_command("--task=overflow_check"))

    assert same(dump.tensors("input_args", of="Cast"), [np.float32([1e6, 1e6])])
    assert dump.read("manifest")["unseen"] == []


def test_a_debugger_under_the_preload_shim_has_the_only_core_and_session(dump):
    dump.config()
    script = """
with debugger.record():
    train()
    maps = open("/proc/self/maps").read().splitlines()
keep("cores", [line for line in maps if "r-xp" in line and "libtensortap_ascend" in line])
keep("rings", list({line.split()[4] for line in maps if "memfd:tensortap-ring" in line}))
"""
    other = json.dumps({"level": "L2", "dump_path": "other"})
    variables = {"LD_PRELOAD": str(PRELOAD), "TENSORTAP_CONFIG": other}

    said = dump.python(SCRIPT + DEBUGGER + script, env=variables)

    assert (len(kept(dump, "cores")), len(kept(dump, "rings"))) == (1, 1)
    assert (said, dump.missing(), (dump.folder / "other").exists()) == ([], [], False)
    assert dump.types().count("aclnnMm_L0") == 5


def test_without_an_npu_training_goes_on(dump):
    script = """
        import torch
        from tensortap.pytorch import PrecisionDebugger
        debugger = PrecisionDebugger(level="L2", dump_path="dump")
        for step in range(2):
            with debugger.record():
                torch.ones(2).add(1)
    """
    (message,) = dump.python(script)

    assert "libascendcl.so was not loaded" in message
    assert all("libascendcl.so" in dump.missing(step)[0] for step in (0, 1))


def test_without_a_daemon_training_goes_on(dump):
    dump.config()
    script = """
with debugger.record():
    train()
keep("report", host.report())
"""
    variables = {"TENSORTAP_SOCKET": "/dev/null/daemon.sock"}

    (message,) = dump.python(SCRIPT + DEBUGGER + script, env=variables)

    assert "nothing will be recorded" in message
    assert (kept(dump, "report")["configs"], kept(dump, "report")["registered"]) == ([], False)


def test_a_graph_survives_a_step_inside_its_capture_and_its_replay_is_noted(dump):
    dump.config(task="overflow_check")
    source = """
graph = torch.npu.NPUGraph()
with torch.npu.graph(graph):
    doubled = batch + batch
    host.configure(capturing=True)
    with debugger.record():
        pass
    host.configure(capturing=False)
with debugger.record():
    graph.replay()
assert torch.equal(doubled.cpu(), 2 * batch.cpu())
"""
    dump.python(SCRIPT + DEBUGGER + source)

    assert any("captures a graph" in detail for detail in dump.missing(0))
    assert any("replayed" in entry["what"] for entry in dump.read("manifest", 1)["unseen"])
