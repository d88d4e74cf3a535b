"""Triton's launches are recorded, with their tensors before and after."""

import importlib.util
import sys
import types

import pytest
import torch

from support.pytorch.rig import describes

KERNELS = """
import os
os.environ["TRITON_INTERPRET"] = "1"
import triton
import triton.language as tl

@triton.heuristics({"BLOCK": lambda arguments: triton.next_power_of_2(arguments["count"])})
@triton.jit
def double(source, target, count, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(target + at, 2 * tl.load(source + at, mask=at < count), mask=at < count)

x, y = torch.arange(5.0), torch.zeros(5)
with debugger.record():
    double[(1,)](x, y, 5)
    double.fn[(1,)](y, target=x, count=5, BLOCK=8)
"""


@pytest.mark.host_only("it uses Triton's interpreter")
@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")
def test_interpreted_launches(rig):
    rig.run_script(KERNELS, level="L1")
    calls, x = rig.extra_calls(), torch.arange(5.0)
    assert list(calls) == ["Triton.double.0.forward", "Triton.double.1.forward"]
    first, second = calls.values()
    assert describes(first["input_args"][1], 0 * x) and describes(first["output"][1], 2 * x)
    assert describes(second["input_kwargs"]["target"], x) and describes(second["output"][1], 4 * x)


def test_only_launches_count_and_not_warm_ups_or_an_autotuners_trials(rig, monkeypatch):
    """Triton compiles only for a GPU, so these classes stand in for its own."""

    class JITFunction:
        def __init__(self, fn):
            self.fn = fn

        def run(self, *args, grid, warmup):
            return None if warmup else self.fn(*args)

    class Autotuner(JITFunction):
        def run(self, *args, **kwargs):
            return [self.fn.run(*args, **kwargs) for _ in range(3)]

    def clear(x):
        x.zero_()

    debugger, x = rig.debugger(level="L1"), torch.ones(2)
    for module, kind in ("jit", JITFunction), ("autotuner", Autotuner):
        namespace = types.ModuleType(module)
        setattr(namespace, kind.__name__, kind)
        monkeypatch.setitem(sys.modules, f"triton.runtime.{module}", namespace)
    with debugger.record():
        JITFunction(clear).run(x, grid=(1,), warmup=True)
        Autotuner(JITFunction(clear)).run(x, grid=(1,), warmup=False)
    ((name, record),) = rig.extra_calls().items()
    assert name == "Triton.clear.0.forward"
    assert [record["input_args"][0]["Max"], record["output"][0]["Max"]] == [1, 0]


def test_a_step_that_first_imports_triton_says_so(rig, monkeypatch):
    class JITFunction:
        def run(self, x):
            x.zero_()

    namespace = types.ModuleType("jit")
    namespace.JITFunction = JITFunction
    debugger = rig.debugger(level="L1")
    for _ in range(2):
        with debugger.record():
            monkeypatch.setitem(sys.modules, "triton.runtime.jit", namespace)
            JITFunction().run(torch.ones(2))
    (gap,) = rig.read("manifest", 0)["missing"]
    assert "Triton was first imported" in gap["detail"]
    assert rig.read("manifest", 1)["complete"]
    assert "Triton.kernel.0.forward" in rig.extra_calls(1)
