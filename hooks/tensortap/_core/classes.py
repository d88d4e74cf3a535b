"""Finds the subclasses and the instances of a class."""

from __future__ import annotations

import gc
from typing import Any


def with_subclasses(*kinds: type) -> list[Any]:
    """Return these classes and all that derive from them, each once."""
    found = dict.fromkeys(kinds)
    unvisited = list(found)
    while unvisited:
        new = [each for each in type.__subclasses__(unvisited.pop()) if each not in found]
        found.update(dict.fromkeys(new))
        unvisited += new
    return list(found)


def instances_of(*kinds: type) -> list[object]:
    """Search the heap, which takes up to a second."""
    # isinstance is avoided, because it would run the code of proxy objects.
    return [each for each in gc.get_objects() if issubclass(type(each), kinds)]
