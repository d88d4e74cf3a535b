"""Has the tensor methods and custom functions that msprobe leaves out recorded."""

from __future__ import annotations

import types
from typing import TYPE_CHECKING

import mindspore as ms

from tensortap._core.apis import INTERCEPTABLE, ApiTable
from tensortap._core.operators import (
    Action,
    Operator,
    action_of_indexing,
    identify_function,
    matching,
    with_written,
)

if TYPE_CHECKING:
    from tensortap._native import Recorder

_WRITES_SELF = with_written([0])
# The first pattern that matches a method's name gives its action and its output.
_METHODS = (
    (matching("__getitem__"), action_of_indexing, None),
    (matching("__setitem__"), Action.COMPUTES, _WRITES_SELF),
    (matching("T detach"), Action.VIEWS, None),
    (matching("new_empty"), Action.ALLOCATES, None),
    (matching("copy_ fill_ zero_ random_ uniform_ normal_ exponential_ new_*"), Action.FILLS, None),
    (matching("astype clone contiguous __invert__ __round__"), Action.COMPUTES, None),
    (matching("__*div__ __*shift__ __[ir]or__ __[ir]xor__ __[ir]and__"), Action.COMPUTES, None),
)


def install(recorder: Recorder, apis: ApiTable) -> None:
    operators: dict[object, Operator] = {}
    for name in dir(ms.Tensor):
        rule = next((rule for rule in _METHODS if rule[0].match(name)), None)
        if rule is None:
            continue
        method = getattr(ms.Tensor, name)
        method = method.fget if isinstance(method, property) else method
        is_slot = isinstance(method, types.WrapperDescriptorType) and name.endswith("etitem__")
        if (is_slot or isinstance(method, INTERCEPTABLE)) and method not in apis:
            operators[method] = Operator(f"Op.Tensor.{name}", *rule[1:])
    for method in operators:
        recorder.watch_operator(method, operators.get, False)
    recorder.watch_operator(vars(ms.common._Function)["apply"].__func__, identify_function, True)
