"""Implements TensorKit for PyTorch."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch

from tensortap._core.kits import Tensor, TensorKit
from tensortap.pytorch import _npu
from tensortap.pytorch._isolation import unobserved
from tensortap.pytorch._tensors import is_dtensor

_ALIGNMENT = 64  # A new buffer has this alignment, on which a kernel's order of sums may depend.
_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


class TorchTensorKit(TensorKit):
    tensor_type = torch.Tensor

    def unobserved(self) -> AbstractContextManager[None]:
        return unobserved()

    def without_graph(self) -> AbstractContextManager[object]:
        return torch.no_grad()

    def local(self, tensor: Tensor) -> Tensor:
        tensor = tensor._local_tensor if is_dtensor(tensor) else tensor
        return tensor.to_dense() if tensor.is_sparse else tensor

    def cast(self, tensor: Tensor, dtype_name: str) -> Tensor:
        is_complex = tensor.is_complex() and "complex" not in dtype_name
        return (tensor.abs() if is_complex else tensor).to(getattr(torch, dtype_name))

    def scalar(self, number: float) -> Tensor:
        return torch.tensor(float(number), device="cpu")

    def histogram(self, tensor: Tensor, bins: int) -> list[Tensor]:
        # A deterministic GPU refuses histc, and some NPUs lack it and nan_to_num.
        if torch.are_deterministic_algorithms_enabled() or _npu.holds(tensor):
            return super().histogram(tensor, bins)
        within = tensor.clamp(-1, 1).nan_to_num(nan=2)
        return list(torch.histc(within, bins, -1, 1).unbind())

    def can_rerun_with(self, argument: object) -> bool:
        if not isinstance(argument, torch.Tensor):
            return isinstance(argument, type) or not (
                callable(argument) or isinstance(argument, torch.Generator)
            )
        return (
            type(argument) in (torch.Tensor, torch.nn.Parameter)
            and argument.layout == torch.strided
            and not (argument.is_meta or argument.is_nested or argument.is_quantized)
            and not torch._C._functorch.is_functorch_wrapped_tensor(argument)
            and (argument.numel() == 0 or argument.untyped_storage().nbytes() > 0)
        )

    def copy(self, tensor: Tensor) -> Tensor:
        tensor = tensor.detach()
        if tensor.numel() == 0 or tensor.is_conj() or tensor.is_neg():
            return tensor.clone()
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        lead = tensor.storage_offset() % (_ALIGNMENT // tensor.element_size())
        span = lead + 1 + sum((size - 1) * stride for size, stride in steps)
        memory = tensor.as_strided((span,), (1,), tensor.storage_offset() - lead).clone()
        return memory.as_strided(tensor.shape, tensor.stride(), lead)

    def moved(self, tensor: Tensor, like: Tensor | None) -> Tensor:
        return tensor.to("cpu" if like is None else like.device)

    def shares_memory(self, first: Tensor, second: Tensor) -> bool:
        return bool(first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr())

    def flip_lowest_bits(self, tensor: Tensor) -> Tensor:
        return (tensor.view(_INTEGERS[tensor.element_size()]) ^ 1).view(tensor.dtype)

    def surroundings(
        self, tensors: Sequence[Tensor]
    ) -> Callable[[bool], AbstractContextManager[None]]:
        devices = {torch.device("cpu"), *(tensor.device for tensor in tensors)}
        states = _random_states(devices)
        autocasts = {device.type: _autocast_dtype(device.type) for device in devices}

        @contextlib.contextmanager
        def enter(keeps_autocast: bool) -> Iterator[None]:
            with contextlib.ExitStack() as stack:
                stack.callback(_restore, _random_states(devices))
                _restore(states)
                for kind, dtype in autocasts.items():
                    is_on = keeps_autocast and dtype is not None
                    stack.enter_context(torch.autocast(kind, dtype, is_on, cache_enabled=False))
                # Checkpointing counts the tensors that are saved, and must not see ours.
                hooks = torch.autograd.graph.saved_tensors_hooks(torch.detach, lambda kept: kept)
                stack.enter_context(hooks)
                yield

        return enter

    def requires_gradient(self, tensor: Tensor) -> bool:
        return bool(tensor.requires_grad) and torch.is_grad_enabled()

    def gradients(
        self,
        function: Callable[..., Sequence[Tensor]],
        inputs: Sequence[Tensor],
        output_gradients: Sequence[Tensor],
    ) -> Sequence[Tensor | None]:
        with torch.enable_grad():
            leaves = [tensor.detach().requires_grad_() for tensor in inputs]
            # The function gets clones, because a call may not write to a leaf.
            outputs = function(*(leaf.clone() for leaf in leaves))
            given = [g.to(out) for g, out in zip(output_gradients, outputs, strict=True)]
            return torch.autograd.grad(outputs, leaves, given, allow_unused=True)


def _random_states(devices: set[torch.device]) -> dict[torch.device, Tensor]:
    return {
        device: torch.get_rng_state()
        if device.type == "cpu"
        else getattr(torch, device.type).get_rng_state(device)
        for device in devices
    }


def _restore(states: dict[torch.device, Tensor]) -> None:
    for device, state in states.items():
        if device.type == "cpu":
            torch.set_rng_state(state)
        else:
            getattr(torch, device.type).set_rng_state(state, device)


def _autocast_dtype(kind: str) -> Any:
    """Return autocast's dtype for this kind of device, or None if autocast is off."""
    if hasattr(torch, "get_autocast_dtype"):
        return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
    if kind == "cpu":
        return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None
    if kind == "cuda":
        return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None
    backend = getattr(torch, kind)
    return backend.get_autocast_dtype() if backend.is_autocast_enabled() else None
