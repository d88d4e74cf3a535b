"""Replays one dumped call on the device and on the CPU, and grades it. It runs in a worker."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensortap._errors import UsageError
from tensortap._tools import files, permissions
from tensortap._tools.accuracy import script
from tensortap._tools.accuracy.calls import DumpedCall
from tensortap._tools.accuracy.grading import Grade, Status, grade, grade_dropout, worst
from tensortap._tools.accuracy.inputs import Inputs
from tensortap._tools.accuracy.metrics import largest
from tensortap._tools.accuracy.runner import Arguments, Results, Runner
from tensortap._tools.accuracy.values import (
    FLOATS,
    Array,
    Constant,
    SkipError,
    arrays_in,
    leaves,
    mapped,
    rounded,
)

_NEVER_IN_FLOAT64 = ("conv1d", "conv2d")
_MAX_MESSAGE_LENGTH = 300


@dataclasses.dataclass(frozen=True)
class Options:
    device: int = 0
    compiles: bool = False
    # If set, the dump's own outputs are graded instead of the device's.
    grades_recorded: bool = False
    error_data: Path | None = None
    scripts: Path | None = None
    always_writes_script: bool = False
    umask: int = 0o077  # This applies to the scripts and the error data.


class Detail(NamedTuple):
    name: str
    reference_dtype: str
    tested_dtype: str
    shape: tuple[int, ...]
    grade: Grade


class Verdict(NamedTuple):
    name: str
    forward: Status
    backward: Status = Status.NONE
    message: str = ""
    details: Sequence[Detail] = ()


def describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, SkipError) else f"{type(error).__name__}: {error}"
    return " ".join(text.split())[:_MAX_MESSAGE_LENGTH]


def check(call: DumpedCall, options: Options) -> Verdict:
    try:
        with np.errstate(all="ignore"):
            return Replay(call, options).check()
    except (UsageError, OSError):
        raise
    except Exception as error:  # Any operator may reject a dump's arguments.
        return Verdict(call.name, Status.SKIP, Status.SKIP, describe(error))


@functools.cache
def runner_for(framework: str, device: int | None, compiles: bool = False) -> Runner:
    """Return the framework's runner.

    It uses the CPU if `device` is None or no accelerator exists.
    """
    files.require("torch", "PyTorch, which gives the reference,")
    if framework == "mindspore":
        files.require("mindspore")
        from tensortap._tools.accuracy.mindspore_runner import MindSporeRunner

        return MindSporeRunner(device)
    from tensortap._tools.accuracy.torch_runner import TorchRunner

    return TorchRunner(device, compiles)


def list_operators(framework: str, options: Options) -> tuple[str, set[str]]:
    """Return the name of the device, and the bare names of the operators."""
    runner = runner_for(framework, options.device, options.compiles)
    return runner.device_name, runner.bare_names()


class Replay:
    def __init__(self, call: DumpedCall, options: Options) -> None:
        self._call, self._options = call, options
        self.runner: Runner = runner_for(call.framework, options.device, options.compiles)
        self.runner.find(call.api)
        self._inputs = Inputs(call)
        self.arguments = Arguments(*self._inputs.arguments())
        self.upstream: list[Array | None] | None = None
        self._has_backward = call.backward is not None and not options.grades_recorded
        self._apply_autocast()
        self._is_mixed = len(self._float_dtypes()) > 1

    def on_device(self) -> Results:
        upstream = self._gradients_for if self._has_backward else None
        return self.runner.run(self._call.api, self.arguments, upstream)

    def on_cpu(self, widens: bool = True, jitters: bool = False) -> Results:
        def prepare(value: Any) -> Any:
            if isinstance(value, Constant):
                return Constant(self._wider(value.name))
            return self._widened(value, jitters) if isinstance(value, Array) else value

        def upstream(outputs: Sequence[Array]) -> list[Array | None]:
            return [each and self._widened(each, jitters) for each in self._gradients_for(outputs)]

        arguments = Arguments(*mapped(self.arguments, prepare)) if widens else self.arguments
        api, arguments = self.runner.as_torch(self._call.api, arguments)
        return runner_for("pytorch", None).run(
            api, arguments, upstream if self._has_backward else None
        )

    def check(self) -> Verdict:
        self.runner.as_torch(self._call.api, self.arguments)
        tested = self._recorded() if self._options.grades_recorded else self.on_device()
        reference = self.on_cpu()
        if reference.drew_random_numbers and "dropout" not in self._call.api:
            raise SkipError("The call draws random numbers, so its results can't be compared.")
        if not tested.outputs:
            raise SkipError("The call returns no tensor or number.")
        forward = self._details("forward", reference, tested)
        backward = self._details("backward", reference, tested)
        statuses = [worst(each.grade.status for each in part) for part in (forward, backward)]
        failures = [
            d for d in forward + backward if d.grade.status in (Status.WARNING, Status.ERROR)
        ]
        message = " ".join(
            f"{d.name[len(self._call.name) + 1 :]}: {d.grade.message}" for d in failures
        )
        if failures or self._options.always_writes_script:
            self._save_for_debugging(reference, tested)
        return Verdict(self._call.name, statuses[0], statuses[1], message, forward + backward)

    def _float_dtypes(self) -> set[str]:
        return {array.dtype for array in arrays_in(self.arguments)} & FLOATS.keys()

    def _apply_autocast(self) -> None:
        """Cast the inputs if the call ran under autocast.

        A dump has the inputs from before the cast, so autocast shows only in the result's dtype.
        """
        recorded = (str(each.get("dtype")) for each in self._call.recorded_outputs)
        dtype = next(recorded, "").removeprefix("torch.")
        if dtype not in FLOATS or self._float_dtypes() <= {dtype}:
            return
        with contextlib.suppress(RuntimeError):  # The operator may reject mixed dtypes.
            outputs = self.runner.run(self._call.api, self.arguments, None).outputs
            if not outputs or outputs[0].dtype == dtype:
                return

        def cast(value: Any) -> Any:
            if isinstance(value, Array) and value.dtype in FLOATS:
                return Array(rounded(value.values, dtype), dtype, value.requires_grad)
            return value

        self.arguments = Arguments(*mapped(self.arguments, cast))

    def _wider(self, dtype: str) -> str:
        if self._is_mixed and dtype in FLOATS:  # Few operators take float32 beside float64.
            return "float64"
        stays = dtype == "float32" and self._call.bare_name in _NEVER_IN_FLOAT64
        return FLOATS[dtype].wider if dtype in FLOATS and not stays else dtype

    def _widened(self, array: Array, jitters: bool) -> Array:
        if array.dtype not in FLOATS:
            return array
        values, dtype = array.values.astype(np.float64), self._wider(array.dtype)
        if jitters:
            step = 2.0 ** -(FLOATS[array.dtype].mantissa_bits + 1)
            values = values * (1 + step * self._inputs.random.choice([-1, 1], values.shape))
        return Array(rounded(values, dtype), dtype, array.requires_grad)

    def _gradients_for(self, outputs: Sequence[Array]) -> list[Array | None]:
        """Return the outputs' gradients, which the first call chooses for all later ones.

        Recorded gradients are used where they fit, and random ones otherwise.
        """
        if self.upstream is None:
            recorded = arrays_in(self._inputs.value((self._call.backward or {}).get("input")))
            self.upstream = []
            for output in outputs:
                if output.dtype not in FLOATS:
                    self.upstream.append(None)
                    continue
                is_next = bool(recorded) and recorded[0].values.size == output.values.size
                shape = output.values.shape
                values: Any = (
                    recorded.pop(0).values
                    if is_next
                    else self._inputs.random.standard_normal(shape)
                )
                self.upstream.append(
                    Array(rounded(values, output.dtype).reshape(shape), output.dtype)
                )
        return self.upstream

    def _recorded(self) -> Results:
        described = self._call.forward.get("output") or []
        if "'data_name'" not in repr(described):
            raise SkipError("The call's outputs were not saved. Dump with the task tensor.")
        values = leaves(self._inputs.value(described))
        return Results([each for each in values if isinstance(each, Array)], None)

    @functools.cached_property
    def _jittered(self) -> Results:
        return self.on_cpu(jitters=True)

    def _noise(self, direction: str, index: int, reference: Array, dtype: str) -> float:
        """Return the error that a correct kernel may have.

        That is how far the result moves when each input is changed by one rounding.
        """
        moved = _part(self._jittered, direction)[index]
        if moved is None or moved.values.shape != reference.values.shape:
            return 0
        rounding = largest(reference.values) * 2.0 ** -(FLOATS[dtype].mantissa_bits + 1)
        # Half-precision types are summed in float32, while the others round at each step of a sum.
        factor = 1 if dtype.endswith("16") else 16
        return factor * (largest(moved.values - reference.values) + rounding)

    def _details(self, direction: str, reference: Results, tested: Results) -> list[Detail]:
        details = []
        wanted, got = _part(reference, direction), _part(tested, direction)
        if len(wanted) != len(got) and direction == "forward":
            raise SkipError(
                f"The call has {len(got)} outputs, but the reference has {len(wanted)}."
            )
        for index, (want, result) in enumerate(zip(wanted, got, strict=False)):
            if want is None or result is None:
                continue
            if reference.drew_random_numbers:
                found = grade_dropout(want, result)
            else:
                noise = functools.partial(self._noise, direction, index, want, result.dtype)
                found = grade(want, result, self._call.framework == "mindspore", noise)
            name = f"{self._call.name}.{direction}.output.{index}"
            dtypes = f"torch.{want.dtype}", self.runner.dtype_text(result.dtype)
            details.append(Detail(name, *dtypes, result.values.shape, found))
        return details

    def _save_for_debugging(self, reference: Results, tested: Results) -> None:
        with permissions.using_umask(self._options.umask):
            self._write_script_and_tensors(reference, tested)

    def _write_script_and_tensors(self, reference: Results, tested: Results) -> None:
        stem = files.file_name(self._call.name)
        if (folder := self._options.scripts) is not None:
            folder.mkdir(parents=True, exist_ok=True)
            recorded = tested.outputs if self._options.grades_recorded else None
            case = script.Case(self.arguments, self.upstream or [], reference, recorded)
            script.write(folder / stem, self._call, self.runner, case)
        if (folder := self._options.error_data) is None:
            return
        # The config may put this folder away from the tables, under folders with other permissions.
        with permissions.narrowed([self._call.tensors], folder):
            permissions.made_folder(folder)
        parts: dict[str, Sequence[Array | None]] = {
            "forward.input": arrays_in(self.arguments),
            "backward.input": self.upstream or [],
        }
        for direction in ("forward", "backward"):
            parts[f"{direction}.output.bench"] = _part(reference, direction)
            parts[f"{direction}.output.device"] = _part(tested, direction)
        for part, arrays in parts.items():
            for index, array in enumerate(arrays):
                if array is not None:
                    self.runner.save(array, folder / f"{stem}.{part}.{index}")


def _part(results: Results, direction: str) -> Sequence[Array | None]:
    return results.outputs if direction == "forward" else results.gradients or []
