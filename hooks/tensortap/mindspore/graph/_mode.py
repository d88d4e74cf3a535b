"""Finds out how MindSpore runs the job, and what can't be dumped in that mode."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import mindspore

from tensortap._native import Level, Task
from tensortap.mindspore._internals import executor, jit


def device() -> str:
    return str(mindspore.get_context("device_target"))


NEEDS_PYNATIVE = (
    "The monitor and the gradient probe need PyNative mode. In graph mode, record gradients with "
    "tensortap.mindspore.save and save_grad."
)


def is_graph_mode() -> bool:
    mode = mindspore.context._get_mode()
    return bool(mode == mindspore.GRAPH_MODE) and os.getenv("MS_JIT") != "0"


def uses_graph_engine(jit_config: Mapping[str, Any] | None = None) -> bool:
    """Return whether CANN runs whole graphs. On other devices, even O2 runs kernel by kernel."""
    if device() != "Ascend":
        return False
    config = {**mindspore.context.get_jit_config(), **(jit_config or {})}
    level = config.get("jit_level") or mindspore.get_context("jit_level")
    if not level:
        chip = mindspore._c_expression.MSContext.get_instance().get_ascend_soc_version()
        level = "O2" if chip == "ascend910" else "O0"
    return level == "O2" or config.get("backend") == "GE"


def has_compiled_graphs() -> bool:
    return bool(jit.function_phases or jit.ms_compile_cache)


def wait_for_graphs() -> None:
    executor.sync()


def why_cells_cannot_be_probed(jit_config: Mapping[str, Any] | None = None) -> str | None:
    if uses_graph_engine(jit_config):
        return (
            "Level L0 can't see cells in a graph at jit_level O2, or with the backend GE. "
            "Use jit_level O0 or O1, or level L2."
        )
    parallel_mode = mindspore.get_auto_parallel_context("parallel_mode")
    if parallel_mode in {"semi_auto_parallel", "auto_parallel"}:
        return (
            f"Level L0 can't see cells in a graph under {parallel_mode}, where its probes would "
            "add collectives. Use level L2."
        )
    if os.getenv("MS_COMPILER_CACHE_ENABLE") == "1" or mindspore.get_context(
        "enable_compile_cache"
    ):
        return (
            "Level L0 can't see cells in a graph while the compile cache is on. "
            "Unset MS_COMPILER_CACHE_ENABLE, or use level L2."
        )
    return None


def why_unsupported(level: Level, task: Task, *, has_scope: bool, names_api: bool) -> str | None:
    if level == Level.KERNELS:
        return _why_no_kernels(task, names_api=names_api)
    if not is_graph_mode():
        return None
    if task == Task.GRAD_PROBE:
        return NEEDS_PYNATIVE
    if level == Level.STATE:
        return None
    if level == Level.DEBUG:
        return (
            "Level debug needs the debugger's save() to run in Python, which does not happen in "
            "graph mode. Use tensortap.mindspore.save and save_grad in the graph, or use PyNative "
            "mode."
        )
    if level != Level.MODULES:
        name = "L1" if level == Level.APIS else "mix"
        return (
            f"Level {name} records API calls, and graph mode makes none. "
            "Use level L0 for cells or L2 for kernels, or PyNative mode."
        )
    if has_scope:
        return (
            '"scope" selects the calls between two others, but in graph mode the compiler chooses '
            'the order of calls. Name the cells in "list" instead.'
        )
    return why_cells_cannot_be_probed()


def _why_no_kernels(task: Task, *, names_api: bool) -> str | None:
    if names_api and is_graph_mode():
        return (
            '"list" names an API call, and graph mode makes none. Name kernels instead, such as '
            '"MatMul", or use PyNative mode.'
        )
    if names_api and device() != "Ascend":
        return (
            f"Level L2 for one API call needs an Ascend NPU, and the device is {device()}. "
            "Use level L1, or name the kernels of compiled graphs."
        )
    if task == Task.OVERFLOW_CHECK and not (is_graph_mode() and uses_graph_engine()):
        return (
            "The task overflow_check at level L2 needs graph mode at jit_level O2 on an Ascend "
            "NPU. Use level L0 instead, or use the task statistics and run `tensortap status` to "
            "see the first NaN."
        )
    return None
