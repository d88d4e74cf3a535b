"""Derives the APIs to record from the installed MindSpore."""

from __future__ import annotations

import fnmatch
import re
import sys
from collections.abc import Iterator
from types import ModuleType

import mindspore as ms
from mindspore import mint, ops
from mindspore.communication import comm_func
from mindspore.mint import distributed

from tensortap._core.apis import INTERCEPTABLE, ApiTable, Behaviour


def _matching(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns.split())))


# These modules define the functions of `ops` that compute, as opposed to those that transform or
# register a function.
_OPERATOR_HOMES = re.compile(
    r"mindspore\.(mint|graph\._check_supported|ops\.(auto_generate|functional_overload"
    r"|composite\.math_ops|operations\.manually_defined"
    r"|function\.(array|clip|image|linalg|math|nn|parameter|random|spectral|fft)_func))"
)
_SKIPPED_FUNCTIONS = _matching(
    # These are other spellings of an operator, and queries about a tensor.
    "_* *_op *_impl *_ext *_instance *_grad *_func reshape_ tensor_slice contiguous get_* set_* "
    "is_floating_point isconstant check_* is_sequence_* is_dim_* is_shape_* is_dynamic_* dtype "
    "hastype typeof shape_* reduced_shape broadcast_gradient_args "
    # The compiler turns Python's own statements and values into these.
    "depend print_ stop_gradient identity tensordump partial *switch* merge distribute *embed "
    "mixed_precision_cast make_* scalar_* sequence_* tuple_* list_* dict_* *in_dict bool_* "
    "string_* array_* environ_* is_ is_not is_tensor_bool_cond coo_tensor_* csr_tensor_* "
    "row_tensor_*"
)
_ALSO_FUNCTIONS = "scalar_cast scalar_to_tensor sequence_mask tuple_to_array check_valid"
_SKIPPED_METHODS = _matching(
    "is_* size shape numel item dim ndim* clone contiguous copy_ fill_ zero_ new_* random_ "
    "uniform* normal_ exponential_"
)
_ALSO_METHODS = (
    "bfloat16 bool byte double float half int long short to view copy expand_as new_ones new_zeros "
    "nelement is_complex is_signed sum_to_size take resize index_put masked_scatter"
)
_SPECIAL_METHODS = (
    "abs add and bool eq ge gt iadd ifloordiv imatmul imod imul isub le lt matmul mod mul ne neg "
    "or pow radd rmatmul rmod rmul rpow rsub sub truediv xor"
)
_MOVES_TENSORS = re.compile(
    r"i?send|i?recv|batch_isend_irecv|broadcast|(all_)?reduce|(all_)?gather(_into_tensor)?"
    r"|(reduce_)?scatter(_tensor)?|all_to_all(_single)?(_with_output_shape)?"
)
_UNINITIALISED = frozenset({"empty", "empty_like"})


def add_mindspore_apis(table: ApiTable) -> None:
    operators: set[str] = set()
    # A function's first name is used for calls whose spelling is unknown.
    for owner, prefix in (
        (ops, "Functional"),
        (mint.nn.functional, "MintFunctional"),
        (mint, "Mint"),
    ):
        for name in _operators_in(owner):
            operators.add(name)
            table.add(owner, name, f"{prefix}.{name}", _behaviour_of(owner, name))
    for name in _method_names(operators):
        table.add(ms.Tensor, name, f"Tensor.{name}")
    table.add_tensor_aliases(ms.Tensor)

    collectives = [
        (comm_func, "Distributed", Behaviour.RETURNING_COLLECTIVE),
        (distributed, "MintDistributed", Behaviour.COLLECTIVE),
    ]
    # From MindSpore 2.9 on, this module replaces both of the above.
    if (successor := sys.modules.get("mindspore.ops.communication")) is not None:
        collectives.append((successor, "Distributed", Behaviour.COLLECTIVE))
    for owner, prefix, behaviour in collectives:
        for name in filter(_MOVES_TENSORS.fullmatch, dir(owner)):
            table.add(owner, name, f"{prefix}.{name}", behaviour)


def _operators_in(owner: ModuleType) -> Iterator[str]:
    for name, value in sorted(vars(owner).items()):
        if not name[0].islower():
            continue
        if _SKIPPED_FUNCTIONS.match(name) and name not in _ALSO_FUNCTIONS.split():
            continue
        is_function = isinstance(value, INTERCEPTABLE) and _OPERATOR_HOMES.match(
            value.__module__ or ""
        )
        if is_function or isinstance(value, ops.Primitive):
            yield name


def _behaviour_of(owner: ModuleType, name: str) -> Behaviour:
    if isinstance(getattr(owner, name), ops.Primitive):
        return Behaviour.CALLS_RECEIVER
    return Behaviour.RETURNS_UNINITIALISED if name in _UNINITIALISED else Behaviour.ORDINARY


def _method_names(operators: set[str]) -> list[str]:
    """Return the methods that are an operator or its in-place form, and those that msprobe adds."""
    names = {
        name
        for name in dir(ms.Tensor)
        if name.removesuffix("_") in operators and not _SKIPPED_METHODS.match(name)
    }
    return sorted({*names, *_ALSO_METHODS.split(), *(f"__{n}__" for n in _SPECIAL_METHODS.split())})
