"""The monitor, the gradient probe, the perturbation check and run_ut, on a small decoder."""

import os
import subprocess
import sys

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn, ops
from pytest import approx

from support.dump_files import column, table
from support.forks import in_fork
from support.mindspore.rig import use_graph_mode
from support.mindspore.transformer import Decoder
from tensortap import UsageError
from tensortap._control.debugger import controlling
from tensortap.mindspore import TrainerMon

RULES = [
    {"rule_name": "AnomalyNan"},
    {"rule_name": "AnomalyTurbulence", "args": {"threshold": 20}},
]
SWITCHES = "xy_distribution wg_distribution param_distribution mv_distribution mg_direction"
EVERYTHING = dict.fromkeys(SWITCHES.split(), True) | {
    "ops": ["norm", "zeros"],
    "squash_name": False,
}


class Job:
    def __init__(self):
        ms.set_seed(0)
        np.random.seed(0)
        self.model = Decoder(words=32, width=8, heads=2, depth=1, length=4).set_train()
        self.optimizer = nn.Adam(self.model.trainable_params(), 1e-3)
        self._words = np.random.default_rng(0)

    def gradients(self):
        batch = (ms.Tensor(each, ms.int32) for each in self._words.integers(32, size=(2, 4, 4)))
        return ms.grad(self.model, None, self.optimizer.parameters)(*batch)

    def train(self, steps=1, change=tuple):
        for _ in range(steps):
            gradients = change(self.gradients())
            self.optimizer(gradients)
        return gradients

    def norms(self, tensors):
        pairs = zip(self.optimizer.parameters, tensors, strict=True)
        return {parameter.name: np.linalg.norm(tensor.asnumpy()) for parameter, tensor in pairs}

    def bits(self):
        return [parameter.asnumpy().tobytes() for parameter in self.optimizer.parameters]


def plain_bits(steps):
    job = Job()
    job.train(steps)
    return job.bits()


def finish():
    with controlling("mindspore") as controller:
        controller.close()


@pytest.mark.quick
def test_the_monitor_has_each_kinds_values_and_keeps_the_bits(rig):
    expected_bits = in_fork(plain_bits, 2)
    job = Job()
    TrainerMon(rig.monitor_config(**EVERYTHING)).set_monitor(job.model, job.optimizer)
    job.train()
    expected = {
        "param_origin": job.norms(job.optimizer.parameters),
        "exp_avg": job.norms(job.optimizer.moment1),
        "exp_avg_sq": job.norms(job.optimizer.moment2),
    }
    expected["grad_unreduced"] = expected["grad_reduced"] = job.norms(job.train())
    expected["param_updated"] = job.norms(job.optimizer.parameters)

    assert job.bits() == expected_bits
    for kind, values in expected.items():
        assert column(rig.rows(kind, 1), "norm") == approx(values, rel=1e-4, abs=1e-20), kind
    assert 0.3 < column(rig.rows("other", 1), "norm")["head.weight"] < 1
    for kind in ("actv", "actv_grad"):
        norms = column(rig.rows(kind, 1), "norm")
        assert norms["layers.0.mlp.0.output"] == norms["layers.0.mlp.1.input"] > 0
    assert not (rig.monitored() / "missing.csv").exists()


def test_the_monitor_is_quiet_until_a_layer_explodes(rig):
    job = Job()
    config = rig.monitor_config(xy_distribution=True, alert={"rules": RULES, "dump": True})
    TrainerMon(config).set_monitor(job.model, job.optimizer)
    job.train(5)
    assert rig.alerts() == []
    weight = job.model.layers[0].mlp[0].weight
    weight.set_data(weight * 1000)
    job.train()
    assert rig.alerts()[0]["tag_name"] == "0:0.mlp.0.output:0/rank0/actv"


def test_graph_mode_is_refused(rig):
    use_graph_mode()
    job = Job()
    with pytest.raises(UsageError, match="PyNative"):
        TrainerMon(rig.monitor_config()).set_monitor(job.model, job.optimizer)


