"""Decides which functions are APIs, and the name under which each call is recorded.

msprobe replaces attributes, so its names follow how a call is spelt. `F.conv2d` and `torch.conv2d`
are one function with two names. `x.neg()` is recorded, but `-x` is not, and neither is a name that
was imported before the debugger was made. We intercept the functions themselves, and look at each
call site once to give the same names, so that our dumps line up with msprobe's. A call that msprobe
would miss gets a name that begins with "Op.", which makes it an extra call.
"""

from __future__ import annotations

import builtins
import dataclasses
import enum
import inspect
import itertools
import sys
import types
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from tensortap._core import bytecode, collective_wrapper

if TYPE_CHECKING:
    from tensortap._native import Recorder

EXTRA_PREFIX = "Op."  # hooks/native/calls/api_calls.cc looks for this.
INTERCEPTABLE = (types.FunctionType, types.BuiltinFunctionType, types.MethodDescriptorType)

# These special methods are from Python 2, and no syntax calls them any more.
_PYTHON2_SPECIAL_METHODS = frozenset({"__div__", "__rdiv__", "__idiv__", "__nonzero__"})


class Behaviour(enum.IntEnum):
    """hooks/native/calls/api_calls.h has the same numbers."""

    ORDINARY = 0
    RETURNS_UNINITIALISED = 1
    COLLECTIVE = 2
    RETURNING_COLLECTIVE = 3
    CALLS_RECEIVER = 4


@dataclasses.dataclass(frozen=True)
class Binding:
    """A place where a function can be found. Without a `name`, msprobe misses calls through it."""

    owner: object
    attribute: str
    name: str | None

    @property
    def call_name(self) -> str:
        return self.name or f"{EXTRA_PREFIX}Tensor.{self.attribute}"


@dataclasses.dataclass
class Api:
    function: Callable[..., object]
    behaviour: Behaviour
    bindings: list[Binding] = dataclasses.field(default_factory=list)

    @property
    def is_method(self) -> bool:
        return isinstance(self.bindings[0].owner, type)

    @property
    def usual_name(self) -> str:
        return self.bindings[0].call_name

    def name_for_syntax(self) -> str:
        """Return the name when an operator or a built-in such as `abs` makes the call."""
        for binding in self.bindings:
            if (
                binding.attribute.endswith("__")
                and binding.attribute not in _PYTHON2_SPECIAL_METHODS
            ):
                return binding.call_name
        return self.usual_name


class ApiTable:
    def __init__(self) -> None:
        self._apis: dict[int, Api] = {}
        # A namespace keeps its order, so its size now will later show which names were already
        # there.
        self._early_sizes = {
            id(namespace): len(namespace)
            for module in list(sys.modules.values())
            if isinstance(module, types.ModuleType)
            for namespace in [object.__getattribute__(module, "__dict__")]
        }

    def add(
        self, owner: object, attribute: str, name: str, behaviour: Behaviour = Behaviour.ORDINARY
    ) -> bool:
        """Make `owner.attribute` an API, if it exists and can be intercepted.

        The first name that a function is given becomes its usual name.
        """
        function = collective_wrapper.original(getattr(owner, attribute, None))
        if not isinstance(function, INTERCEPTABLE) and behaviour != Behaviour.CALLS_RECEIVER:
            return False
        api = self._apis.setdefault(id(function), Api(function, behaviour))
        api.bindings.append(Binding(owner, attribute, name))
        return True

    def __contains__(self, function: object) -> bool:
        return id(function) in self._apis

    def collectives(self) -> list[Api]:
        kinds = (Behaviour.COLLECTIVE, Behaviour.RETURNING_COLLECTIVE)
        return [api for api in self._apis.values() if api.behaviour in kinds]

    def operators(self) -> dict[str, Binding]:
        """Return the binding of each ordinary API, by name. Collectives are left out."""
        ordinary = (api for api in self._apis.values() if api.behaviour == Behaviour.ORDINARY)
        return {each.name: each for api in ordinary for each in api.bindings if each.name}

    def add_tensor_aliases(self, owner: type) -> None:
        """Add the tensor class's other attributes that refer to APIs, which msprobe misses."""
        for attribute in dir(owner):
            api = self._apis.get(id(inspect.getattr_static(owner, attribute, None)))
            if api is not None and all(known.attribute != attribute for known in api.bindings):
                api.bindings.append(Binding(owner, attribute, None))

    def install(self, recorder: Recorder) -> None:
        for api in self._apis.values():
            if api.behaviour == Behaviour.CALLS_RECEIVER:
                recorder.watch_api(type(api.function).__call__, None, api.behaviour)
                continue
            unambiguous = api.is_method and len(api.bindings) == 1
            recorder.watch_api(api.function, api.usual_name if unambiguous else None, api.behaviour)

    def name_call(self, frame: types.FrameType | None, function: object) -> str:
        """Return the name of the call of `function` that `frame` is making."""
        api = self._apis[id(function)]
        if frame is None:
            return api.usual_name
        callee = bytecode.callee_at(frame.f_code, frame.f_lasti)
        if callee is None:
            return api.name_for_syntax()
        found = _resolve(callee, frame.f_globals)
        if found is None:
            return self._name_by_spelling(api, callee, frame)
        namespace, value = found
        if value is not function:
            return api.name_for_syntax()
        attribute = callee.names[-1]
        for binding in api.bindings:
            if (
                binding.attribute == attribute
                and getattr(binding.owner, "__dict__", None) is namespace
            ):
                return binding.call_name
        is_early = self._was_bound_early(namespace, attribute)
        return EXTRA_PREFIX + api.usual_name if is_early else api.usual_name

    def _name_by_spelling(self, api: Api, callee: bytecode.Callee, frame: types.FrameType) -> str:
        *path, attribute = callee.names or ("",)
        bindings = [binding for binding in api.bindings if binding.attribute == attribute]
        for binding in bindings:
            if getattr(binding.owner, "__name__", "").rpartition(".")[2] in path[-1:]:
                return binding.call_name
        if bindings:
            return bindings[0].call_name
        if path == ["self"] and self._is_early_default(api.function, frame):
            return EXTRA_PREFIX + api.usual_name
        return api.usual_name

    def _was_bound_early(self, namespace: Mapping[str, Any], name: str) -> bool:
        size = self._early_sizes.get(id(namespace))
        if size is None:
            return False
        return name not in namespace or name in list(itertools.islice(namespace, size))

    def _is_early_default(self, function: object, frame: types.FrameType) -> bool:
        """Return whether the caller's class took `function` from a default, as in `act=F.relu`."""
        for name, value in list(frame.f_globals.items()):
            if not issubclass(type(value), type):
                continue
            method = vars(value).get(frame.f_code.co_name)
            if getattr(method, "__code__", None) is frame.f_code:
                defaults = getattr(vars(value).get("__init__"), "__defaults__", None) or ()
                is_default = any(default is function for default in defaults)
                return is_default and self._was_bound_early(frame.f_globals, name)
        return False


def _resolve(
    callee: bytecode.Callee, namespace: Mapping[str, Any]
) -> tuple[Mapping[str, Any], object] | None:
    """Look up a dotted name through modules only, and return the last namespace and the value."""
    if not callee.begins_with_global:
        return None
    first, *attributes = callee.names
    if first not in namespace:
        namespace = vars(builtins)
    value = namespace.get(first)
    for attribute in attributes:
        if not issubclass(type(value), types.ModuleType):
            return None
        namespace, value = vars(value), getattr(value, attribute, None)
    return None if value is None else (namespace, value)
