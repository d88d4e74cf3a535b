"""Implements EnvironmentKit for MindSpore."""

from __future__ import annotations

import functools

import mindspore as ms

from tensortap._core.pass_kit import EnvironmentKit, read_each
from tensortap.mindspore._internals import native
from tensortap.mindspore.graph import _mode

# Each switch has the name of a parameter of MindSpore's context.
_DEVICE_SWITCHES = {
    "GPU": {"matmul_tf32": "matmul_allow_tf32", "cudnn_tf32": "conv_allow_tf32"},
    "Ascend": {
        "npu_precision_mode": "precision_mode",
        "npu_matmul_hf32": "matmul_allow_hf32",
        "npu_conv_hf32": "conv_allow_hf32",
        "npu_jit_compile": "jit_compile",
    },
}


class MindSporeEnvironmentKit(EnvironmentKit):
    def versions(self) -> dict[str, object]:
        return {"mindspore": ms.__version__}

    def accelerators(self) -> list[dict[str, object]]:
        if _mode.device() == "Ascend":
            name = native.MSContext.get_instance().get_ascend_soc_version()
            return [{"type": "npu", "name": name}]
        return [{"type": "cuda"}] if _mode.device() == "GPU" else []

    def threads(self) -> dict[str, object]:
        return _parameters({"intra_op": "runtime_num_threads", "inter_op": "inter_op_parallel_num"})

    def switches(self) -> dict[str, object]:
        found = {
            "graph_mode": _mode.is_graph_mode(),
            "jit_level": ms.context.get_jit_config().get("jit_level") or _parameter("jit_level"),
            "deterministic": _parameter("deterministic") == "ON",
        } | _parameters(_DEVICE_SWITCHES.get(_mode.device(), {}))
        if _mode.device() == "Ascend":
            found |= _ascend_precision()
        # An empty text means that the device's default applies.
        return {name: _as_switch(value) for name, value in found.items() if value != ""}


def _parameter(name: str) -> object:
    """Read the context directly, since get_context() logs warnings about some names."""
    return native.MSContext.get_instance().get_param(getattr(native.ms_ctx_param, name))


def _parameters(names: dict[str, str]) -> dict[str, object]:
    return read_each({ours: functools.partial(_parameter, name) for ours, name in names.items()})


def _ascend_precision() -> dict[str, object]:
    """Read what device_context.ascend.op_precision has set, which isn't in the context."""

    def read(name: str) -> object:
        return getattr(native.AscendOpPrecisionConf.get_instance(), name)()

    names = _DEVICE_SWITCHES["Ascend"]
    found = read_each({ours: functools.partial(read, name) for ours, name in names.items()})
    return {name: value for name, value in found.items() if value != ""}


def _as_switch(value: object) -> object:
    return value == "1" if value in {"0", "1"} else value
