"""Tells from a call's name what it does to memory, for hooks/native/calls/call_effects.h.

Results in new memory, and writes that raise a tensor's version, need no rule. The rules cover the
writes that leave the version alone, and say which calls may be given unwritten memory.
"""

from __future__ import annotations

import enum
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from tensortap._core.operators import Args, Kwargs


class MemoryEffect(enum.IntEnum):
    """hooks/native/calls/call_effects.h has the same numbers."""

    COMPUTES = 0
    MOVES = 1  # It only views or copies elements, so a copy of unwritten memory is unwritten too.
    SCATTERS = 2  # It writes some of its targets' elements, and its arguments' values say which.
    ALLOCATES = 3
    RELABELS = 4  # It changes its argument's shape or flags in place, but not the memory.
    RESIZES = 5
    MAY_UPDATE = 6  # It may write its targets, whose origin is then unknown.
    WRITES_RESULTS = 7  # It writes every result, even one that lies in an argument's memory.
    ENCLOSES = 8  # Other recorded calls run inside it.
    ENCLOSES_COMPILED = 9


class FoundTargets(NamedTuple):
    written: list[Any]  # The call copies to every element of these tensors.
    read: list[Any]  # It also reads these, which lie inside other objects.


class MemoryRule(NamedTuple):
    effect: MemoryEffect
    # The call writes the tensors in these arguments, which are its targets.
    positions: tuple[int, ...] = ()
    keywords: tuple[str, ...] = ("out",)
    # If this returns anything, that takes the place of `positions`.
    find_targets: Callable[[Args, Kwargs], FoundTargets | None] | None = None


_BY_PREFIX = {
    "Function": MemoryEffect.ENCLOSES,
    "Compiled": MemoryEffect.ENCLOSES_COMPILED,
    "Inductor": MemoryEffect.WRITES_RESULTS,
    "Triton": MemoryEffect.WRITES_RESULTS,
}
_BY_OPERATOR = {
    MemoryEffect.ALLOCATES: r"(new_)?empty(_\w+)?",
    MemoryEffect.RESIZES: r"resize(_as)?_",
    MemoryEffect.RELABELS: (
        r"(as_strided|detach|rename|requires_grad|set|share_memory|(un)?squeeze|swap(axes|dims)"
        r"|t|transpose)_"
    ),
    MemoryEffect.SCATTERS: (
        r"__setitem__|(_?index_(copy|fill|put|put_impl)|masked_(fill|scatter)|put|scatter"
        r"|fill_diagonal)_"
    ),
    MemoryEffect.MOVES: (
        # These make views.
        r"__getitem__|alias|as_strided|broadcast_?to|(unsafe_)?chunk|detach|diagonal|expand(_as|_?dims)?"
        r"|(un)?flatten|move(axis|dim)|narrow|numpy|permute|ravel|reshape(_as)?|select|(strided_?)?slice"
        r"|\w*split(_with_sizes)?(_copy)?|(un)?squeeze|swap(axes|dims)|t|transpose|unbind|unfold"
        r"|view(_as\w*)?|as_subclass|data|imag|real|m?[HT]"
        # These make copies.
        r"|astype|bfloat16|cast|(_?chunk_|con)?cat|clone|contiguous|(_foreach_)?copy_?|cpu|cuda"
        r"|double|float|half|npu|pin_memory|stack|to|_to_copy|type(_as)?"
    ),
}
_IN_PLACE = re.compile(
    r"\w*[^_]_|__setitem__"
    r"|__i(add|sub|mul|matmul|div|truediv|floordiv|mod|pow|and|or|xor|lshift|rshift)__"
)
_NORMALISES = re.compile(r"\w*(batch|instance)_norm(_impl_index)?")
_OUTPUT_KEYWORDS = ("output", "output_tensor", "output_tensor_list", "tensor_list", "gather_list")


def rule_for(name: str) -> MemoryRule:
    prefix, operator = name.partition(".")[0], operator_of(name)
    if prefix in _BY_PREFIX:
        return MemoryRule(_BY_PREFIX[prefix], keywords=())
    if prefix.endswith("Distributed"):
        return _of_collective(operator)
    if operator == "wait_tensor":
        return MemoryRule(MemoryEffect.WRITES_RESULTS)
    if _NORMALISES.fullmatch(operator):
        # In training, the running statistics are written and their version stays the same.
        positions = (1, 2) if prefix.endswith("Functional") else (3, 4)
        return MemoryRule(MemoryEffect.MAY_UPDATE, positions, ("running_mean", "running_var"))
    # MindSpore spells its primitives as in `ExpandDims`.
    matches = (
        each for each, names in _BY_OPERATOR.items() if re.fullmatch(names, operator, re.IGNORECASE)
    )
    return MemoryRule(next(matches, MemoryEffect.COMPUTES), (0,) if is_in_place(operator) else ())


def operator_of(name: str) -> str:
    return name.rpartition(".")[2]


def is_in_place(operator: str) -> bool:
    return _IN_PLACE.fullmatch(operator) is not None


def _of_collective(operator: str) -> MemoryRule:
    if operator in {"send", "isend"}:
        return MemoryRule(MemoryEffect.MOVES)
    if operator == "batch_isend_irecv":
        return MemoryRule(MemoryEffect.MOVES, find_targets=_received_tensors)
    # In `all_gather`, the argument that is named `tensor` is the input.
    keywords = _OUTPUT_KEYWORDS + (() if "gather" in operator else ("tensor",))
    return MemoryRule(MemoryEffect.COMPUTES, (1,) if operator == "gather" else (0,), keywords)


def _received_tensors(args: Args, kwargs: Kwargs) -> FoundTargets:
    found = FoundTargets([], [])
    for operations in (*args, *kwargs.values()):
        for each in operations if isinstance(operations, (list, tuple)) else ():
            op = getattr(each, "op", None)
            receives = getattr(op, "__name__", op) == "irecv"
            (found.written if receives else found.read).append(getattr(each, "tensor", None))
    return found
