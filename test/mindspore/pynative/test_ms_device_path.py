"""The path for device tensors, run on CPU tensors, gives the host kernels' records."""

import math
import os
import random

import mindspore as ms
import numpy as np
import pytest
from mindspore import ops

from support.descriptions import assert_same
from support.mindspore.rig import mlp, train_step
from support.mindspore.scenarios import with_fixed_weights
from support.weights import checksum_by_definition, send_weights, sent_weights, sketch_by_definition
from tensortap._core import device_reduction
from tensortap.mindspore import _device
from tensortap.mindspore._device import MindSporeDevices

DTYPES = [
    "bool_",
    "int8",
    "uint8",
    "int32",
    "int64",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
]


def samples():
    draw, values = random.Random(0), np.random.default_rng(0)
    for name in DTYPES:
        shape = [draw.choice([1, 3, 17]) for _ in range(draw.randrange(4))]
        array = np.abs(values.standard_normal(shape) * 40) - (0 if name[0] == "u" else 20)
        yield ms.Tensor(np.asarray(array, np.float32)).astype(getattr(ms, name))
    for special in ([math.nan], [math.inf, -math.inf], [3e38, 3e38], []):
        yield ms.Tensor(np.array([0.0, *special], np.float32))
    yield ms.Tensor(np.array([2**63 - 1, -(2**63), 3]))
    yield ms.Tensor(values.standard_normal((3, 50, 21)))  # It is reduced in several pieces.


@pytest.mark.parametrize(
    ("settings", "copies"),
    [({}, False), ({"task": "tensor", "summary_mode": "md5"}, False), ({}, True)],
    ids=str,
)
def test_records_equal_the_host_kernels(rig, monkeypatch, capfd, settings, copies):
    """With `copies`, tensors go the way of those that an NPU's operators can't take."""
    if copies:
        monkeypatch.setattr(MindSporeDevices, "suits_operators", lambda *_: False)
    device_reduction.PIECE_ELEMENTS = 2000
    for step, path in enumerate(["", "always"]):
        if (child := os.fork()) == 0:
            try:
                os.environ["TENSORTAP_DEVICE_PATH"] = path
                debugger = rig.debugger(
                    dump_path=str(rig.folder / str(step)), list=["0.Dense", "shape"], **settings
                )
                tensors, model = list(samples()), with_fixed_weights(mlp())
                with debugger.record(model):
                    for tensor in tensors:
                        ops.shape(tensor)
                    train_step(model)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
    dumps = []
    for step in range(2):
        rig.dump_path = rig.folder / str(step)
        assert (rig.read("manifest")["complete"], rig.unseen()) == (True, [])
        dumps.append(rig.records())
    assert len(dumps[0]) > 20
    assert_same(*dumps)
    assert "can't be measured" not in capfd.readouterr().err


@pytest.mark.parametrize("has_float64", [True, False])
def test_a_weight_has_the_hosts_checksum_and_shows_a_small_update(
    rig, monkeypatch, capfd, has_float64
):
    monkeypatch.setenv("TENSORTAP_DEVICE_PATH", "always")
    prepare = _device._Operators.__init__

    def prepare_with_precision(operators):
        prepare(operators)
        operators.has_float64 = has_float64

    monkeypatch.setattr(_device._Operators, "__init__", prepare_with_precision)
    values = np.random.default_rng(0)
    before = values.standard_normal((60, 35)).astype(np.float32)
    after = before * (1 + 1e-6 * values.standard_normal(before.shape)).astype(np.float32)
    arrays = [before, before.astype(np.float16), (before * 1e12).astype(np.int64), before[0, :1]]
    debugger = rig.debugger(level="L0")
    with debugger.record(mlp()):
        send_weights(debugger, [(ms.Tensor(each), ms.Tensor(after)) for each in arrays])

    entries = sent_weights(rig)
    assert [entry["weight"]["tensortap"]["checksum"] for entry in entries] == [
        checksum_by_definition(each.tobytes(), each.shape) for each in arrays
    ]
    expected = np.linalg.norm(sketch_by_definition(after.astype(float) - before))
    assert entries[0]["update"]["estimated_norm"] == pytest.approx(expected, rel=1e-4)
    assert "can't be measured" not in capfd.readouterr().err
