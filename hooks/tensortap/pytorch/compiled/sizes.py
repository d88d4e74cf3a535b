"""Counts a shape's elements, so that the shapes in two generated texts can be compared."""

from __future__ import annotations

import ast
import operator
import zlib
from collections.abc import Callable

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}


def element_count(shape: ast.expr) -> int | None:
    """Return the product of a tuple of sizes, or None if it is too complex.

    Each symbol of a dynamic shape stands for an arbitrary number, which depends only on its name.
    """
    if isinstance(shape, (ast.Tuple, ast.List)):
        count = 1
        for size in map(element_count, shape.elts):
            if size is None:
                return None
            count *= size
        return count
    if isinstance(shape, ast.Constant) and isinstance(shape.value, int):
        return shape.value
    if isinstance(shape, ast.Name):
        return zlib.crc32(shape.id.encode())
    if isinstance(shape, ast.UnaryOp) and isinstance(shape.op, ast.USub):
        size = element_count(shape.operand)
        return None if size is None else -size
    if isinstance(shape, ast.BinOp) and type(shape.op) in _OPERATORS:
        left, right = element_count(shape.left), element_count(shape.right)
        return None if left is None or right is None else _OPERATORS[type(shape.op)](left, right)
    return None
