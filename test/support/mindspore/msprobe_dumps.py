"""Finds where a dump of ours differs from msprobe's, beyond what docs/guides/mindspore.md lists."""

import json
import math
import re

import numpy as np


def differences(expected, actual):
    """Yields a sentence for each difference between msprobe's dump path and ours."""
    folders = [
        sorted(str(p.relative_to(root)) for p in root.glob("step*/rank*"))
        for root in (expected, actual)
    ]
    if folders[0] != folders[1] or not folders[0]:
        yield f"folders: {folders}"
        return
    for folder in folders[0]:
        for difference in _in_folder(expected / folder, actual / folder):
            yield f"{folder}: {difference}"


def _in_folder(expected, actual):
    name = "debug" if (expected / "debug.json").exists() else "dump"
    theirs, ours = (_read(folder, name) for folder in (expected, actual))
    for key in ("task", "level", "framework"):
        yield from _in_value(theirs[key], ours[key], key)
    theirs = {k: v for k, v in theirs["data"].items() if not _is_artefact(k, v)}
    ours = {k: v for k, v in ours["data"].items() if not _is_jit_backward(k)}
    if theirs.keys() != ours.keys():
        yield _unshared(theirs, ours)
    elif _order(theirs) != _order(ours):
        pairs = zip(_order(theirs), _order(ours), strict=True)
        yield f"order: {next(pair for pair in pairs if pair[0] != pair[1])}"
    for key in theirs.keys() & ours.keys():
        yield from _in_value(theirs[key], ours[key], key)
    yield from _in_tensor_files(expected / "dump_tensor_data", actual / "dump_tensor_data")
    if name == "dump":
        parents = (_read(folder, "construct") for folder in (expected, actual))
        yield from _in_value(*parents, "construct")
        lines = (_innermost_lines(_read(folder, "stack")) for folder in (expected, actual))
        yield from _in_value(*lines, "stack")


def _read(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


def _unshared(theirs, ours):
    return f"only theirs: {theirs.keys() - ours.keys()}; only ours: {ours.keys() - theirs.keys()}"


def _order(records):
    """A cast that returns a leaf has no node of its own, and so no place."""
    cast = re.compile(r"(Tensor\.to|.*\.Cast)\.\d+\.backward")
    return [name for name in records if not cast.fullmatch(name)]


def _is_jit_backward(name):
    return name.startswith("Jit.") and name.endswith(".backward")


def _is_artefact(name, record):
    """Says whether a record is an unfilled placeholder or a Jit backward without gradients."""
    is_placeholder = name.endswith("parameters_grad") and all(v == [None] for v in record.values())
    return is_placeholder or _is_jit_backward(name)


def _innermost_lines(stacks):
    return {
        call: next(frame for frame in frames if "scenarios.py" in frame).partition("scenarios.py")[
            2
        ]
        for calls, frames in stacks.values()
        for call in calls
    }


def _in_tensor_files(expected, actual):
    theirs, ours = ({file.name for file in folder.glob("*")} for folder in (expected, actual))
    if theirs != ours:
        yield f"files only theirs: {theirs - ours}; only ours: {ours - theirs}"
    for name in theirs & ours:
        first, second = np.load(expected / name), np.load(actual / name)
        is_alike = first.dtype == second.dtype and first.shape == second.shape
        if not (is_alike and np.allclose(first, second, 1e-5, 1e-7, equal_nan=True)):
            yield f"{name} holds other values"


def _in_value(theirs, ours, where):
    if isinstance(theirs, dict) and isinstance(ours, dict):
        ours = {key: value for key, value in ours.items() if key != "tensortap"}
        if theirs.keys() != ours.keys():
            yield f"{where}: {_unshared(theirs, ours)}"
        # msprobe rounds a sum to the tensor's dtype, and a mean may cancel to rounding noise.
        rounding = 2e-3 if theirs.get("dtype") == "Float16" else 1e-5
        scale = max((abs(theirs.get(key) or 0) for key in ("Max", "Min")), default=0)
        for key in theirs.keys() & ours.keys():
            if key in {"Max", "Min", "Mean", "Norm"} and _is_close(
                theirs[key], ours[key], rounding, scale
            ):
                continue
            yield from _in_value(theirs[key], ours[key], f"{where}.{key}")
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        for index, pair in enumerate(zip(theirs, ours, strict=True)):
            yield from _in_value(*pair, f"{where}.{index}")
    elif theirs != ours or type(theirs) is not type(ours):
        yield f"{where}: theirs {str(theirs)[:150]}, ours {str(ours)[:150]}"


def _is_close(theirs, ours, rounding, scale):
    if not isinstance(theirs, float) or not isinstance(ours, float):
        return False
    margin = rounding * scale if math.isfinite(scale) else 0
    return (math.isnan(theirs) and math.isnan(ours)) or math.isclose(
        theirs, ours, rel_tol=rounding, abs_tol=margin
    )
