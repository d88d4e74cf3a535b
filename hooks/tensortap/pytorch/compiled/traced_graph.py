"""Summarises the graph that Dynamo traced, whose calls know their modules and their stacks.

A set of calls is an integer with a bit for each call.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import operator
import re
from collections.abc import Iterable, Iterator
from typing import TypeVar

import torch.fx

from tensortap.pytorch.compiled.callers import TORCH_FOLDER

Frame = tuple[str, int, str, str]  # A frame has a file, a line, a function and a line of source.
Item = TypeVar("Item")

_FRAME = re.compile(r'File "(.+)", line (\d+), in (.+)\n(?!\s*File ")(.*)')
# These can make a NaN or an Inf from finite numbers.
RISKY = re.compile(r"log(1p|2|10|it)?|r?sqrt|exp(2|m1)?|pow|div|reciprocal|acosh?|asin|atanh|fmod")
_PRODUCT = re.compile(r"linear|conv(_transpose)?\dd|matmul|(b?add)?b?mm|einsum")
# These calls only move values, and may leave no node in the ATen graph.
_MOVE = re.compile(
    r"view(_as)?|reshape|permute|transpose|t|expand(_as)?|(un)?squeeze|(un)?flatten|contiguous"
    r"|getitem|getattr|split|chunk|unbind|to|type(_as)?|float|half|bfloat16|clone|detach|size"
)


@dataclasses.dataclass(frozen=True)
class Origin:
    """Says where in the user's program a value was computed."""

    modules: tuple[str, ...]  # These are Dynamo's expressions for the modules, outermost first.
    frames: tuple[Frame, ...]  # The outermost frame comes first.

    @property
    def source(self) -> str | None:
        users = [each for each in self.frames if not each[0].startswith(TORCH_FOLDER)]
        return next((f"{file}:{line}" for file, line, _, _ in reversed(users)), None)


def frames_in(stack_trace: str | None) -> tuple[Frame, ...]:
    found = _FRAME.findall(stack_trace or "")
    return tuple((file, int(line), name, code.strip()) for file, line, name, code in found)


def members(calls: int) -> Iterator[int]:
    while calls:
        lowest = calls & -calls
        yield lowest.bit_length() - 1
        calls ^= lowest


def union(sets: Iterable[int]) -> int:
    return functools.reduce(operator.or_, sets, 0)


class TracedGraph:
    def __init__(self, module: torch.fx.GraphModule) -> None:
        nodes = list(module.graph.nodes)
        bits = {node: 1 << index for index, node in enumerate(nodes)}
        self.placeholders = [bits[node] for node in nodes if node.op == "placeholder"]
        self.output = bits[nodes[-1]]
        self.everything = self.output - 1 - sum(self.placeholders)
        self.by_code: dict[str, int] = collections.defaultdict(int)
        self.by_name: dict[str, int] = collections.defaultdict(int)
        self._origins = [_origin_of(node) for node in nodes]
        for node, origin in zip(nodes, self._origins, strict=True):
            if bits[node] & self.everything:
                self.by_name[_name_of(node)] |= bits[node]
                self.by_code[origin.frames[-1][3] if origin.frames else ""] |= bits[node]
        self.products, self.moves = self._named(_PRODUCT), self._named(_MOVE)
        self.risky = self._named(RISKY) & ~union(bits[each] for each in nodes if _is_safe(each))
        # This maps the expression for each module to the calls that ran inside that module.
        self.modules: dict[str, int] = collections.defaultdict(int)
        for node, origin in zip(nodes, self._origins, strict=True):
            for expression in origin.modules:
                self.modules[expression] |= bits[node]

        # A neighbour that may leave no node lets its own neighbours count as well. The backward
        # pass of an addition leaves none.
        self._users = [0] * len(nodes)
        self._inputs = [0] * len(nodes)
        for index, node in reversed(list(enumerate(nodes))):
            direct = union(bits[each] for each in node.users)
            self._users[index] = direct | union(
                self._users[i] for i in members(direct & self.moves)
            )
        passes = self.moves | self.by_name["add"]
        for index, node in enumerate(nodes):
            direct = union(bits[each] for each in node.all_input_nodes)
            self._inputs[index] = direct | union(self._inputs[i] for i in members(direct & passes))
        self._neighbours: dict[tuple[int, bool], int] = {}

    def neighbours(self, calls: int, downstream: bool) -> int:
        """Return the calls, and those that use their results or that make their arguments."""
        if (calls, downstream) not in self._neighbours:
            edges = self._users if downstream else self._inputs
            self._neighbours[calls, downstream] = calls | union(edges[i] for i in members(calls))
        return self._neighbours[calls, downstream]

    def common_origin(self, calls: int) -> Origin | None:
        """Return as much of an origin as is true of all these calls."""
        origins = [self._origins[index] for index in members(calls)]
        if not origins:
            return None
        modules = zip(*(each.modules for each in origins), strict=False)
        frames = zip(*(reversed(each.frames) for each in origins), strict=False)
        return Origin(tuple(_while_equal(modules)), tuple(_while_equal(frames))[::-1])

    def _named(self, pattern: re.Pattern[str]) -> int:
        return union(calls for name, calls in self.by_name.items() if pattern.fullmatch(name))


def _while_equal(columns: Iterable[tuple[Item, ...]]) -> Iterator[Item]:
    for column in columns:
        if len(set(column)) > 1:
            return
        yield column[0]


def _origin_of(node: torch.fx.Node) -> Origin:
    stack = node.meta.get("nn_module_stack") or {}
    return Origin(
        tuple(path for path, _ in stack.values()), frames_in(node.meta.get("stack_trace"))
    )


def _name_of(node: torch.fx.Node) -> str:
    name = str(getattr(node.target, "__name__", node.target)).partition(".")[0].strip("_")
    if name.startswith("dropout") and _is_idle_dropout(node):
        return "clone"
    return {"iadd": "add", "imul": "mul", "truediv": "div"}.get(name, name)


def _is_safe(node: torch.fx.Node) -> bool:
    """Recognise the usual harmless uses of the risky operators."""
    first, second = (*node.args, None, None)[:2]
    match _name_of(node):
        case "div":
            return isinstance(second, (int, float)) and second != 0
        case "pow":
            return isinstance(second, (int, float)) and second >= 0 and second % 1 == 0
        case "rsqrt":  # A norm adds a small number to a variance first.
            return isinstance(first, torch.fx.Node) and _name_of(first) == "add"
    return False


def _is_idle_dropout(node: torch.fx.Node) -> bool:
    given = dict(zip(("input", "p", "training"), node.args, strict=False)) | dict(node.kwargs)
    return bool(given.get("p") == 0) or given.get("training") is False
