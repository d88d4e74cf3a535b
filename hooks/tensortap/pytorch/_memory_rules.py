"""Adds what torch's schemas and indexing rules say about the memory that a call writes."""

from __future__ import annotations

import torch

from tensortap._core import memory_rules
from tensortap._core.memory_rules import FoundTargets, MemoryEffect, MemoryRule
from tensortap._core.operators import Args, Kwargs
from tensortap.pytorch._isolation import unobserved

_BASIC_INDICES = (int, slice, type(None), type(...))


def rule_for(name: str) -> MemoryRule:
    known = memory_rules.rule_for(name)
    operator = memory_rules.operator_of(name)
    if operator == "__setitem__":
        return known._replace(find_targets=_assigned_part)
    prefix, _, rest = name.partition(".")
    namespace = rest.partition(".")[0]
    if prefix != "Op" or namespace in {"Tensor", "Torch", "Functional"}:
        # A Python function takes its schema's arguments in the same order only if it is in place.
        if prefix != "NPU" and not memory_rules.is_in_place(operator):
            return known
        namespace = "npu" if prefix == "NPU" else "aten"
    schemas = torch._C._jit_get_schemas_for_operator(f"{namespace}::{operator}")
    written = [
        (position, argument)
        for schema in schemas
        for position, argument in enumerate(schema.arguments)
        if argument.alias_info is not None and argument.alias_info.is_write
    ]
    if namespace != "aten" and schemas and not written and not any(s.returns for s in schemas):
        # The operator must write some argument, so its record lists all of them as its results.
        return MemoryRule(MemoryEffect.WRITES_RESULTS)
    if name == "Op.fsdp.all_gather_copy_in":
        # This fills only one rank's part of a buffer, which it allocates itself in older releases.
        if not written:
            return MemoryRule(MemoryEffect.ALLOCATES)
        known = known._replace(find_targets=_own_part_of_gather)
    positions = {position for position, argument in written if not argument.kwarg_only}
    return known._replace(
        positions=tuple(positions or known.positions),
        keywords=(*known.keywords, *(argument.name for _, argument in written)),
    )


def _own_part_of_gather(args: Args, _kwargs: Kwargs) -> FoundTargets | None:
    match args:
        case [_, torch.Tensor() as buffer, _, int(count), int(rank)]:
            with unobserved():
                return FoundTargets([buffer.detach()[count * rank : count * (rank + 1)]], [])
    return None


def _assigned_part(args: Args, _kwargs: Kwargs) -> FoundTargets | None:
    """Return the view that `tensor[index] = value` overwrites, or None if it is not a view."""
    tensor, index, *_ = args
    parts = index if type(index) is tuple else (index,)
    bounds = [
        bound
        for part in parts
        if type(part) is slice
        for bound in (part.start, part.stop, part.step)
    ]
    if (
        type(tensor) not in {torch.Tensor, torch.nn.Parameter}
        or tensor.is_nested
        or any(type(part) not in _BASIC_INDICES for part in parts)
        or any(bound is not None and type(bound) is not int for bound in bounds)
    ):
        return None
    try:
        with unobserved():
            return FoundTargets([tensor.detach()[index]], [])
    except (IndexError, RuntimeError, ValueError):
        return None  # The assignment itself will raise this error.
