"""Records one step's environment, model calls and losses, and labels its other records."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tensortap._core.adapter import FrameworkAdapter
from tensortap._core.pass_kit import After, Before, Loss, ModelCall, ignore_result
from tensortap._state import environment
from tensortap._state.micro_batches import MicroBatches
from tensortap._state.model_values import Selection
from tensortap._state.tokens import TokenRecorder
from tensortap._state.updates import UpdateRecorder

if TYPE_CHECKING:
    from tensortap._native import Recorder

_Label = tuple[int | None, bool]  # A label is a micro-batch, and whether it is being evaluated.


class PassRecorder:
    """Its listeners run inside the user's calls, where an error goes only to the manifest."""

    def __init__(
        self,
        recorder: Recorder,
        adapter: FrameworkAdapter,
        name_of: Callable[[object], str | None],
        updates: UpdateRecorder,
        tokens: TokenRecorder | None,
    ) -> None:
        self._updates = updates
        self._tokens = tokens
        self._is_paused = self._has_updated = False
        self._recorder = recorder
        self._adapter = adapter
        self._kit = adapter.pass_kit
        self._name_of = name_of
        self._micro_batches = MicroBatches()
        self._switches: dict[str, object] = {}
        self._watched: list[Callable[..., object]] = []
        self._running: list[_Label] = []  # These are the labels of the running model calls.
        self._has_skipped_training = False  # The latest training call began while paused.

    def begin(self) -> None:
        for entry in self._kit.model_entries:
            self._watch(entry, self._before_model, runs_model=True)
        for entry, listener in self._kit.backward_listeners(self._before_backward):
            self._watch(entry, listener, runs_model=False)
        self._switches = environment.switches(self._adapter)
        self._recorder.send_state("Environment", environment.describe(self._adapter))
        self._recorder.set_pass(0, self._kit.gradients_are_off())

    def pause(self) -> None:
        self._is_paused = True
        if self._tokens is not None:
            self._tokens.flush()

    def resume(self) -> None:
        self._is_paused = self._has_updated = False

    def note_update(self) -> None:
        """Label an optimizer's step, which belongs to no micro-batch."""
        self._has_updated = True
        if self._micro_batches.open is not None:
            self._micro_batches.finish(self._micro_batches.open)
        self._recorder.set_pass(None, False)

    def end(self) -> None:
        while self._watched:
            self._recorder.watch_pass_calls(self._watched.pop(), None, False, None)
        if self._tokens is not None:
            self._tokens.end_step()

    def _watch(self, entry: Callable[..., object], listener: Before, *, runs_model: bool) -> None:
        self._recorder.watch_pass_calls(entry, listener, runs_model, self._kit.set_compiler)
        self._watched.append(entry)

    def _before_model(self, args: list[Any], kwargs: dict[str, Any]) -> After | None:
        if self._adapter.model_kit.is_side_call():
            return ignore_result
        if (optimizer := self._kit.optimizer_compiled_into(args[0])) is not None:
            self._updates.note_compiled(optimizer)
        if self._kit.is_optimizer(args[0]):
            return ignore_result
        call = self._kit.model_call(args[0])
        if call is None or (name := self._name_of(call.model)) is None:
            return None
        name = call.name or name
        if call.may_hide_backward and not call.is_evaluation:
            self._updates.before_backward()
        selection = Selection(self._adapter.callbacks)
        inputs = {"args": selection.of(args[1:], "args"), "kwargs": selection.of(kwargs, "kwargs")}
        if call.is_evaluation:
            number = self._micro_batches.begin_evaluation(name)
        else:
            nodes = map(self._kit.node_of, selection.tensors)
            number = self._micro_batches.begin_training(name, nodes)
            self._has_skipped_training = self._is_paused
        self._recorder.set_pass(number, call.is_evaluation)
        if not self._is_paused:
            settings = call.settings | self._changed_switches()
            self._send(f"Input.{name}", inputs, selection, settings)
        self._running.append((number, call.is_evaluation))
        entry = None if self._is_paused else f"Output.{name}"
        # Under reentrant checkpointing, the call's only node is the one that was made before it.
        first_node = self._kit.next_node_number() - self._kit.gradients_are_off()
        after = functools.partial(self._after_model, call, entry, number, first_node)
        if self._tokens is None or self._is_paused:
            return after
        return self._tokens.around(call, name, args[1:], kwargs, after)

    def _after_model(
        self,
        call: ModelCall,
        entry: str | None,
        number: int,
        first_node: int,
        result: Any,
        returned: bool,
    ) -> None:
        if not self._watched:  # The step has ended meanwhile.
            return
        self._running.remove((number, call.is_evaluation))
        if returned and entry is not None:
            selection = Selection(self._adapter.callbacks)
            self._send(entry, {"output": selection.of(result, "output")}, selection, {})
            if call.returns_loss and selection.tensors:
                self._send_loss(Loss(selection.tensors[0]))
        if not call.is_evaluation:
            nodes = range(first_node, self._kit.next_node_number())
            self._micro_batches.end_training(number, nodes)
        elif self._micro_batches.open is not None:
            # A teacher's call interrupts the student's micro-batch, whose loss is still to come.
            self._recorder.set_pass(self._micro_batches.open, False)

    def _before_backward(self, losses: Sequence[Loss], keeps_graph: bool) -> After | None:
        if self._is_paused and self._has_updated:
            # A script that stops and never calls step() must not fill one step with its whole run.
            self._updates.end()
            return None
        self._updates.before_backward()
        numbers = [self._micro_batches.of_loss(self._kit.node_of(each.value)) for each in losses]
        for loss, number in zip(losses, numbers, strict=True):
            self._recorder.set_pass(number, False)
            self._recorder.follow_gradients_from(loss.value)
            if not (self._is_paused and self._has_skipped_training):
                self._send_loss(loss)
        if not numbers:
            return None
        return functools.partial(self._after_backward, max(numbers), keeps_graph)

    def _after_backward(
        self, number: int, keeps_graph: bool, _result: object, _returned: bool
    ) -> None:
        if not self._watched:
            return
        if self._running:  # A model may differentiate inside its forward pass.
            self._recorder.set_pass(*self._running[-1])
            return
        self._updates.after_backward()
        if not keeps_graph:
            batches = self._micro_batches
            batches.finish(number)
            # If we see no model, then no call of one will begin the next micro-batch.
            following = None if batches.has_trained_a_model else batches.first_unfinished
            self._recorder.set_pass(following, False)

    def _changed_switches(self) -> dict[str, object]:
        """Find the switches that were set after the step began, as by `with sdpa_kernel(...)`."""
        now = environment.switches(self._adapter)
        changed = {name: value for name, value in now.items() if self._switches.get(name) != value}
        return {"switches": changed} if changed else {}

    def _send(
        self, name: str, values: dict[str, object], selection: Selection, plain: dict[str, object]
    ) -> None:
        members = {key: self._recorder.describe_state(value) for key, value in values.items()}
        if selection.left_out:
            plain = plain | {"left_out": selection.left_out}
        self._recorder.send_state(name, members | plain)

    def _send_loss(self, loss: Loss) -> None:
        members = {"value": None if loss.is_freed else loss.value}
        if loss.gradient is not None:
            members["gradient"] = loss.gradient
        self._recorder.send_state("Loss", members)
