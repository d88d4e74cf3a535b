"""Chooses where each fault goes, and plants it in a kernel's result.

A good run chooses a site for each fault, and saves the tensor that it has there. Up to that site,
the bad run is the same as its control. So it can measure the local noise just before it plants.
"""

import random
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from support.corpus.plan import Fault

aten = torch.ops.aten
_KERNELS = {
    "product": "mm addmm convolution convolution_backward",
    "norm": "native_layer_norm native_layer_norm_backward native_batch_norm "
    "native_batch_norm_backward native_group_norm native_group_norm_backward",
    "activation": "gelu gelu_backward relu relu_ threshold_backward tanh tanh_backward",
    "attention": "_scaled_dot_product_flash_attention_for_cpu _safe_softmax _softmax "
    "_scaled_dot_product_flash_attention_for_cpu_backward _softmax_backward_data",
}
_KERNEL_OF = {name: kernel for kernel, names in _KERNELS.items() for name in names.split()}
_LARGEST_SIZE = 2.0
_MARGIN = 1.1  # A fault aims this far above its rung, so that rounding doesn't leave it below.


@dataclass(frozen=True)
class Site:
    step: int
    module: str
    kernel: str
    tensor: str


class SiteFinder:
    """Tells `visit` of each module's first result of each kind, in each step."""

    def __init__(self, net: nn.Module, visit: Callable[[Site, torch.Tensor], None]) -> None:
        self.step = 0
        self._visit, self._modules = visit, dict(net.named_modules())
        self._running: list[str] = []
        self._node_owners: dict[int, str] = {}
        self._seen: set[Site] = set()
        for path, module in self._modules.items():
            module.register_forward_pre_hook(lambda *_, path=path: self._running.append(path))
            module.register_forward_hook(lambda *_: self._running.__delitem__(-1))

    def observe(self, op: Any, result: Any) -> None:
        if node := torch._C._current_autograd_node():
            path = self._node_owners.get(node._sequence_nr(), "")
        else:
            path = self._running[-1] if self._running else ""
            # Autograd has made this operator's node already, if it makes one at all.
            self._node_owners.setdefault(torch.autograd._get_sequence_nr() - 1, path)
        if not path or not (kernel := self._kernel(op.overloadpacket.__name__, path)):
            return
        results = result if isinstance(result, tuple) else (result,)
        named = self._gradients(path, kernel, results) if node else [("output", results[0])]
        for role, tensor in named:
            site = Site(self.step, path, kernel, role)
            if tensor is not None and site not in self._seen:
                self._seen.add(site)
                self._visit(site, tensor)

    def _kernel(self, name: str, path: str) -> str | None:
        module = self._modules[path]
        class_name = type(module).__name__
        if name == "mul" and class_name.endswith("Norm"):  # T5 spells its norm out.
            return "norm"
        kernel = _KERNEL_OF.get(name)
        if kernel == "attention":
            return kernel if "Attention" in class_name else None
        # A wide module would make a fault too easy to locate.
        return None if any(module.children()) else kernel

    def _gradients(self, path: str, kernel: str, results: Any) -> Iterator[tuple[str, Any]]:
        if len(results) > 1:
            yield "input gradient", results[0]
            if kernel != "attention":
                yield "weight gradient", results[1]
        elif kernel == "product":
            is_weight = sorted(results[0].shape) == sorted(self._modules[path].weight.shape)
            yield "weight gradient" if is_weight else "input gradient", results[0]
        elif kernel != "norm":  # A spelt-out norm has no one kernel that makes a whole gradient.
            yield "input gradient", results[0]


class SiteChooser:
    """Gives each suitable site the same chance, and keeps the values of the chosen ones."""

    def __init__(self, faults: list[Fault], seed: str) -> None:
        self.chosen: dict[str, tuple[Site, np.ndarray]] = {}
        self._faults, self._seed = faults, seed
        self._best: dict[str, float] = {}

    def visit(self, site: Site, tensor: torch.Tensor) -> None:
        for fault in self._faults:
            if (fault.step, fault.kernel, fault.tensor) != (site.step, site.kernel, site.tensor):
                continue
            lot = random.Random(f"{self._seed} {fault.name} {site.module}").random()
            if lot > self._best.get(fault.name, 0):
                self._best[fault.name] = lot
                self.chosen[fault.name] = site, _values(tensor)


class Planter:
    """Plants one fault. `planted` then gives its true size, and the local noise."""

    def __init__(self, fault: Fault, site: Site, good: np.ndarray) -> None:
        self.planted: dict[str, Any] | None = None
        self._fault, self._site, self._good = fault, site, good

    def visit(self, site: Site, tensor: torch.Tensor) -> None:
        if site != self._site:
            return
        values = _values(tensor)
        scale = _norm(self._good)
        noise = _norm(values - self._good.reshape(values.shape)) / scale
        wanted = scale * min(_MARGIN * self._fault.multiple * noise, _LARGEST_SIZE)
        draw = np.random.default_rng(zlib.crc32(f"{site.module} {self._fault.name}".encode()))
        axis = 1 if values.ndim == 4 and site.kernel != "attention" else -1
        change = _direction(self._fault.pattern, np.moveaxis(values, axis, -1), wanted, draw)
        change = np.moveaxis(change, -1, axis)

        def plant(amount: float) -> float:
            aten.copy_(tensor, torch.from_numpy(values + np.float32(amount) * change))
            return _norm(_values(tensor) - values)

        # Rounding swallows a part of a small change, so the amount is found by bisection.
        low, high = 0.0, 1.0 if self._fault.pattern == "channels" else wanted / _norm(change)
        while self._fault.pattern != "channels" and plant(high) < 0.97 * wanted:
            low, high = high, 2 * high
        for _ in range(30):
            if plant(high) <= 1.03 * wanted:
                break
            middle = (low + high) / 2
            low, high = (middle, high) if plant(middle) < wanted else (low, middle)
        self.planted = {"module": site.module, "noise": noise, "size": plant(high) / scale}


def _direction(
    pattern: str, values: np.ndarray, wanted: float, draw: np.random.Generator
) -> np.ndarray:
    """Returns the shape of the change, for a tensor that has its channels last."""
    if pattern == "scaled":
        return values
    if pattern == "noise":
        return draw.standard_normal(values.shape, np.float32)
    rows = values.reshape(-1, values.shape[-1])
    change = np.zeros(rows.shape, np.float32)
    if pattern == "row":
        # The first half of the rows belongs to the text that has no padding.
        change[draw.integers(max(len(rows) // 2, 1))] = draw.standard_normal(rows.shape[1])
    else:
        # These channels fade towards zero. A small fault is less than the loss of three channels.
        order = draw.permutation(rows.shape[1])
        lost = np.sqrt(np.cumsum(np.square(rows, dtype=np.float64).sum(0)[order]))
        channels = order[: max(3, np.searchsorted(lost, wanted) + 1)]
        change[:, channels] = -rows[:, channels]
    return change.reshape(values.shape)


def _values(tensor: torch.Tensor) -> np.ndarray:
    values = np.empty(tuple(tensor.shape), np.float32)
    aten.copy_(torch.from_numpy(values), tensor)  # A call of `Tensor.numpy` would be recorded.
    return values


def _norm(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values, dtype=np.float64).sum()))
