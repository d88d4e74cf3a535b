"""Intercepts MindSpore's compilations, both of Cells in graph mode and of jit functions."""

from __future__ import annotations

import copy
import dataclasses
import threading
from collections.abc import Callable, Mapping
from typing import Any

from mindspore import _c_expression
from mindspore.common.seed import _KERNEL_SEED


@dataclasses.dataclass
class Compile:
    """Represents a request to compile one graph. MindSpore gets the graph from the last `run`."""

    subject: object  # This is a Cell or a function.
    phase: str
    jit_config: Mapping[str, Any]
    _executor: Any
    _compile: Callable[[], bool]
    _seeds: object = None
    result: bool = False

    def run(self) -> None:
        if self._seeds is None:
            self._seeds = copy.deepcopy(_KERNEL_SEED)
        else:
            self._executor.del_net_res(None, {self.phase})
            # Random operators inside the graph drew seeds in the last compilation, so undo that.
            _KERNEL_SEED.clear()
            _KERNEL_SEED.update(copy.deepcopy(self._seeds))
        self.result = self._compile()

    def text(self) -> str:
        return str(_c_expression.dump_func_graph(self._executor.get_func_graph(self.phase)))


class _Interception(threading.local):
    # This is set on the class, so that all threads share it.
    handle: Callable[[Compile], None] | None = None
    is_installed = False
    is_compiling = False


_state = _Interception()


def intercept(handle: Callable[[Compile], None] | None) -> None:
    """Have `handle` run each compilation from now on. None ends the interception."""
    _Interception.handle = None if handle is None else staticmethod(handle)
    if handle is not None and not _Interception.is_installed:
        _Interception.is_installed = True
        for executor in (_c_expression.GraphExecutor_, _c_expression.JitExecutor_):
            executor.compile = _intercepted(executor.compile)


def _intercepted(original: Callable[..., bool]) -> Callable[..., bool]:
    def compile_graph(executor: Any, *arguments: Any, **keywords: Any) -> bool:
        handle = _state.handle
        match arguments:
            case (subject, _, _, str(phase), jit_config) if handle and not _state.is_compiling:
                request = Compile(
                    subject, phase, jit_config, executor, lambda: original(executor, *arguments)
                )
                _state.is_compiling = True
                try:
                    handle(request)
                finally:
                    _state.is_compiling = False
                return request.result
        return original(executor, *arguments, **keywords)

    return compile_graph
