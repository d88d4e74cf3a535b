"""Supplies the autograd features that hooks/native/autograd needs and MindSpore lacks."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import mindspore as ms
from mindspore import mint, ops
from mindspore.common import hook_handle

from tensortap.mindspore._internals import executor, jit, native

_LEAF = 2**64 - 1
_MAY_BE_SHARED = 2**62  # NativeCallbacks.node_key defines this bit.
# These methods of the executor run a backward pass. MindSpore 2.7 uses the second for `has_aux`.
PASS_METHODS = tuple(name for name in ("grad", "grad_aux") if hasattr(jit._PyNativeExecutor, name))


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Keep our own operations out of the user's graph."""
    was_enabled = executor.enable_grad()
    executor.set_enable_grad(False)
    try:
        yield
    finally:
        executor.set_enable_grad(was_enabled)


@contextlib.contextmanager
def keeping_compiled_graphs() -> Iterator[None]:
    """Keep the removal of hooks from changing the version in each compiled graph's cache key."""
    version = hook_handle._HOOK_VERSION
    try:
        yield
    finally:
        hook_handle._HOOK_VERSION = version


def add_gradients(first: Any, second: Any) -> object:
    with unobserved():
        return None if first is None else mint.add(first, second)


def node_key(node: Any) -> int:
    if (number := node._sequence_nr()) != _LEAF:
        return number  # type: ignore[no-any-return]
    if hasattr(node, "_unique_id"):
        return node._unique_id() | 2**63  # type: ignore[no-any-return]
    # Before MindSpore 2.8, a leaf has only a name, and many parameters are named "weight".
    return hash(node.name()) | 2**63 | _MAY_BE_SHARED


class SequenceProbe:
    """Returns the next sequence number.

    MindSpore doesn't expose it, so this makes an unused view.
    """

    def __init__(self) -> None:
        self._leaf: Any = None

    def __call__(self) -> int:
        if self._leaf is None:
            self._leaf = ms.Parameter(ms.Tensor([0.0]), name="tensortap_probe")
        node = ops.reshape(self._leaf, (1,))._grad_node
        return 0 if node is None else node._sequence_nr() + 1


class LeafWatch:
    def __init__(
        self, tensor: Any, hook: Callable[[Any], None], watches: dict[LeafWatch, None]
    ) -> None:
        self.tensor = tensor
        self.hook = hook
        self._watches = watches

    def remove(self) -> None:
        self._watches.pop(self, None)


class _Pass:
    def __init__(self, number: int) -> None:
        self.number = number
        self.at_end: list[Callable[[], object]] = []


class BackwardPasses:
    """Tracks which backward pass is running, and hooks leaves only during a pass.

    The compiler builds a leaf's hooks into each graph that uses the leaf. At any other time, our
    hooks would cause a recompilation, which would fail on them.
    """

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._local = threading.local()
        self._watches: dict[LeafWatch, None] = {}
        self._hook_ids: dict[LeafWatch, int] = {}
        self._running: list[_Pass] = []
        for name in PASS_METHODS:
            run = getattr(jit._PyNativeExecutor, name)
            setattr(jit._PyNativeExecutor, name, self._as_pass(run))

    def current(self) -> int:
        running = self._innermost()
        return -1 if running is None else running.number

    @property
    def depth(self) -> int:
        """How many passes are running. Recomputation runs one inside another."""
        return len(self._running)

    def at_end(self, action: Callable[[], object]) -> None:
        if (running := self._innermost()) is not None:
            running.at_end.append(action)

    def watch_leaf(self, tensor: Any, hook: Callable[[Any], None]) -> LeafWatch:
        watch = LeafWatch(tensor, hook, self._watches)
        self._watches[watch] = None
        if self._running:
            self._hook(watch)
        return watch

    def watch(self, tensor: Any, hook: Callable[[Any], None]) -> Callable[[], None] | None:
        node, slot = tensor._grad_node, tensor._output_index
        if node is None:
            return None
        if node.is_leaf():
            return self.watch_leaf(tensor, hook).remove
        handle = node.register_prehook(lambda gradients: hook(gradients[slot]))
        return keeping_compiled_graphs()(handle.remove)  # type: ignore[no-any-return]

    def _as_pass(self, run: Callable[..., object]) -> Callable[..., object]:
        @functools.wraps(run)
        def run_as_pass(*args: Any, **kwargs: Any) -> object:
            with self._pass():
                return run(*args, **kwargs)

        return run_as_pass

    def _innermost(self) -> _Pass | None:
        # A device's pass may call hooks from a thread of its own.
        own: _Pass | None = getattr(self._local, "running", None)
        return own or next(reversed(self._running), None)

    @contextlib.contextmanager
    def _pass(self) -> Iterator[None]:
        running, outer = _Pass(next(self._numbers)), getattr(self._local, "running", None)
        self._local.running = running
        self._running.append(running)
        try:
            for watch in list(self._watches):
                self._hook(watch)
            yield
        finally:
            self._local.running = outer
            self._running.remove(running)
            while self._hook_ids and not self._running:
                native.TensorPy.remove_hook(self._hook_ids.popitem()[1])
            for action in running.at_end:
                action()

    def _hook(self, watch: LeafWatch) -> None:
        # Parameter.register_hook is avoided, because it makes every jit function compile again.
        if watch not in self._hook_ids and watch.tensor._requires_grad:
            self._hook_ids[watch] = native.TensorPy.register_hook(watch.tensor, watch.hook)
