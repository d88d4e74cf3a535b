"""Replays calls with MindSpore."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np

from tensortap._tools.accuracy.runner import Arguments, Results, Runner, Upstream
from tensortap._tools.accuracy.values import (
    Array,
    Constant,
    SkipError,
    arrays_in,
    dtype_named,
    leaves,
    mapped,
)
from tensortap.mindspore._operators import add_mindspore_apis

_TORCH_PREFIXES = {
    "Mint": "Torch",
    "MintFunctional": "Functional",
    "Tensor": "Tensor",
    "Functional": "Torch",
}
# mint follows PyTorch. Of the older interfaces, only these are known to mean the same.
_ALIKE = (
    "abs neg sign sqrt rsqrt square reciprocal exp expm1 log log1p log2 log10 erf erfc sin cos tan "
    "asin acos atan sinh cosh tanh sigmoid floor ceil add sub mul div pow maximum minimum matmul "
    "bmm mm addmm baddbmm sum mean prod cumsum reshape permute masked_fill where tril triu clamp "
    "cat stack eq ne lt le gt ge __add__ __radd__ __sub__ __rsub__ __mul__ __rmul__ __truediv__ "
    "__pow__ __matmul__"
)
_ALIKE_IN_FUNCTIONAL = "relu relu6 silu softmax log_softmax hardswish hardsigmoid mish"
_KEYWORDS = {"axis": "dim", "keepdims": "keepdim", "keep_dims": "keepdim"}


class MindSporeRunner(Runner):
    framework = "mindspore"

    def __init__(self, device: int | None) -> None:
        target = "CPU" if device is None else ms.get_context("device_target")
        ms.set_device(target, None if target == "CPU" else device)
        self.device_name = "cpu" if target == "CPU" else f"{target}:{device}"
        super().__init__(add_mindspore_apis)

    def as_torch(self, api: str, arguments: Arguments) -> tuple[str, Arguments]:
        prefix, _, name = api.partition(".")
        kwargs = {_KEYWORDS.get(key, key): value for key, value in arguments.kwargs.items()}
        if prefix == "Functional" and name in _ALIKE_IN_FUNCTIONAL.split():
            if "softmax" in name and len(arguments.args) == 1:
                kwargs.setdefault("dim", -1)
        elif prefix in _TORCH_PREFIXES and (prefix.startswith("Mint") or name in _ALIKE.split()):
            api = f"{_TORCH_PREFIXES[prefix]}.{name}"
        else:
            raise SkipError("PyTorch has no equivalent operator to use as the reference.")
        return api, Arguments(arguments.args, kwargs)

    def run(self, api: str, arguments: Arguments, upstream: Upstream | None) -> Results:
        binding = self.find(api)
        tracked = [each for each in arrays_in(arguments) if each.requires_grad]

        def call(*tensors: Any) -> list[Any]:
            given = dict(zip(tracked, tensors, strict=False))

            def convert(value: Any) -> Any:
                if isinstance(value, Array):
                    return given[value] if value in given else _tensor(value)
                return _dtype(value.name) if isinstance(value, Constant) else value

            args, kwargs = mapped(arguments, convert)
            result = getattr(binding.owner, binding.attribute)(*args, **kwargs)
            return [each for each in leaves(result) if isinstance(each, ms.Tensor)]

        outputs = [_array(tensor) for tensor in call()]
        gradients = upstream(outputs) if upstream and tracked else []
        if not any(gradients):
            return Results(outputs, None)

        def weighted_sum(*tensors: Any) -> Any:
            pairs = zip(call(*tensors), gradients, strict=True)
            return sum(
                (out * _tensor(given).astype(out.dtype)).sum() for out, given in pairs if given
            )

        found = ms.grad(weighted_sum, tuple(range(len(tracked))))(*map(_tensor, tracked))
        return Results(outputs, [_array(each) for each in leaves(found)])

    def dtype_text(self, dtype: str) -> str:
        return str(_dtype(dtype))

    def save(self, array: Array, stem: Path) -> None:
        np.save(f"{stem}.npy", array.values)


def _dtype(name: str) -> Any:
    return ms.bool_ if name == "bool" else getattr(ms, name)


def _tensor(array: Array) -> Any:
    return ms.Tensor(array.values.copy()).astype(_dtype(array.dtype))


def _array(tensor: Any) -> Array:
    dtype = dtype_named(tensor.dtype)
    return Array(np.array((tensor.float() if dtype == "bfloat16" else tensor).asnumpy()), dtype)
