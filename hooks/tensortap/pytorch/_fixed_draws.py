"""Makes each call of a sampling function start from the seed, for seed_all(is_enhanced=True).

Two ports of a model often draw in a different order, or a different number of times. With this,
a call's result no longer depends on the calls before it.
"""

from __future__ import annotations

import functools
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

# These methods of a generator draw nothing.
_BOOKKEEPING = ("seed", "getstate", "setstate", "get_state", "set_state")


def fix_draws(seed: int) -> None:
    _Seed.value = seed
    _wrap_samplers()


class _Seed:
    value = 0


@functools.cache
def _wrap_samplers() -> None:
    libraries: list[tuple[Any, Callable[[int], object]]] = [(random, random.seed)]
    if (numpy := sys.modules.get("numpy.random")) is not None:
        libraries.append((numpy, numpy.seed))
    for library, reseed in libraries:
        generator = library.random.__self__
        for name, function in list(vars(library).items()):
            if getattr(function, "__self__", None) is generator and name not in _BOOKKEEPING:
                setattr(library, name, _reseeding(function, reseed))
    for owner, name in _torch_samplers():
        setattr(owner, name, _reseeding(getattr(owner, name), torch.manual_seed))


def _torch_samplers() -> Iterator[tuple[object, str]]:
    """Yield the functions and methods that can be given a generator, which dropout can't."""
    names = {
        schema.name.removeprefix("aten::")
        for schema in torch._C._jit_get_all_schemas()
        if schema.name.startswith("aten::")
        and any(argument.name == "generator" for argument in schema.arguments)
    }
    # Older versions of torch take no generator in these.
    names |= {f"{name}_like" for name in names}
    for owner in (torch, torch.Tensor):
        yield from ((owner, name) for name in sorted(names.intersection(dir(owner))))


def _reseeding(function: Callable[..., Any], reseed: Callable[[int], object]) -> Callable[..., Any]:
    @functools.wraps(function)
    def draw_from_seed(*args: Any, **kwargs: Any) -> Any:
        reseed(_Seed.value)
        try:
            return function(*args, **kwargs)
        finally:
            reseed(_Seed.value)

    return draw_from_seed
