"""Derives the APIs that msprobe records from the installed torch."""

from __future__ import annotations

import fnmatch
import re
import sys
from collections.abc import Iterable
from types import ModuleType

import torch
import torch.distributed as dist
import torch.nn.functional as F

from tensortap._core import custom_apis
from tensortap._core.apis import ApiTable, Behaviour

# These patterns match the operators that msprobe leaves out.
QUERIES = (
    "is_* size dim dense_dim numel item get_device storage_offset allclose can_cast promote_types "
    "result_type sym_*"
)
_BOOKKEEPING = (
    "view view_as_real view_as_complex as_strided* clone contiguous copy_ detach* conj "
    "resolve_conj set_ resize resize_as pin_memory record_stream requires_grad_ retain_grad"
)
_CONSTANTS_AND_NOISE = (
    "new_* zeros zeros_like zero_ ones rand* uniform_ empty_permuted empty_strided from_file"
)
_VENDORS_AND_LAYOUTS = (
    "cudnn_* miopen_* mkldnn_* fbgemm_* *quantiz* q_* qscheme int_repr *sparse* coalesce indices "
    "ccol_indices col_indices crow_indices row_indices values to_dense to_mkldnn"
)
_SKIPPED = re.compile(
    "|".join(
        fnmatch.translate(pattern)
        for group in ("_*", QUERIES, _BOOKKEEPING, _CONSTANTS_AND_NOISE, _VENDORS_AND_LAYOUTS)
        for pattern in group.split()
    )
)

# msprobe also records the following names.
_CASTS = "bfloat16 bool byte cfloat char double float half int long short"
_OTHER_METHODS = "allclose lu map_ map2_ numpy unique"
_SPECIAL_METHODS = "eq ne lt le gt ge bool nonzero truediv matmul"
_WITH_IN_PLACE_FORM = "add sub mul div floordiv mod pow and or xor lshift rshift"
_WITH_REFLECTED_FORM = "add sub mul div mod pow or xor"
_OTHER_FUNCTIONS = (
    "clone _adaptive_avg_pool2d _add_relu _add_relu_ _aminmax _batch_norm_impl_index _convolution "
    "_foreach_norm _fused_adamw_ _softmax_backward_data"
)

_MOVES_TENSORS = re.compile(
    r"i?send|i?recv|batch_isend_irecv|broadcast|(all_)?reduce|gather|scatter|all_to_all(_single)?"
    r"|_?(all_gather|reduce_scatter)(_into_tensor|_tensor|_single|_base)?"
)
_UNINITIALISED = frozenset({"empty", "empty_like", "empty_with_format"})


def add_torch_apis(table: ApiTable) -> None:
    operators = operators_in("aten")
    kept = {name for name in operators if not _SKIPPED.match(name)}
    # Functional comes first, as it is the usual way to reach the functions that it shares with
    # torch.
    _add(table, F, "Functional", _functional_names(operators))
    _add(table, torch, "Torch", {*(kept & vars(torch).keys()), *_OTHER_FUNCTIONS.split()})
    _add(
        table,
        torch.linalg,
        "Torch",
        (name for name in dir(torch.linalg) if f"linalg_{name}" in operators),
    )
    _add(table, torch._VF, "VF", ["lstm"])
    _add(table, torch.Tensor, "Tensor", {*kept, *_other_method_names()})
    table.add_tensor_aliases(torch.Tensor)
    if dist.is_available():
        for owner in (dist, dist.distributed_c10d):
            for name in filter(_MOVES_TENSORS.fullmatch, dir(owner)):
                table.add(owner, name, f"Distributed.{name}", Behaviour.COLLECTIVE)


class AscendApis:
    """Adds the fused operators of torch_npu and MindSpeed, once the program has imported them.

    Importing them ourselves could change the run. Most of torch_npu's operators are objects that
    can't be intercepted in place, so those attributes are replaced.
    """

    def __init__(self, table: ApiTable) -> None:
        self.replacements: list[custom_apis.Replacement] = []
        self._table = table
        self._added: set[str] = set()
        self._module_count = 0

    def add_newly_imported(self) -> bool:
        if len(sys.modules) == self._module_count:
            return False
        modules = sys.modules.copy()
        self._module_count = len(modules)
        new = [
            name
            for name, module in modules.items()
            if (name == "torch_npu" or name.startswith("mindspeed.ops."))
            and module is not None
            and name not in self._added
        ]
        self._added.update(new)
        for name in new:
            if name == "torch_npu":
                self._add_torch_npu(modules[name])
            else:
                fused = [each for each in vars(modules[name]) if each.startswith("npu_")]
                _add(self._table, modules[name], "MindSpeed", fused)
        return bool(new)

    def _add_torch_npu(self, torch_npu: ModuleType) -> None:
        for name in sorted(operators_in("npu") & vars(torch_npu).keys()):
            if not self._table.add(torch_npu, name, f"NPU.{name}", _behaviour_of(name)):
                self.replacements.append(custom_apis.replace(torch_npu, name, f"NPU.{name}"))


def _add(table: ApiTable, owner: object, prefix: str, names: Iterable[str]) -> None:
    for name in sorted(names):
        table.add(owner, name, f"{prefix}.{name}", _behaviour_of(name))


def _behaviour_of(name: str) -> Behaviour:
    return Behaviour.RETURNS_UNINITIALISED if name in _UNINITIALISED else Behaviour.ORDINARY


def operators_in(namespace: str) -> set[str]:
    qualified = (name.partition("::") for name in torch._C._dispatch_get_all_op_names())
    return {name.partition(".")[0] for owner, _, name in qualified if owner == namespace}


def _functional_names(operators: set[str]) -> list[str]:
    overridable = {
        getattr(function, "__name__", None)
        for function in torch.overrides.get_overridable_functions()[F]
    }
    return [
        name
        for name, function in vars(F).items()
        if not name.startswith("_")
        and callable(function)
        and (
            name in operators
            or getattr(function, "__name__", "") in overridable
            or name.startswith("upsample")
        )
    ]


def _other_method_names() -> list[str]:
    special = [
        *_SPECIAL_METHODS.split(),
        *(form + name for name in _WITH_IN_PLACE_FORM.split() for form in ("", "i")),
        *("r" + name for name in _WITH_REFLECTED_FORM.split()),
    ]
    return [*_CASTS.split(), *_OTHER_METHODS.split(), *(f"__{name}__" for name in special)]