def test_the_probe_finds_a_flipped_gradient(rig):
    def run(change):
        job = Job()
        chosen = ["head.weight", "head.bias"]
        rig.debugger(task="grad_probe", grad_level="L2", param_list=chosen).monitor(job.optimizer)
        gradients = job.train(2, change)
        finish()
        return job.bits(), job.norms(gradients), (gradients[-1].asnumpy() <= 0).mean()

    bits, norms, share = in_fork(run, tuple)
    *_, row = table(rig.dump_path / "rank0/grad_summary_1.csv")
    assert bits == in_fork(plain_bits, 2)
    assert [float(row[key]) for key in ("norm", "(-1, 0]")] == approx([norms["head.bias"], share])

    in_fork(run, lambda gradients: (*gradients[:-1], -gradients[-1]))
    said = rig.command("grad_compare", "dump/earlier_runs/1", "dump").stdout
    assert "The lowest agreement is in head.bias, with 0.00% at step 0" in said


@pytest.mark.parametrize("stage", ["forward", "backward"])
@pytest.mark.parametrize("mode", ["add_noise", "bit_noise", "change_value", "no_change", "to_cpu"])
def test_perturbation_finds_only_the_ill_conditioned_call_and_keeps_the_bits(rig, mode, stage):
    expected = in_fork(plain_bits, 1)
    job = Job()
    angles = ms.Tensor(np.linspace(1e5, 2e5, 8), ms.float32)
    settings = {"pert_mode": mode, "fuzz_stage": stage}
    with rig.debugger(task="free_benchmark", level="L1", **settings).record():
        job.train()
        ms.grad(lambda x: ops.sin(x).sum())(angles)

    assert job.bits() == expected
    found = {row["api_name"] for row in rig.fragile()}
    assert found == ({f"Functional.sin.0.{stage}"} if "noise" in mode else set())
    assert rig.read("manifest")["complete"]
    with controlling("mindspore") as controller:
        assert controller._perturbation._calls_rerun > 15


class Kernels:
    def variance(self, x):
        return (x * x).mean(-1) - x.mean(-1) ** 2


@pytest.mark.parametrize("handler", ["check", "fix"])
def test_lost_precision_is_found_or_mended(rig, handler):
    kernels = Kernels()
    x = ms.Tensor(np.random.default_rng(0).normal(50, size=(4, 64)), ms.float16)
    precise = kernels.variance(x.float()).half()
    debugger = rig.debugger(task="free_benchmark", level="L1", handler_type=handler)
    debugger.register_custom_api(kernels, "variance", "Mine")
    with debugger.record():
        found = kernels.variance(x)

    assert (found.tolist() == precise.tolist()) == (handler == "fix")
    names = [row["api_name"] for row in rig.fragile()]
    assert names == (["Mine.variance.0.forward"] if handler == "check" else [])


@pytest.mark.parametrize("task", ["statistics", "tensor"])
def test_run_ut_passes_sound_kernels_and_writes_a_script(rig, task):
    job = Job()
    with rig.debugger(task=task, level="L1").record():
        job.gradients()
    rig.command("-f", "mindspore", "run_ut", "-api_info", "dump", "-o", "out")

    assert rig.failed() == []
    passed = [name for name, row in rig.graded().items() if row["Backward Test Success"] == "pass"]
    assert len(passed) > 8
    assert "Functional.matmul.0" in passed
    if task == "tensor":
        rig.command("op_script", "-api_info", "dump", "-api_name", "Functional.matmul.0")
        script = [sys.executable, rig.folder / "Functional.matmul.0.py"]
        assert subprocess.check_output(script, text=True, env=os.environ).count("off by") == 3


def test_run_ut_finds_a_result_that_the_job_got_wrong(rig):
    with rig.debugger(task="tensor", level="L1").record():
        Job().gradients()
    (result,) = rig.records()["Functional.matmul.1.forward"]["output"]
    path = rig.rank_folder() / "dump_tensor_data" / result["data_name"]
    np.save(path, np.load(path) * 1.02)
    rig.command("run_ut", "-api_info", "dump", "-o", "out", "--recorded")
    assert rig.failed() == ["Functional.matmul.1"]
