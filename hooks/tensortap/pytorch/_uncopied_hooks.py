"""Keeps the monitor's hooks out of a module's pickles and deep copies."""

from __future__ import annotations

import collections
from collections.abc import Callable, Collection
from typing import Any

import torch


def leave_out_of_copies(module: torch.nn.Module, hooks: Collection[object]) -> Callable[[], None]:
    """Hide these forward hooks and pre-hooks from copies. Return a function that undoes this."""
    tables: list[Any] = [module._forward_pre_hooks, module._forward_hooks]
    ours = {key for table in tables for key, hook in table.items() if hook in hooks}
    tables.append(module._forward_pre_hooks_with_kwargs)

    def reducer(table: Any) -> Callable[[int], object]:
        return lambda _protocol: (
            collections.OrderedDict,
            (),
            None,
            None,
            iter([item for item in table.items() if item[0] not in ours]),
        )

    # pickle and copy both look this method up on the instance. The tables are not replaced, because
    # the user's handles refer to them.
    for table in tables:
        table.__reduce_ex__ = reducer(table)

    def undo() -> None:
        for table in tables:
            vars(table).pop("__reduce_ex__", None)

    return undo
