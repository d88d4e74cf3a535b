"""Chooses the part of each tensor that the config's `slice` and `request_id` keep."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from tensortap._core.host_settings import Slice
from tensortap._core.kits import TensorKit
from tensortap._core.native_callbacks import Cut
from tensortap._errors import UsageError


def rows_of_request(request_id: str, scheduled_tokens: object) -> Slice | None:
    """Return the request's rows in a batch that holds each request's tokens in turn.

    Return None if the batch has no token of that request.
    """
    if not isinstance(scheduled_tokens, Mapping) or not all(
        hasattr(count, "__index__") and count >= 0 for count in scheduled_tokens.values()
    ):
        raise UsageError(
            f"scheduled_tokens is {scheduled_tokens!r}. Pass a dict that maps each request's id to "
            "its number of tokens."
        )
    total, rows = 0, range(0)
    for request, count in scheduled_tokens.items():
        begin, total = total, total + operator.index(count)
        if str(request) == request_id:
            rows = range(begin, total)
    return Slice(dim=0, begin=rows.start, end=rows.stop, size=total) if rows else None


def cut_by(slices: Sequence[Slice], kit: TensorKit) -> Cut:
    """Return the Cut that applies these slices. Of two that apply to one axis, the later counts."""

    def cut(tensor: Any, shape: tuple[int, ...]) -> tuple[tuple[int, ...], object] | None:
        index = [slice(None)] * len(shape)
        for each in slices:
            if each.dim < len(shape) and each.size in {None, shape[each.dim]}:
                index[each.dim] = slice(each.begin, each.end)
        kept = tuple(len(range(size)[part]) for size, part in zip(shape, index, strict=True))
        if kept == shape:
            return None
        with kit.unobserved():
            return kept, None if tensor is None else tensor.detach()[tuple(index)]

    return cut
