"""Makes an API by replacing an attribute, which works for any callable."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any, cast

from tensortap import _native
from tensortap._core.apis import Behaviour

if TYPE_CHECKING:
    from tensortap._native import Recorder

_INHERITED = object()


@dataclasses.dataclass(frozen=True)
class Replacement:
    owner: object
    attribute: str
    name: str
    forwarder: Callable[..., object]
    original: object  # This is the value that the owner's namespace held, or _INHERITED.
    target: object  # The forwarder calls this.

    def install(self, recorder: Recorder) -> None:
        recorder.watch_api(self.forwarder, self.name, Behaviour.ORDINARY)

    def undo(self) -> None:
        _discount_forwarder(self.target, None)
        if self.original is _INHERITED:
            delattr(self.owner, self.attribute)
        else:
            setattr(self.owner, self.attribute, self.original)


def replace(owner: object, attribute: str, name: str) -> Replacement:
    """Put a plain Python function, which compilers can trace, in front of `owner.attribute`."""
    target: Any = getattr(owner, attribute)
    original = vars(owner).get(attribute, _INHERITED) if hasattr(owner, "__dict__") else target
    stored = inspect.getattr_static(owner, attribute, None) if isinstance(owner, type) else None
    if isinstance(stored, classmethod):
        target = stored.__func__

    @functools.wraps(target, updated=() if isinstance(target, type) else ("__dict__",))
    def forwarder(*args: object, **kwargs: object) -> object:
        return target(*args, **kwargs)

    if isinstance(stored, classmethod):
        setattr(owner, attribute, classmethod(forwarder))
    elif isinstance(owner, type) and (
        isinstance(stored, staticmethod) or not hasattr(stored, "__get__")
    ):
        setattr(owner, attribute, staticmethod(forwarder))
    else:
        setattr(owner, attribute, forwarder)
    _discount_forwarder(target, cast("FunctionType", forwarder).__code__)
    return Replacement(owner, attribute, name, forwarder, original, target)


def _discount_forwarder(target: object, code: CodeType | None) -> None:
    """Keep the forwarder's frames from counting towards the recursion limit.

    A recursive function would otherwise reach the limit twice as soon.
    """
    function = target.__func__ if isinstance(target, MethodType) else target
    if isinstance(function, FunctionType):
        _native.discount_forwarder(function, code)
