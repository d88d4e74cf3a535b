"""Writes a script that reproduces one call with nothing but its framework and NumPy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensortap._tools import permissions
from tensortap._tools.accuracy.calls import DumpedCall
from tensortap._tools.accuracy.runner import Arguments, Results, Runner
from tensortap._tools.accuracy.values import Array, Constant, Device, Numbers

_HEAD = """\
# Makes one call again, and compares it with what the CPU gave in higher precision.
# Its tensors are in the .npz file beside it. It exits with 1 if a result is off by over TOLERANCE.
import sys
from pathlib import Path

import numpy as np
{imports}

NAME = {name}
TOLERANCE = {tolerance}  # As a share of the reference's largest element.
data = np.load(Path(__file__).with_suffix(".npz"))
"""

_BODIES = {
    "pytorch": """\
DEVICE = sys.argv[1] if len(sys.argv) > 1 else {device}
if DEVICE.startswith("npu"):
    import torch_npu  # noqa: F401
inputs = []


def tensor(key, dtype, requires_grad=False):
    made = torch.from_numpy(data[key]).to(dtype).to(DEVICE).requires_grad_(requires_grad)
    inputs.extend([made] * requires_grad)
    return made.clone()


def numbers(made):
    return torch.as_tensor(made).detach().cpu().double().numpy()


result = {call}
outputs = list(result) if isinstance(result, (tuple, list)) else [result]
roots = [(out, f"upstream{{at}}") for at, out in enumerate(outputs) if f"upstream{{at}}" in data]
roots = [(out, tensor(key, out.dtype)) for out, key in roots if out.requires_grad]
gradients = []
if roots:
    outs, given = zip(*roots)
    gradients = torch.autograd.grad(outs, inputs, given, allow_unused=True)
""",
    "mindspore": """\


def tensor(key, dtype, requires_grad=False):
    if requires_grad and key in inputs:
        return inputs[key]
    made = mindspore.Tensor(data[key]).astype(dtype)
    return inputs.setdefault(key, made) if requires_grad else made


def numbers(made):
    return made.float().asnumpy() if made.dtype == mindspore.bfloat16 else made.asnumpy()


def call():
    result = {call}
    return list(result) if isinstance(result, (tuple, list)) else [result]


def weighted_sum(*tensors):
    inputs.update(zip(list(inputs), tensors))
    roots = ((out, f"upstream{{at}}") for at, out in enumerate(call()))
    return sum((out * tensor(key, out.dtype)).sum() for out, key in roots if key in data)


inputs = {{}}
outputs, gradients = call(), []
if inputs and "upstream0" in data:
    gradients = mindspore.grad(weighted_sum, tuple(range(len(inputs))))(*inputs.values())
    gradients = gradients if isinstance(gradients, tuple) else [gradients]
""",
}

_TAIL = """
found = {f"output{at}": numbers(each) for at, each in enumerate(outputs) if f"output{at}" in data}
found.update({f"gradient{at}": numbers(g) for at, g in enumerate(gradients) if g is not None})
found.update({key: data[key] for key in data if key.startswith("recorded_")})
is_off = False
for key, got in found.items():
    if key.removeprefix("recorded_") not in data:
        continue
    want = data[key.removeprefix("recorded_")].astype(np.float64)
    if want.shape != got.shape:
        share = np.inf
    else:
        is_same = (want == got) | (np.isnan(want) & np.isnan(got))
        with np.errstate(invalid="ignore"):
            error = np.nan_to_num(np.abs(got - want), nan=np.inf)[~is_same].max(initial=0)
        share = error / (np.abs(want[np.isfinite(want)]).max(initial=0) or 1)
    print(f"{NAME} {key}: off by {share:.3g} of its largest element")
    is_off |= bool(share > TOLERANCE)
sys.exit(is_off)
"""
_TOLERANCES = {"bfloat16": 1e-2, "float16": 2e-3}


class Case(NamedTuple):
    arguments: Arguments
    upstream: Sequence[Array | None]
    reference: Results
    recorded: Sequence[Array] | None  # These are the outputs that the job itself got.


class _Speller:
    """Spells values as Python code. Text from the dump reaches the script only through `ascii`."""

    def __init__(self, home: str) -> None:
        self._home = home
        self.arrays: dict[str, Numbers] = {}
        self.dtypes: set[str] = set()

    def __call__(self, value: Any) -> str:
        if isinstance(value, Array):
            key = f"input{len(self.arrays)}"
            self.arrays[key] = value.values
            self.dtypes.add(value.dtype)
            return f'tensor("{key}", {self(Constant(value.dtype))}, {value.requires_grad})'
        if isinstance(value, Constant):
            is_renamed = (self._home, value.name) == ("mindspore", "bool")
            return f"{self._home}.{value.name}" + "_" * is_renamed
        if isinstance(value, tuple):
            return "(" + "".join(f"{self(item)}, " for item in value).rstrip() + ")"
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key!a}: {self(item)}" for key, item in value.items()) + "}"
        if isinstance(value, slice):
            return f"slice{self((value.start, value.stop, value.step))}"
        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        return "DEVICE" if isinstance(value, Device) else ascii(value)


def write(stem: Path, call: DumpedCall, runner: Runner, case: Case) -> None:
    spell = _Speller(runner.dtype_home)
    parts = [*map(spell, case.arguments.args)]
    parts += [f"**{spell(case.arguments.kwargs)}"] if case.arguments.kwargs else []
    lines = "".join(f"    {part},\n" for part in parts)
    head = _HEAD.format(
        imports=f"import {runner.dtype_home}",
        name=ascii(call.name),
        tolerance=max((_TOLERANCES.get(dtype, 1e-4) for dtype in spell.dtypes), default=1e-4),
    )
    body = _BODIES[runner.framework].format(
        device=ascii(runner.device_name), call=f"{runner.spelling(call.api)}(\n{lines})"
    )
    groups: dict[str, Sequence[Array | None]] = {
        "upstream": case.upstream,
        "output": case.reference.outputs,
        "gradient": case.reference.gradients or [],
        "recorded_output": case.recorded or [],
    }
    arrays: dict[str, Any] = {
        f"{prefix}{at}": array.values
        for prefix, group in groups.items()
        for at, array in enumerate(group)
        if array is not None
    }
    named: dict[str, Any] = spell.arrays | arrays
    np.savez(permissions.restricted(Path(f"{stem}.npz")), **named)
    permissions.restricted(Path(f"{stem}.py")).write_text(head + body + _TAIL)
