"""Reads from a caller's bytecode how the called function was spelt."""

from __future__ import annotations

import bisect
import dis
import functools
import sys
from types import CodeType
from typing import NamedTuple

_CALLS = frozenset(
    {
        "PRECALL",
        "CALL",
        "CALL_KW",
        "CALL_FUNCTION",
        "CALL_FUNCTION_KW",
        "CALL_FUNCTION_EX",
        "CALL_METHOD",
    }
)
_GLOBAL_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_NAME"})
_ATTRIBUTE_LOADS = frozenset({"LOAD_ATTR", "LOAD_METHOD"})
_NO_VALUE = ("POP_", "JUMP", "PUSH_NULL", "PRECALL", "KW_NAMES", "EXTENDED_ARG", "NOP", "NOT_TAKEN")
_NO_FALL_THROUGH = (
    "JUMP_FORWARD",
    "JUMP_ABSOLUTE",
    "JUMP_BACKWARD",
    "RETURN_",
    "RAISE_",
    "RERAISE",
)


class Callee(NamedTuple):
    """A dotted name. Unless it begins with a global, `names` holds only its last attributes."""

    names: tuple[str, ...]
    begins_with_global: bool


def callee_at(code: CodeType, offset: int) -> Callee | None:
    """Return what the instruction at `offset` calls, or None if it is an operator instead."""
    instructions, depths = _disassemble(code)
    index = bisect.bisect_right(instructions, offset, key=lambda each: each.offset) - 1
    if index < 0 or instructions[index].opname not in _CALLS:
        return None
    if instructions[index].opname == "PRECALL":
        index += 1

    # The callee takes two stack slots, except in 3.10's function calls; the result takes one.
    two_slots = sys.version_info >= (3, 11) or instructions[index].opname == "CALL_METHOD"
    callee_depth = depths[index] + two_slots
    index -= 1
    while index > 0 and (
        depths[index] > callee_depth or instructions[index].opname.startswith(_NO_VALUE)
    ):
        index -= 1

    names: list[str] = []
    for instruction in reversed(instructions[: index + 1]):
        if instruction.opname in _GLOBAL_LOADS:
            return Callee((instruction.argval, *names), begins_with_global=True)
        if instruction.opname in _ATTRIBUTE_LOADS:
            names.insert(0, instruction.argval)
        elif instruction.opname != "EXTENDED_ARG":
            if instruction.opname in {"LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_DEREF"}:
                names.insert(0, instruction.argval)
            break
    return Callee(tuple(names), begins_with_global=False)


@functools.lru_cache(maxsize=32)
def _disassemble(code: CodeType) -> tuple[list[dis.Instruction], list[int]]:
    """Return the instructions, and the stack's depth after each one.

    Depths can be compared only within one statement.
    """
    instructions = list(dis.get_instructions(code))
    depths: list[int] = []
    depth_at_target: dict[int, int] = {}
    depth, falls_through = 0, True
    for instruction in instructions:
        if not falls_through:
            depth = depth_at_target.get(instruction.offset, depth)
        if instruction.opcode in dis.hasjrel or instruction.opcode in dis.hasjabs:
            taken = dis.stack_effect(instruction.opcode, instruction.arg, jump=True)
            depth_at_target[instruction.argval] = depth + taken
        depth += dis.stack_effect(instruction.opcode, instruction.arg, jump=False)
        depths.append(depth)
        falls_through = not instruction.opname.startswith(_NO_FALL_THROUGH)
    return instructions, depths
