"""Makes a copy of a generated function that reports each launch, and is otherwise the same.

For example, `kernel(buf0, buf1)` becomes:

    __tensortap__.enter(3, lambda: ((__tensortap__.label(buf0, 7, False),), {}))
    kernel(buf0, buf1)
    __tensortap__.exit(3, lambda: (__tensortap__.label(buf1, 8, True),))

The lambdas run as our own code, so their errors can't reach the user. The program's lines keep
their numbers.
"""

from __future__ import annotations

import ast
import collections
import inspect
from collections.abc import Sequence
from types import CodeType

from tensortap.pytorch.compiled.launches import Launch, LaunchFinder, Slot

GLOBAL = "__tensortap__"


def add_probes(found: LaunchFinder, file: str) -> dict[str, CodeType]:
    """Return the new code of each function that has launches. This changes `found.functions`."""
    numbers = {value: number for number, value in enumerate(found.buffers.values)}

    def spell(expression: ast.expr, slots: Sequence[Slot], is_output: bool = False) -> str:
        for slot in slots:
            if slot.expression is expression:
                number = numbers[slot.value]
                return f"{GLOBAL}.label({ast.unparse(expression)}, {number}, {is_output})"
        if isinstance(expression, (ast.List, ast.Tuple)):
            return f"[{', '.join(spell(each, slots) for each in expression.elts)}]"
        return "None" if _is_garbage(expression) else ast.unparse(expression)

    def inputs_of(launch: Launch) -> str:
        arguments = "".join(f"{spell(each, launch.inputs)}, " for each in launch.arguments)
        keywords = (
            f"{key!r}: {spell(each, launch.inputs)}" for key, each in launch.keywords.items()
        )
        return f"(({arguments}), {{{', '.join(keywords)}}})"

    before: dict[ast.stmt, list[str]] = collections.defaultdict(list)
    after: dict[ast.stmt, list[str]] = collections.defaultdict(list)
    for number, launch in enumerate(found.launches):
        before[launch.statement].append(f"{GLOBAL}.enter({number}, lambda: {inputs_of(launch)})")
        slots = [] if launch.ends_at is None else launch.outputs
        outputs = "".join(f"{spell(each.expression, slots, True)}, " for each in slots)
        after[launch.ends_at or launch.statement].append(
            f"{GLOBAL}.exit({number}, lambda: ({outputs}))"
        )

    codes = {}
    for function in found.functions:
        _insert(function, before, after)
        module = compile(ast.Module([function], []), file, "exec", dont_inherit=True)
        codes[function.name] = next(filter(inspect.iscode, module.co_consts))
    return codes


def _is_garbage(unlabelled: ast.expr) -> bool:
    """Return whether an expression that is no input of its launch names a buffer all the same."""
    return any(isinstance(each, ast.Name) and "buf" in each.id for each in ast.walk(unlabelled))


def _insert(
    block: ast.stmt, before: dict[ast.stmt, list[str]], after: dict[ast.stmt, list[str]]
) -> None:
    for field in ("body", "orelse"):
        statements: list[ast.stmt] = []
        for statement in getattr(block, field, []):
            _insert(statement, before, after)
            statements += [_at(statement, each) for each in before.get(statement, [])]
            statements.append(statement)
            statements += [_at(statement, each) for each in after.get(statement, [])]
        if statements:
            setattr(block, field, statements)


def _at(place: ast.stmt, source: str) -> ast.stmt:
    (statement,) = ast.parse(source).body
    for node in ast.walk(statement):
        ast.copy_location(node, place)
    return statement
