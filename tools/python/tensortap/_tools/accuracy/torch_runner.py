"""Replays calls with PyTorch."""

from __future__ import annotations

import contextlib
import importlib
from pathlib import Path
from typing import Any

import torch

from tensortap._errors import UsageError
from tensortap._tools.accuracy.runner import Arguments, Results, Runner, Upstream
from tensortap._tools.accuracy.values import Array, Constant, Device, dtype_named, leaves, mapped
from tensortap.pytorch._operators import add_torch_apis


class TorchRunner(Runner):
    framework = "pytorch"

    def __init__(self, device: int | None, compiles: bool) -> None:
        self._device = torch.device("cpu") if device is None else _accelerator(device, compiles)
        self.device_name = str(self._device)
        super().__init__(add_torch_apis)

    def run(self, api: str, arguments: Arguments, upstream: Upstream | None) -> Results:
        binding = self.find(api)
        inputs: list[torch.Tensor] = []

        def convert(value: Any) -> Any:
            if isinstance(value, Constant):
                return getattr(torch, value.name)
            if not isinstance(value, Array):
                return self._device if isinstance(value, Device) else value
            tensor = _tensor(value, self._device)
            if upstream is None or not value.requires_grad:
                return tensor
            inputs.append(tensor.requires_grad_())
            return tensor.clone()  # A call may not write to a leaf.

        args, kwargs = mapped(arguments, convert)
        random_state = torch.get_rng_state()
        result = getattr(binding.owner, binding.attribute)(*args, **kwargs)
        has_drawn = not torch.equal(random_state, torch.get_rng_state())
        tensors = [
            torch.as_tensor(each)
            for each in leaves(result)
            if isinstance(each, (torch.Tensor, bool, int, float))
        ]
        outputs = [_array(tensor) for tensor in tensors]
        given = zip(tensors, upstream(outputs) if upstream else (), strict=False)
        pairs = [(t, _tensor(g, t.device).to(t.dtype)) for t, g in given if g and t.requires_grad]
        if not pairs:
            return Results(outputs, None, has_drawn)
        roots, gradients = zip(*pairs, strict=True)
        found: Any = torch.autograd.grad(roots, inputs, gradients, allow_unused=True)
        return Results(
            outputs, [None if each is None else _array(each) for each in found], has_drawn
        )

    def dtype_text(self, dtype: str) -> str:
        return f"torch.{dtype}"

    def save(self, array: Array, stem: Path) -> None:
        torch.save(_tensor(array, torch.device("cpu")), f"{stem}.pt")


def _accelerator(index: int, compiles: bool) -> torch.device:
    with contextlib.suppress(ImportError):
        importlib.import_module("torch_npu")
    for kind in ("npu", "cuda"):
        backend = getattr(torch, kind, None)
        if backend is None or not backend.is_available():
            continue
        if index >= backend.device_count():
            raise UsageError(f"-d is {index}, but the last {kind} is {backend.device_count() - 1}.")
        backend.set_device(index)
        if kind == "npu":
            backend.set_compile_mode(jit_compile=compiles)
        return torch.device(kind, index)
    return torch.device("cpu")


def _tensor(array: Array, device: torch.device) -> torch.Tensor:
    return torch.from_numpy(array.values.copy()).to(getattr(torch, array.dtype)).to(device)


def _array(tensor: torch.Tensor) -> Array:
    dtype = dtype_named(tensor.dtype)
    plain = tensor.detach().to_dense().cpu().resolve_conj().resolve_neg()
    return Array((plain.float() if dtype == "bfloat16" else plain).numpy().copy(), dtype)
