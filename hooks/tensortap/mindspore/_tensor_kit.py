"""Implements TensorKit for MindSpore."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager

import mindspore as ms
import numpy as np
from mindspore import ops

from tensortap._core.kits import Tensor, TensorKit
from tensortap.mindspore import _device
from tensortap.mindspore._backward import unobserved
from tensortap.mindspore._internals import executor, native

_SIDE_EFFECTS = ("side_effect_mem", "side_effect_io", "side_effect_hidden", "seed", "Seed0")


class MindSporeTensorKit(TensorKit):
    tensor_type = native.TensorPy

    def unobserved(self) -> AbstractContextManager[None]:
        return unobserved()

    def cast(self, tensor: Tensor, dtype_name: str) -> Tensor:
        if self.dtype_name(tensor) == dtype_name:
            return tensor
        return tensor.astype(ms.bool_ if dtype_name == "bool" else getattr(ms, dtype_name))

    def scalar(self, number: float) -> Tensor:
        return ms.Tensor(float(number), ms.float32)

    def can_rerun_with(self, argument: object) -> bool:
        if isinstance(argument, ops.Primitive):
            return not any(name in argument.attrs for name in _SIDE_EFFECTS)
        if isinstance(argument, native.TensorPy):
            return argument.init is None
        return isinstance(argument, native.typing.Type) or not (
            callable(argument) or isinstance(argument, ms.Generator)
        )

    def copy(self, tensor: Tensor) -> Tensor:
        return _device.copy_of(tensor)

    def moved(self, tensor: Tensor, like: Tensor | None) -> Tensor:
        device = "CPU" if like is None else like.device.partition(":")[0]
        return tensor if tensor.device.startswith(device) else tensor.move_to(device)

    def shares_memory(self, first: Tensor, second: Tensor) -> bool:
        return bool(first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr())

    def flip_lowest_bits(self, tensor: Tensor) -> Tensor:
        """Flip the bits on the host, since no operator reinterprets bits on every device."""
        is_bfloat16 = tensor.dtype == ms.bfloat16
        values = np.array((self.widened(tensor) if is_bfloat16 else tensor).asnumpy())
        values.reshape(-1).view(f"u{values.itemsize}")[:] ^= 1 << 16 if is_bfloat16 else 1
        return self.cast(ms.Tensor(values), self.dtype_name(tensor))

    def surroundings(
        self, tensors: Sequence[Tensor]
    ) -> Callable[[bool], AbstractContextManager[None]]:
        """Restore nothing, because no call that draws random numbers is rerun in MindSpore."""

        @contextlib.contextmanager
        def enter(_keeps_autocast: bool) -> Iterator[None]:
            yield
            executor.sync()  # Otherwise the user would get the error of a kernel that we launched.

        return enter

    def requires_gradient(self, tensor: Tensor) -> bool:
        is_tracked = tensor._grad_node is not None or getattr(tensor, "requires_grad", False)
        return bool(is_tracked and executor.requires_grad() and "float" in self.dtype_name(tensor))

    def gradients(
        self,
        function: Callable[..., Sequence[Tensor]],
        inputs: Sequence[Tensor],
        output_gradients: Sequence[Tensor],
    ) -> Sequence[Tensor | None]:
        def weighted_sum(*leaves: Tensor) -> Tensor:
            pairs = zip(function(*leaves), output_gradients, strict=True)
            return sum((self.widened(out) * self.widened(given)).sum() for out, given in pairs)

        was_enabled = executor.enable_grad()
        executor.set_enable_grad(True)
        try:
            found = ms.grad(weighted_sum, tuple(range(len(inputs))))(*inputs)
        finally:
            executor.set_enable_grad(was_enabled)
        return found if isinstance(found, tuple) else [found]
