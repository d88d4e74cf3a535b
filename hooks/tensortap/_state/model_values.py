"""Chooses which of a model's inputs and outputs to measure, so that the cost stays small."""

from __future__ import annotations

import collections
from typing import Any

from tensortap._core.native_callbacks import NativeCallbacks
from tensortap._core.values import Kind

MAX_VALUES = 1024
_MAX_DEPTH = 16
CACHE_NAMES = ("cache", "caches", "cache_params", "past_key_value", "past_key_values", "mems")
_CACHE_AXES = 4  # A cache has the axes batch, head, token and channel.
_TENSOR_KINDS = (Kind.PLAIN_TENSOR, Kind.TENSOR_SUBCLASS)


class Selection:
    """Copies the containers of one entry's values, with None in place of what is left out.

    A cache of keys and values is left out, because generation would read all of it for each token.
    """

    def __init__(self, callbacks: NativeCallbacks) -> None:
        self.tensors: list[Any] = []
        self.left_out: list[str] = []  # These are paths, such as "kwargs.past_key_values".
        self._callbacks = callbacks
        self._room = MAX_VALUES

    def of(self, value: Any, path: str, depth: int = 0) -> object:
        if value is None or type(value) in {bool, int, float, str}:
            return value
        if path.endswith(CACHE_NAMES) or depth > _MAX_DEPTH or self._is_cache(value):
            self.left_out.append(path)
            return None
        kind = self._kind(value)
        if kind == Kind.EXPANDED:
            value, kind = self._callbacks.expand(value), Kind.MAPPING
        elif issubclass(type(value), collections.UserDict):  # A tokenizer's result is one.
            value, kind = value.data, Kind.MAPPING
        if kind in _TENSOR_KINDS:
            self.tensors.append(value)
        if kind not in {Kind.MAPPING, Kind.SEQUENCE}:
            return value
        if len(value) > self._room:
            self.left_out.append(path)
            return None
        self._room -= len(value)
        if kind == Kind.MAPPING:
            items = dict.items(value)
            return {key: self.of(item, f"{path}.{key}", depth + 1) for key, item in items}
        return [self.of(item, f"{path}.{n}", depth + 1) for n, item in enumerate(value)]

    def _kind(self, value: object) -> Kind:
        return self._callbacks.classify(type(value))

    def _is_cache(self, value: Any) -> bool:
        """Recognise a tuple that has a tuple of keys and values for each of several layers."""
        return (
            type(value) is tuple
            and len(value) > 1
            and all(type(layer) is tuple and len(layer) > 1 for layer in value)
            and all(
                self._kind(each) in _TENSOR_KINDS and each.ndim == _CACHE_AXES
                for layer in value
                for each in layer
            )
        )
