"""Runs the simulated hosts under tensortap in a scratch folder, and reads back what it wrote."""

import csv
import ctypes
import os
import shutil
import subprocess
import sys
import textwrap

import numpy as np

from support.ascend.host import Host
from support.ascend.install import torch_npu_variables
from support.ascend.ops import add, conv2d, matmul
from support.dump_rig import DumpRig
from support.paths import PACKAGE

CORE = PACKAGE / "lib/libtensortap_ascend.so"
PRELOAD = PACKAGE / "lib/libtensortap_preload.so"


def whole_numbers(*shape, seed=0):
    """Returns numbers so small that any order of summing them is exact, even in float16."""
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(np.float16)


def network(seed=0):
    """Returns three graph ops whose tensors all need padding, and NumPy's outputs for them."""
    x, w = whole_numbers(2, 20, 4, 5, seed=seed), whole_numbers(18, 20, 2, 2, seed=seed)
    a, b = whole_numbers(18, 37, seed=seed), whole_numbers(37, 5, seed=seed)
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 2), axis=(2, 3))
    ops = [
        conv2d(x, w, "Default/conv/Conv2D-op0"),
        matmul(a, b, "Default/fc/MatMul-op1"),
        add(a, a, "Default/Add-op2"),
    ]
    return ops, [np.einsum("nchwij,ocij->nohw", windows, w), a @ b, a + a]


def same(actual, expected):
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
    return True


def messages(stderr):
    return [line for line in stderr.splitlines() if line.startswith("tensortap:")]


class Marks:
    """Calls tensortap's C API inside a host, as a program that marks its own steps does."""

    def __init__(self, host):
        self.host = host

    def open(self, config):
        return self.host.call(CORE, "tt_ascend_open", config, None, 0, returns=ctypes.c_int32)

    def start(self):
        return bool(self.host.call(CORE, "tt_ascend_start", returns=ctypes.c_uint8))

    def __getattr__(self, name):
        return lambda *arguments: self.host.call(CORE, f"tt_ascend_{name}", *arguments)


class KernelRig(DumpRig):
    def config(self, **settings):
        return super().config(**{"task": "tensor", "level": "L2", **settings})

    def host(self, kind="linked", *, env=None, cann=None, **settings):
        """Starts an unmodified host, in which only environment variables turn tensortap on."""
        way_in = {"LD_PRELOAD": PRELOAD}
        if kind == "mindspore":
            way_in = {"HOOK_TOOL_PATH": CORE, "MS_HOOK_ENABLE": "on"}
        variables = {**way_in, "TENSORTAP_CONFIG": self.config(**settings), **(env or {})}
        return Host(kind, env=variables, cann=cann, cwd=self.folder)

    def run_command(self, *flags):
        return [
            shutil.which("tensortap"),
            "run",
            "--level=L2",
            f"--out={self.dump_path}",
            *flags,
            "--",
        ]

    def python(self, source, *, prefix=(), env=None):
        """Runs a script beside the stand-in for torch_npu, and returns its messages."""
        script = self.folder / "train.py"
        script.write_text(textwrap.dedent(source))
        result = subprocess.run(
            [*prefix, sys.executable, script],
            env={**os.environ, **torch_npu_variables(), **(env or {})},
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        assert result.returncode == 0, result.stderr
        return messages(result.stderr)

    def types(self, step=0, rank=""):
        return [name.split(".")[1] for name in self.records(step, rank)]

    def missing(self, step=0, rank=""):
        manifest = self.read("manifest", step, rank)
        assert manifest["complete"] == (not manifest["missing"])
        return [gap["detail"] for gap in manifest["missing"]]

    def tensors(self, section, step=0, rank="", of=""):
        """Loads, in order, the saved tensors of each record whose name contains `of`."""
        folder = self.dump_path / f"step{step}/rank{rank}/dump_tensor_data"
        return [
            np.load(folder / tensor["data_name"], mmap_mode="r")
            for name, record in self.records(step, rank).items()
            for tensor in record.get(section, [])
            if of in name
        ]

    def step_folder(self, step=0, rank=0):
        """Returns the folder in which msprobe's layout has the whole step."""
        (folder,) = self.dump_path.glob(f"rank_{rank}/*/step_{step}")
        return folder

    def statistics(self, step=0, rank=0):
        with (self.step_folder(step, rank) / "statistic.csv").open() as file:
            return list(csv.DictReader(file))
