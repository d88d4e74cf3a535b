"""Makes a debugger in a scratch folder, and reads back what it wrote."""

import base64
import json
import os
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest
import torch
from torch import nn

from tensortap.pytorch import PrecisionDebugger

_TOP_LEVEL_KEYS = {"task", "level", "step", "rank", "async_dump", "enable_dataloader", "dump_path"}


class Rig:
    def __init__(self, folder):
        self.folder = folder
        self.dump_path = folder / "dump"

    def config(self, **settings):
        """Writes config.json, with each setting at its proper depth, and returns its path."""
        config = {"task": "statistics", "level": "mix", "dump_path": str(self.dump_path)}
        config |= {key: value for key, value in settings.items() if key in _TOP_LEVEL_KEYS}
        config[config["task"]] = {k: v for k, v in settings.items() if k not in _TOP_LEVEL_KEYS}
        path = self.folder / "config.json"
        path.write_text(json.dumps(config))
        return path

    def debugger(self, **settings):
        return PrecisionDebugger(self.config(**settings))

    def rank_folder(self, step=0, rank=""):
        return self.dump_path / f"step{step}" / f"rank{rank}"

    def read(self, name, step=0, rank=""):
        return json.loads((self.rank_folder(step, rank) / f"{name}.json").read_text())

    def records(self, step=0, rank=""):
        return self.read("dump", step, rank)["data"]

    def saved(self, description, step=0, rank=""):
        file = self.rank_folder(step, rank) / "dump_tensor_data" / description["data_name"]
        return torch.load(file, weights_only=True)

    def unseen(self, step=0, rank=""):
        return [entry["what"] for entry in self.read("manifest", step, rank)["unseen"]]

    def folders(self):
        return sorted(str(path.relative_to(self.dump_path)) for path in self.dump_path.glob("s*/*"))

    def run_script(self, source, status=0, **settings):
        """Runs `source` in a new interpreter, in which `debugger` has been made."""
        script = self.folder / "train.py"
        script.write_text(
            "import torch\nfrom tensortap.pytorch import PrecisionDebugger\n"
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


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def said(capfd, *phrases):
    """Waits for a line with all the phrases on standard error, where the link also writes."""
    heard = []

    def was_said():
        heard.append(capfd.readouterr().err)
        return any(all(p in line for p in phrases) for line in "".join(heard).splitlines())

    try:
        eventually(was_said, 10)
    except AssertionError:
        pytest.fail(f"{phrases} is not in: {''.join(heard)}")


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


def sketch_of(description):
    """Decodes a sketch as docs/format.md says."""
    raw = base64.b64decode("AA" + description["tensortap"]["sketch"])
    exponent = int.from_bytes(raw[:3], "big") - 2048
    buckets = [int.from_bytes(raw[at : at + 3], "big", signed=True) for at in range(3, 51, 3)]
    return np.ldexp(np.array(buckets, dtype=float), exponent)
