"""Reads the graph of ATen operators that Inductor compiled, from the text that its cache keeps."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import re

from tensortap.pytorch.compiled.sizes import element_count

_PLACEHOLDER = re.compile(r'(\w+)(?:: "([^"]*)")?')
_STATEMENT = re.compile(r'(\w+)(?:: "([^"]*)")? = ([^;]*)')
_TYPE = re.compile(r"([a-z]+)(\d+)\w*(\[.*?\])")
_ITEM = re.compile(r"\w+\[(\d+)\]")
_OPERATOR = re.compile(r"torch\.ops\.\w+\.(\w+)")
_KINDS = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint"}
VIEWS = re.compile(
    r"(_unsafe_)?view|reshape|permute|t|transpose|expand|(un)?squeeze|select|slice|alias|detach"
    r"|as_strided|split(_with_sizes)?|unbind|wait_tensor"
)


@dataclasses.dataclass(eq=False)
class Node:
    name: str
    operator: str  # This is "placeholder", "getitem", or an operator's name without its namespace.
    index: int
    code: str | None = None  # This is the innermost line of source that made the node, stripped.
    count: int | None = None  # See sizes.element_count.
    dtype: str | None = None
    item: int | None = None  # This is the index that a "getitem" takes.
    is_size: bool = False
    arguments: list[Node] = dataclasses.field(default_factory=list)
    users: list[Node] = dataclasses.field(default_factory=list)

    @property
    def is_view(self) -> bool:
        operator = self.arguments[0].operator if self.operator == "getitem" else self.operator
        return bool(self.arguments) and VIEWS.fullmatch(operator) is not None

    @property
    def base(self) -> Node:
        """Return the node whose memory this node is a view of, which may be this node."""
        node = self
        while node.is_view:
            node = node.arguments[0]
        return node


class AtenGraph:
    def __init__(self, text: str) -> None:
        self.nodes: dict[str, Node] = {}
        self.results: list[Node | None] = []
        # Any subgraphs follow the graph itself.
        header, _, body = text.partition("def forward(self")[2].partition("):\n")
        for name, kind in _PLACEHOLDER.findall(header):
            self._add(name, "placeholder", kind)
        self.placeholders = list(self.nodes.values())
        code = None
        for line in map(str.strip, body.split("\n")):
            if line.startswith("#"):
                code = line.partition(", code: ")[2] or None
            elif line.startswith("return "):
                names = line.removeprefix("return ").strip("()[],").split(", ")
                self.results = [self.nodes.get(name) for name in names]
                break
            elif statement := _STATEMENT.match(line):
                self._add_operation(statement[1], statement[2], statement[3]).code = code

    def _add_operation(self, name: str, kind: str | None, value: str) -> Node:
        operator, item = _OPERATOR.match(value), _ITEM.fullmatch(value)
        # The pattern leaves out the parts of dotted names, and the names of keywords.
        names = re.findall(r"(?<![\w.'])\w+\b(?![.(]| = )", value)
        arguments = [self.nodes[each] for each in names if each in self.nodes]
        node = self._add(name, operator[1] if operator else "getitem" if item else "", kind)
        node.item = int(item[1]) if item else None
        node.arguments = [each for each in arguments if not each.is_size]
        for argument in node.arguments:
            argument.users.append(node)
        return node

    def _add(self, name: str, operator: str, kind: str | None) -> Node:
        node = self.nodes[name] = Node(name, operator, len(self.nodes))
        node.is_size = (kind or "").startswith("Sym")
        if tensor := _TYPE.match(kind or ""):
            node.dtype = _KINDS[tensor[1]] + tensor[2] if tensor[1] in _KINDS else "bool"
            with contextlib.suppress(SyntaxError):
                node.count = element_count(ast.parse(tensor[3], mode="eval").body)
        return node
