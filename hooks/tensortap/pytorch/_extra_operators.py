"""Finds the operators of the installed torch that msprobe leaves out, and has them recorded."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import torch

from tensortap._core.apis import ApiTable
from tensortap._core.operators import (
    Action,
    Args,
    ChooseAction,
    Kwargs,
    Operator,
    action_of_indexing,
    identify_function,
    matching,
)
from tensortap.pytorch import _schemas
from tensortap.pytorch._operators import QUERIES, operators_in

if TYPE_CHECKING:
    from tensortap._native import Recorder

# Leaving these alone keeps them fast. The other queries are told by their schemas, when called.
# The last operator has a patch for the manifest's note.
_NOT_INTERCEPTED = matching(
    f"{QUERIES} _is_zerotensor record_stream requires_grad_ retain_grad "
    "_transformer_encoder_layer_fwd"
)
_FUNCTION_HOMES = ("_VariableFunctions", "_nn", "_fft", "_special", "_linalg", "_sparse", "_nested")


def _action_of_type(args: Args, kwargs: Kwargs) -> Action | None:
    """Leave out `x.type()`, which only returns the type's name."""
    return Action.COMPUTES if args[1:] or kwargs else None


def _action_of_new(args: Args, _kwargs: Kwargs) -> Action:
    """Tell `x.new(2, 3)` from `x.new([2, 3])`."""
    takes_sizes = all(isinstance(each, (int, torch.Size)) for each in args[1:])
    return Action.ALLOCATES if takes_sizes else Action.IMPORTS


def _action_of_move(is_there: str) -> ChooseAction:
    def choose(args: Args, kwargs: Kwargs) -> Action:
        stays = len(args) == 1 and not kwargs and getattr(args[0], is_there)
        return Action.VIEWS if stays else Action.COMPUTES

    return choose


# These exist only in Python, so they have no schema.
_PYTHON_METHODS: dict[str, Action | ChooseAction] = {
    "__getitem__": action_of_indexing,
    "cpu": _action_of_move("is_cpu"),
    "cuda": _action_of_move("is_cuda"),
    "new": _action_of_new,
    "new_tensor": Action.IMPORTS,
    "type": _action_of_type,
    **dict.fromkeys(("__invert__", "__rand__", "apply_", "cdouble", "xpu"), Action.COMPUTES),
    **dict.fromkeys(("T", "mT", "H", "mH", "real", "imag", "data", "as_subclass"), Action.VIEWS),
}
_PYTHON_FUNCTIONS = {
    **dict.fromkeys(("tensor", "as_tensor", "asarray", "from_numpy", "frombuffer"), Action.IMPORTS),
    **dict.fromkeys(("dsmm", "hsmm", "saddmm", "spmm"), Action.COMPUTES),
}


def install(recorder: Recorder, apis: ApiTable, api_namespaces: Collection[str]) -> None:
    for callee, identify in _functions_and_methods():
        if callee not in apis:
            recorder.watch_operator(callee, identify, False)
    identify_overloads = functools.partial(_identify_overloads, api_namespaces)
    for kind in (torch._ops.OpOverloadPacket, torch._ops.OpOverload):
        recorder.watch_operator(kind.__call__, identify_overloads, True)
    # This class method is written in C in the newest versions of torch, and in Python in the rest.
    apply = vars(torch.autograd.Function)["apply"]
    recorder.watch_operator(getattr(apply, "__func__", apply), identify_function, True)


@functools.cache
def _functions_and_methods() -> list[tuple[object, Callable[[Any], Operator | None]]]:
    """Return each callee with a function that identifies it.

    The callees come from torch's C classes and modules, which no package can change.
    """
    aten = {name for name in operators_in("aten") if not _NOT_INTERCEPTED.match(name)}
    found: list[tuple[object, Callable[[Any], Operator | None]]] = []
    for name, method in vars(torch.Tensor.__mro__[1]).items():
        if name in _PYTHON_METHODS or (name in aten and type(method) is types.MethodDescriptorType):
            found.append((method, functools.partial(_identify, "Tensor", name)))
    for home in (getattr(torch._C, name, None) for name in _FUNCTION_HOMES):
        for name in (aten | _PYTHON_FUNCTIONS.keys()).intersection(dir(home)):
            if type(function := getattr(home, name)) is types.BuiltinFunctionType:
                found.append((function, functools.partial(_identify, "Torch", name)))
    return found


def _identify(prefix: str, name: str, _callee: object) -> Operator | None:
    full_name = f"Op.{prefix}.{name}"
    action = (_PYTHON_METHODS if prefix == "Tensor" else _PYTHON_FUNCTIONS).get(name)
    if action is not None:
        return Operator(full_name, action)
    return _schemas.describe(full_name, _schemas.of_packet(getattr(torch.ops.aten, name)))


def _identify_overloads(api_namespaces: Collection[str], called: Any) -> Operator | None:
    is_packet = isinstance(called, torch._ops.OpOverloadPacket)
    schemas = _schemas.of_packet(called) if is_packet else [called._schema]
    namespace, _, name = schemas[0].name.partition("::")
    operator = _schemas.describe(f"Op.{namespace}.{name}", schemas)
    if operator is not None and namespace in api_namespaces:
        return operator._replace(name=f"{namespace}.{name}", is_api=True)
    return operator
