"""Defines msprobe's functions for saving tensors inside a graph. They need no PrecisionDebugger."""

from __future__ import annotations

import functools
import itertools
import os
from pathlib import Path
from typing import Any

import mindspore
import numpy as np
from mindspore.communication import GlobalComm, get_rank

from tensortap._core.saved_files import SavedFiles
from tensortap._errors import UsageError, warn
from tensortap.mindspore.graph import _mode
from tensortap.mindspore.graph._forms import Form, TensorForm
from tensortap.mindspore.graph._graph_code import Code, Function, Inferred, Macro
from tensortap.mindspore.graph._probes import NO_TICKET, add_site


class _Run:
    step = 0
    serials = itertools.count()
    has_failed = False
    files = SavedFiles()


def save(save_dir: str, name: str, data: Any) -> None:
    """Save a tensor, or those in tuples, lists and dicts, in a graph or outside one.

    Each goes to `<save_dir>/step<N>/rank<R>/<name>[.<key>...]_<dtype>_<serial>.npy`.
    """
    _save(save_dir, name, data)


def save_grad(save_dir: str, name: str, data: Any) -> Any:
    """Return a tensor to use in place of `data`. Its gradient is saved under `<name>_grad`."""
    return _save_grad(save_dir, name, data)


def step() -> None:
    """Wait for what is being saved, and go on to the next step's folder."""
    _mode.wait_for_graphs()
    _Run.files.end_step()
    _Run.step += 1


class _File:
    def __init__(self, folder: object, name: object, *keys: object, suffix: str = "") -> None:
        if not isinstance(folder, (str, os.PathLike)) or not isinstance(name, str) or not name:
            raise UsageError("save and save_grad take a folder and a name, as constant strings.")
        self._folder = Path(folder).absolute()
        self._name = ".".join(map(str, (name + suffix, *keys))).replace("/", "_")
        self._rank = get_rank() if GlobalComm.INITED else 0

    def write(self, dtype: str, array: Any) -> None:
        folder = self._folder / f"step{_Run.step}" / f"rank{self._rank}"
        try:
            values = array.astype(np.float32) if dtype == "BFloat16" else array
            # Serials that an earlier run used are skipped, so that its files are kept.
            for serial in _Run.serials:
                path = folder / f"{self._name}_{dtype.lower()}_{serial}.npy"
                if not path.exists():
                    with _Run.files.create(path, values.nbytes) as file:
                        np.save(file, values)
                    return
        except (OSError, ValueError) as error:
            if not _Run.has_failed:
                _Run.has_failed = True
                warn(f"{self._name} is not saved, and later tensors may not be: {error}")

    def write_tensor(self, tensor: Any) -> None:
        is_narrow = tensor.dtype == mindspore.bfloat16
        self.write(str(tensor.dtype), (tensor.float() if is_narrow else tensor).asnumpy())

    def site(self, tensor: TensorForm) -> int:
        def receive(_links: tuple[int, ...], array: Any) -> int:
            self.write(tensor.dtype, array.reshape(tensor.shape))
            return NO_TICKET

        return add_site(receive)

    def can_hold(self, tensor: TensorForm) -> bool:
        if not tensor.can_be_probed:
            warn(f"{self._name} is not saved, as it is empty or has a dynamic shape in a graph.")
        return tensor.can_be_probed


def _refuse(function: str, what: str) -> UsageError:
    return UsageError(f"The data for {function} holds something other than {what}.")


_refuse_for_save = functools.partial(_refuse, "save", "tensors and None, in tuples, lists or dicts")
_refuse_for_save_grad = functools.partial(_refuse, "save_grad", "one tensor")


def _leaves(value: object, keys: tuple[object, ...] = ()) -> list[tuple[tuple[object, ...], Any]]:
    if not isinstance(value, (tuple, list, dict)):
        return [] if value is None else [(keys, value)]
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return [leaf for key, item in items for leaf in _leaves(item, (*keys, key))]


def _save_eagerly(folder: object, name: object, data: object) -> None:
    leaves = _leaves(data)
    if not all(isinstance(leaf, mindspore.Tensor) for _, leaf in leaves):
        raise _refuse_for_save()
    for keys, tensor in leaves:
        _File(folder, name, *keys).write_tensor(tensor)


def _write_save(folder: Inferred, name: Inferred, data: Inferred) -> Function:
    code = Code("folder", "name", "data")
    for keys, tensor in _leaves(Form.of("data", data).outline):
        if not isinstance(tensor, TensorForm):
            raise _refuse_for_save()
        file = _File(folder["value"], name["value"], *keys)
        if file.can_hold(tensor):
            code.probe(tensor, file.site(tensor), code.join([]), has_effect=True)
    return code.returning("None")


def _save_grad_eagerly(folder: object, name: object, data: Any) -> Any:
    if not isinstance(data, mindspore.Tensor):
        raise _refuse_for_save_grad()
    file = _File(folder, name, suffix="_grad")

    def write(gradient: Any) -> Any:
        file.write_tensor(gradient)
        return gradient

    return mindspore.ops.InsertGradientOf(write)(data)


def _write_save_grad(folder: Inferred, name: Inferred, data: Inferred) -> Function:
    tensor = Form.of("data", data).outline
    if not isinstance(tensor, TensorForm):
        raise _refuse_for_save_grad()
    code = Code("folder", "name", "data")
    file = _File(folder["value"], name["value"], suffix="_grad")
    if not tensor.has_gradient or not file.can_hold(tensor):
        return code.returning("data")
    return code.returning(code.watch(tensor, code.join([]), file.site(tensor)))


_save = Macro(_write_save, _save_eagerly)
_save_grad = Macro(_write_save_grad, _save_grad_eagerly)
