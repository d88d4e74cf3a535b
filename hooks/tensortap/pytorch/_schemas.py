"""Works out from an operator's schemas what its calls read and write."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tensortap._core.graph_nodes import tensors_in
from tensortap._core.operators import (
    Action,
    Args,
    ChooseAction,
    Kwargs,
    Operator,
    OutputOf,
    matching,
    with_written,
)

Schema = Any

# These take or return tensors, but neither make nor move values.
_PLUMBING = matching(
    "profiler::* *::_wrap_tensor_autograd aten::_add_batch_dim aten::_remove_batch_dim "
    "aten::_make_dual aten::_unpack_dual aten::record_stream aten::requires_grad_ aten::retain_grad"
)
_COLLECTIVES = matching("c10d::* *c10d_functional*::*")

# The remaining patterns match the names of aten's operators.
_ALLOCATING = matching("empty* new_empty* _empty*")
_FILLING = matching(
    "*_like new_* zero_ _foreach_zero_ fill_ uniform_ normal_ random_ exponential_ _philox_*_"
)
_RESHAPING_IN_PLACE = matching("set_ as_strided_ detach_ squeeze_ unsqueeze_ t_ transpose_")
# The schemas of these say that the result is a view, but it may be a copy.
_SOMETIMES_COPYING = matching(
    "to reshape reshape_as flatten ravel resolve_* pin_memory coalesce conj_physical _autocast_*"
)


def of_packet(packet: Any) -> list[Schema]:
    return [getattr(packet, overload)._schema for overload in packet.overloads()]


def describe(name: str, schemas: Sequence[Schema]) -> Operator | None:
    """Describe the operator that has these overloads, or return None if it is only a query."""
    qualified = schemas[0].name
    if _PLUMBING.match(qualified):
        return None
    namespace, _, operator = qualified.partition("::")
    is_aten = namespace == "aten"
    overloads = [(schema, _written_by(schema, is_aten)) for schema in schemas]
    overloads = [(schema, written) for schema, written in overloads if written or _results(schema)]
    if not overloads:
        return None
    action: Action | ChooseAction = Action.COMPUTES
    if _COLLECTIVES.match(qualified):
        action = Action.WAITS if operator.startswith("wait_tensor") else Action.STARTS_COLLECTIVE
    elif is_aten:
        action = _action_of_aten(operator, [schema for schema, _ in overloads])
    return Operator(name, action, _output_of(overloads))


def _action_of_aten(name: str, schemas: Sequence[Schema]) -> Action | ChooseAction:
    if name == "contiguous":
        return _action_of_contiguous
    if name in {"copy_", "_foreach_copy_"}:
        return _action_of_copy
    if _ALLOCATING.match(name):
        return Action.ALLOCATES
    if _FILLING.match(name):
        return Action.FILLS
    if _RESHAPING_IN_PLACE.match(name):
        return Action.VIEWS
    aliases = [result.alias_info for schema in schemas for result in _results(schema)]
    is_view = aliases and all(alias is not None and not alias.is_write for alias in aliases)
    return Action.VIEWS if is_view and not _SOMETIMES_COPYING.match(name) else Action.COMPUTES


def _action_of_contiguous(args: Args, kwargs: Kwargs) -> Action:
    # A subclass might answer with code of its own.
    is_plain = len(args) == 1 and type(args[0]) in {torch.Tensor, torch.nn.Parameter}
    is_simple = is_plain and not kwargs and args[0].layout == torch.strided
    return Action.VIEWS if is_simple and args[0].is_contiguous() else Action.COMPUTES


def _action_of_copy(args: Args, kwargs: Kwargs) -> Action:
    """Notice a copy from a device to the host that returns before the values have arrived."""
    if kwargs.get("non_blocking") is True or any(each is True for each in args[2:]):
        to_host = any(tensor.is_cpu for tensor in tensors_in(args[:1], torch.Tensor))
        sources = tensors_in([args[1:], kwargs], torch.Tensor)
        if to_host and not all(tensor.is_cpu for tensor in sources):
            return Action.STARTS_COPY
    return Action.FILLS


def _output_of(overloads: Sequence[tuple[Schema, set[str]]]) -> OutputOf | None:
    """Count an argument as written if every overload that has the argument writes it."""
    written: set[int | str] = set()
    only_read: set[int | str] = set()
    for schema, names in overloads:
        for position, argument in enumerate(schema.arguments):
            places = {argument.name} if argument.kwarg_only else {argument.name, position}
            (written if argument.name in names else only_read).update(places)
    return with_written(written - only_read) if written - only_read else None


def _written_by(schema: Schema, is_aten: bool) -> set[str]:
    tensors = [argument for argument in schema.arguments if _holds_tensors(argument)]
    written = {each.name for each in tensors if each.alias_info and each.alias_info.is_write}
    # Many extensions don't declare their writes. If such an operator returns nothing, it must
    # write some argument.
    if not written and not schema.returns and not is_aten:
        return {each.name for each in tensors}
    return written


def _results(schema: Schema) -> list[Any]:
    return [result for result in schema.returns if _holds_tensors(result)]


def _holds_tensors(argument: Any) -> bool:
    return "Tensor" in str(argument.type)
