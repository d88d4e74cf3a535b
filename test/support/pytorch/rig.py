"""Holds the rig for PyTorch, and a small model."""

import os
import subprocess
import sys
import textwrap
import time

import pytest
import torch
from torch import nn

from support.dump_rig import DumpRig
from support.paths import NPU_FOLDER
from support.waiting import eventually
from tensortap.pytorch import PrecisionDebugger, TrainerMon

USE_NPU = (
    f"import sys; sys.path.append({str(NPU_FOLDER)!r}); import torch_npu.contrib.transfer_to_npu; "
)
# With TEST_ON_NPU set, tensors are made on the stand-in for torch_npu unless a test says otherwise.
ON_NPU = "TEST_ON_NPU" in os.environ
USE_DEVICE = USE_NPU + "torch.set_default_device('npu')\n" if ON_NPU else ""


class PytorchRig(DumpRig):
    def debugger(self, **settings):
        return PrecisionDebugger(self.config(**settings))

    def monitor(self, model, optimizer, options=None, **settings):
        monitor = TrainerMon(self.monitor_config(**settings))
        monitor.set_monitor(model, optimizer, **(options or {}))
        return monitor

    def saved(self, description, step=0, rank=""):
        file = self.rank_folder(step, rank) / "dump_tensor_data" / description["data_name"]
        return torch.load(file, weights_only=True)

    def run_script(self, source, status=0, **settings):
        """Runs `source` in a new interpreter, in which `debugger` has been made."""
        script = self.folder / "train.py"
        script.write_text(
            f"import torch\n{USE_DEVICE}from tensortap.pytorch import PrecisionDebugger\n"
            f"debugger = PrecisionDebugger({str(self.config(**settings))!r})\n"
            + textwrap.dedent(source)
        )
        result = subprocess.run(
            [sys.executable, script], capture_output=True, text=True, timeout=120, check=False
        )
        assert result.returncode == status, result.stderr
        return result

    def run_ranks(self, body, world_size=2):
        """Runs `body(rank)` in a fork for each rank, inside a process group on loopback."""
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        store = (self.folder / f"store{time.monotonic_ns()}").as_uri()

        def run(rank):
            torch.distributed.init_process_group("gloo", store, rank=rank, world_size=world_size)
            body(rank)
            torch.distributed.barrier()

        context = torch.multiprocessing.get_context("fork")
        ranks = [context.Process(target=run, args=(rank,)) for rank in range(world_size)]
        for process in ranks:
            process.start()
        try:
            eventually(
                lambda: any(p.exitcode for p in ranks) or not any(p.is_alive() for p in ranks), 240
            )
            assert [process.exitcode for process in ranks] == [0] * world_size
        finally:
            for process in ranks:
                process.kill()


def mlp():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))


def train_step(model, batch=None):
    loss = model(torch.randn(3, 4) if batch is None else batch).square().sum()
    loss.backward()
    return loss


def describes(description, tensor):
    """Checks a record's description against the tensor itself."""
    values = tensor.detach().double()
    assert description["dtype"] == str(tensor.dtype)
    assert description["shape"] == list(tensor.shape)
    assert description["Max"] == values.max().item()
    assert description["Min"] == values.min().item()
    margin = 1e-6 * values.abs().mean().item()
    assert description["Mean"] == pytest.approx(values.mean().item(), abs=margin)
    if tensor.dim():
        assert description["Norm"] == pytest.approx(values.norm().item(), rel=1e-6)
    return True


def torch_is_at_least(major, minor):
    return tuple(map(int, torch.__version__.split(".")[:2])) >= (major, minor)
