"""Makes each selected API call a second time, on changed input, and reports both results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tensortap._checks.perturbation import changes, evidence
from tensortap._checks.perturbation.call import Call, can_rerun, replaced
from tensortap._checks.perturbation.preheat import Preheat
from tensortap._core.adapter import FrameworkAdapter
from tensortap._core.graph_nodes import tensors_in
from tensortap._core.kits import Tensor
from tensortap._errors import warn

if TYPE_CHECKING:
    from tensortap._native import Recorder

_Results = Sequence[Tensor | None]


class PerturbationCheck:
    def __init__(
        self, recorder: Recorder, adapter: FrameworkAdapter, settings: dict[str, Any]
    ) -> None:
        self._recorder = recorder
        self._adapter = adapter
        self._kit = adapter.tensor_kit
        self._mode: str = settings["pert_mode"]
        self._stage: str = settings["fuzz_stage"]
        self._fixes = settings["handler_type"] == "fix"
        self._preheat = None
        if settings["if_preheat"]:
            self._preheat = Preheat(int(settings["preheat_step"]), int(settings["max_sample"]))
        self._awaiting_backward: list[Callable[[], None]] = []
        self._calls_seen = self._calls_rerun = 0
        recorder.rerun_calls(self._begin)

    def rerun_backward_calls(self) -> None:
        """Rerun the backward calls, now that no backward pass is running."""
        awaiting, self._awaiting_backward = self._awaiting_backward, []
        for check in awaiting:
            self._recorder.call_unrecorded(check, ())

    def end_step(self) -> None:
        self.rerun_backward_calls()
        if self._preheat is not None:
            self._preheat.end_step()

    def report(self) -> None:
        if self._calls_rerun:
            warn(f"free_benchmark reran {self._calls_rerun} of {self._calls_seen} selected calls.")
        elif self._calls_seen:
            needs = f"{self._mode} needs a float argument."
            if self._mode == "improve_precision":
                needs = (
                    "improve_precision needs a float16 or bfloat16 argument; "
                    "for float32, use the pert_mode add_noise."
                )
            if self._stage == "backward":
                needs += " The stage backward needs a backward pass before stop()."
            warn(f"free_benchmark reran none of {self._calls_seen} selected calls. {needs}")

    def _begin(
        self,
        api: str,
        index: int,
        is_recompute: bool,
        function: Callable[..., Any],
        args: list[Any],
        kwargs: dict[str, Any],
    ) -> Callable[[Any], Any] | None:
        if is_recompute and not self._fixes:
            return None
        self._calls_seen += 1
        if not can_rerun(self._kit, api, args, kwargs):
            return None
        call = Call(self._kit, api, index, function, args, kwargs)
        if not changes.applies(self._kit, self._mode, call.tensors, call.first):
            return None
        if self._fixes:
            return None if call.writes_arguments else functools.partial(self._fix, call)
        places = [at for at, t in enumerate(call.tensors) if self._kit.requires_gradient(t)]
        if self._stage == "backward" and not places:
            return None
        with self._kit.unobserved():
            call.keep_copies()
        if self._stage == "backward":
            return functools.partial(self._await_gradients, call, places)
        return functools.partial(self._check_forward, call)

    def _floats_in(self, result: object) -> dict[int, Tensor]:
        tensors = enumerate(tensors_in(result, self._kit.tensor_type))
        return {at: tensor for at, tensor in tensors if changes.precision_of(self._kit, tensor)}

    def _fix(self, call: Call, result: Any) -> Any:
        kit = self._kit
        first = list(tensors_in(result, kit.tensor_type))
        is_view = any(kit.shares_memory(out, given) for out in first for given in call.tensors)
        if is_view or not self._floats_in(result):
            return result
        tensors = changes.changed(kit, self._mode, call.tensors, call.first)
        second = call.run(tensors, keeps_autocast=False)
        self._calls_rerun += 1
        cast_back = (
            kit.cast(kit.moved(new, old), kit.dtype_name(old))
            for old, new in zip(first, second, strict=True)
        )
        return replaced(result, kit.tensor_type, cast_back)

    def _check_forward(self, call: Call, result: Any) -> Any:
        if self._floats_in(result):
            first = list(tensors_in(result, self._kit.tensor_type))
            is_alone = isinstance(result, self._kit.tensor_type)
            self._compare(call, first, call.run, is_alone)
        return result

    def _await_gradients(self, call: Call, places: list[int], result: Any) -> Any:
        received: dict[int, Tensor] = {}

        def keep(at: int, gradient: Tensor | None) -> None:
            if gradient is None:
                return
            if not received:
                check = functools.partial(self._check_backward, call, places, received)
                self._awaiting_backward.append(check)
            with self._kit.unobserved():
                received[at] = self._kit.copy(gradient)

        for at, output in self._floats_in(result).items():
            self._adapter.watch_gradient(
                output,
                lambda gradient, at=at: self._recorder.call_unrecorded(keep, (at, gradient)),  # type: ignore[misc]
            )
        return result

    def _check_backward(self, call: Call, places: list[int], received: dict[int, Tensor]) -> None:
        def run(tensors: Sequence[Tensor], keeps_autocast: bool) -> _Results:
            def forward(*leaves: Tensor) -> list[Tensor]:
                given = dict(zip(places, leaves, strict=True))
                arguments = [given.get(at, tensor) for at, tensor in enumerate(tensors)]
                results = call.run(arguments, keeps_autocast)
                return [results[at] for at in received]

            inputs = [tensors[at] for at in places]
            return self._kit.gradients(forward, inputs, list(received.values()))

        # Under autocast, even a float32 gradient was computed in the result's coarser dtype.
        sources = [*call.tensors, *received.values()]
        self._compare(call, run(self._copies(call), True), run, is_alone=False, sources=sources)

    def _copies(self, call: Call) -> list[Tensor]:
        with self._kit.unobserved():
            return [self._kit.copy(tensor) for tensor in call.tensors]

    def _compare(
        self,
        call: Call,
        first: _Results,
        run: Callable[[Sequence[Tensor], bool], _Results],
        is_alone: bool,
        sources: Sequence[Tensor] = (),
    ) -> None:
        kit, mode = self._kit, self._mode
        is_sampled = self._preheat is not None and self._preheat.wants_sample(call.api)
        with kit.unobserved():
            for_cpu = (
                changes.changed(kit, "to_cpu", self._copies(call), call.first)
                if is_sampled
                else None
            )
            tensors = changes.changed(kit, mode, call.tensors, call.first)
            row = (
                evidence.of_inputs(kit, call.tensors, tensors)
                if mode in changes.ALTERATIONS
                else {}
            )
        row |= {
            "call": f"{call.api}.{call.index}.{self._stage}",
            "mode": mode,
            "stage": self._stage,
        }
        with kit.without_graph():
            second = run(tensors, mode != "improve_precision")
            on_cpu = [None] * len(first) if for_cpu is None else run(for_cpu, True)
        self._calls_rerun += 1
        with kit.unobserved():
            for at, results in enumerate(zip(first, second, on_cpu, strict=True)):
                self._send(call, row | {"output": None if is_alone else at}, sources, *results)

    def _send(
        self, call: Call, row: dict[str, Any], sources: Sequence[Tensor], *results: Tensor
    ) -> None:
        kit = self._kit
        old, new, on_cpu = results
        if (
            old is None
            or new is None
            or old.shape != new.shape
            or not changes.precision_of(kit, old)
        ):
            return
        precision = max(filter(None, (changes.precision_of(kit, each) for each in (old, *sources))))
        row |= evidence.of_results(kit, self._mode, self._stage, old, new, precision)
        if self._preheat is not None:
            dtype = kit.dtype_name(old)
            if on_cpu is not None:
                against = evidence.of_results(kit, "to_cpu", self._stage, old, on_cpu, precision)
                agrees = float(against["ratio"].max()) <= against["threshold"]
                self._preheat.add(call.api, dtype, float(row["ratio"].max()), agrees)
            row["threshold"] = self._preheat.threshold(call.api, dtype, row["threshold"])
        self._recorder.send_check_row(row | {"result": old})
