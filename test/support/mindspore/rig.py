"""Holds the rig for MindSpore, and a small model."""

import mindspore as ms
import numpy as np
import pytest
from mindspore import nn

from support.dump_rig import DumpRig
from tensortap.mindspore import PrecisionDebugger


class MindsporeRig(DumpRig):
    def debugger(self, **settings):
        return PrecisionDebugger(self.config(**settings))

    def saved(self, description, step=0):
        return np.load(self.rank_folder(step) / "dump_tensor_data" / description["data_name"])


def use_graph_mode(jit_level="O0"):
    ms.set_context(mode=ms.GRAPH_MODE, jit_config={"jit_level": jit_level})


def mlp():
    return nn.SequentialCell(nn.Dense(4, 8), nn.ReLU(), nn.Dense(8, 2))


def train_step(model, *inputs):
    """Returns the loss, and the gradients of the first input and of the parameters."""
    inputs = inputs or [ms.Tensor(np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4))]

    def loss(*given):
        return model(*given).square().sum()

    return ms.value_and_grad(loss, 0, model.trainable_params())(*inputs)


def describes(description, values):
    """Checks a record's description against a tensor or an array, by NumPy's arithmetic."""
    if isinstance(values, ms.Tensor):
        assert description["dtype"] == str(values.dtype)
        values = (
            values.astype(ms.float32).asnumpy() if values.dtype == ms.bfloat16 else values.asnumpy()
        )
    values = np.asarray(values, dtype=np.float64)
    margin = 1e-6 * np.abs(values).max()
    assert description["shape"] == list(values.shape)
    expected = {"Max": values.max(), "Min": values.min(), "Mean": values.mean()}
    if values.ndim:
        expected["Norm"] = np.linalg.norm(values.ravel())
    assert {key: description[key] for key in expected} == pytest.approx(expected, 1e-6, margin)
    return True
