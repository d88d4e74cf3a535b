"""Records what each optimizer step does: its Optimizer, Parameter, Buffer and Step entries.

The framework's UpdateKit says when a step's tensors are ready, and where they are. If a step trains
and no optimizer is seen, the parameters and the buffers are recorded as the step ends.
"""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tensortap._core import values
from tensortap._core.adapter import FrameworkAdapter, Root
from tensortap._core.kits import Tensor
from tensortap._core.native_callbacks import Inspected
from tensortap._core.update_kit import After, Before, Group, Holding
from tensortap._state.known_optimizers import KnownOptimizers
from tensortap._state.model_index import ModelIndex
from tensortap._state.weight_watch import WeightWatch, note_unseen_update

if TYPE_CHECKING:
    from tensortap._native import Recorder

# An optimizer's settings and state may hold anything, even themselves.
_MAX_DEPTH = 3


@dataclasses.dataclass
class _Step:
    """Holds what has happened in one step. Optimizers and parameters are known by their ids."""

    had_backward: bool = False
    stepped: set[int] = dataclasses.field(default_factory=set)
    compiled: set[int] = dataclasses.field(default_factory=set)
    # If the gradients were cleared after the latest backward pass, this describes what they were.
    cleared_gradients: dict[int, object] | None = None
    # These are the members of each entry as the latest backward pass left them, by entry's name.
    in_reserve: dict[str, dict[str, object]] = dataclasses.field(default_factory=dict)


class UpdateRecorder:
    """Implements UpdateListener."""

    _recorder: Recorder

    def __init__(self, adapter: FrameworkAdapter, before_update: Callable[[], None]) -> None:
        self._before_update = before_update
        self._kit = adapter.update_kit
        self._set_compiler = adapter.pass_kit.set_compiler
        self._tensor_type = adapter.tensor_kit.tensor_type
        self._is_jobs_error = adapter.callbacks.is_jobs_error
        self._optimizers = KnownOptimizers(self._kit)
        self._watchers: dict[object, Recorder] = {}  # This maps functions to who intercepts them.
        self._find_roots: Callable[[], Sequence[Root]] = tuple
        self._process: int | None = None  # This is set from begin() until end().
        self._open: list[_Update] = []
        self._step = _Step()
        self._has_seen_optimizer = False
        self._weights = WeightWatch(self._kit)
        # A round lasts until an optimizer steps again. It has each buffer and outsider only once.
        self._optimizers_in_round: set[int] = set()
        self._names_in_round: set[str] = set()

    def begin(self, recorder: Recorder, find_roots: Callable[[], Sequence[Root]]) -> None:
        """Record the optimizers' steps until end(). Calling this again in a step is harmless."""
        is_new_step = self._process is None
        self._recorder, self._find_roots, self._process = recorder, find_roots, os.getpid()
        if is_new_step:
            self._guarded(self._begin_step)
        self._guarded(self._watch_new_functions)
        recorder.follow_updates(True)

    def end(self) -> None:
        """Stop recording. In a forked child, this sends nothing."""
        process, self._process = self._process, None
        if process is None:
            return
        if process == os.getpid():
            self.run_as_ours(self._end_step)
        self._recorder.follow_updates(False)
        self._find_roots = tuple
        self._open.clear()
        self._step = _Step(had_backward=self._step.had_backward)
        self._weights.end_step()
        self._begin_round()

    def before_backward(self) -> None:
        self._step.cleared_gradients = None
        if self._process is not None and not self._step.had_backward:
            self._step.had_backward = True
            self._guarded(lambda: self._weights.mark(self._recorder, self._index(), measures=True))

    def after_backward(self) -> None:
        """Measure the models now, since a script's last step may end after they have been freed."""
        if self._process is not None and not self._has_seen_optimizer:
            self._guarded(self._fill_reserve)

    def note_compiled(self, optimizer: object) -> None:
        """Note that the optimizer is about to step inside a compiled graph, where it may hide."""
        self._step.compiled.add(id(optimizer))

    def before_clearing_gradients(self) -> None:
        step = self._step
        if step.had_backward and not step.stepped and step.cleared_gradients is None:
            step.cleared_gradients = {
                key: self._recorder.describe_state(self._kit.gradient_of(parameter))
                for key, parameter in self._index().parameters.items()
            }

    def begin_update(
        self, optimizer: object, kind: str, groups: Sequence[Group], loss_scale: object
    ) -> _Update:
        self._before_update()
        if id(optimizer) in self._optimizers_in_round:
            self._begin_round()
        self._optimizers_in_round.add(id(optimizer))
        self._optimizers.add(optimizer)
        self._step.stepped.add(id(optimizer))
        self._has_seen_optimizer = True

        index = self._index()
        names = self._names_in(optimizer, groups, index)
        trained = {*names, *map(id, self._kit.trained_by(optimizer))}
        self._weights.note_updated(index.names[key] for key in trained & index.names.keys())
        outsiders = self._optimizers.outsiders(index, names)
        gradients = {key: self._kit.gradient_of(index.parameters[key]) for key in outsiders}
        described = [
            self._settings(group.settings)
            | {"parameters": [names[id(p)] for p in group.parameters]}
            for group in groups
        ]
        self._recorder.send_state(
            f"Optimizer.{kind}",
            {
                "groups": described,
                "tied": index.tied(),
                "unoptimized": [
                    index.names[k] for k, each in gradients.items() if each is not None
                ],
                "loss_scale": self.plain(loss_scale),
            },
        )
        self._send_outsiders(index, gradients)
        self._send_buffers(index)
        return _Update(self._recorder, kind, names, self.plain, self._tensor_type, self._open)

    def note_clipping(self, norm: object, max_norm: object, norm_type: object) -> None:
        settings = self._settings({"max_norm": max_norm, "norm_type": norm_type})
        self._recorder.send_state("Clipping", {"norm": self.plain(norm), **settings})

    def note_missing(self, sentence: str) -> None:
        self._recorder.note_missing(sentence)

    def run_as_ours(self, action: Callable[[], object]) -> None:
        self._recorder.call_unrecorded(self._guarded, (action,))

    def plain(self, value: Any, depth: int = 0) -> object:
        """Keep only tensors, scalars, lists and dicts in a value. Anything else becomes None."""
        if isinstance(value, (self._tensor_type, Inspected)):
            return value
        if isinstance(value, (list, tuple)) and depth < _MAX_DEPTH:
            return [self.plain(each, depth + 1) for each in value]
        if isinstance(value, dict) and depth < _MAX_DEPTH:
            return {key: self.plain(each, depth + 1) for key, each in value.items()}
        return values.scalar(value)

    def _index(self) -> ModelIndex:
        return ModelIndex(self._kit, self._find_roots())

    def _begin_step(self) -> None:
        last, self._step = self._step, _Step()
        # A step can train without a backward pass that we see, as when it is compiled whole.
        if not last.had_backward:
            self._weights.mark(self._recorder, self._index(), measures=False)

    def _end_step(self) -> None:
        # `tensortap run` ends a step inside a subclass's step, when that calls its base's step.
        for update in list(self._open):
            self._guarded(functools.partial(update.end, returned=True))
        step, find_index = self._step, functools.cache(self._index)
        has_changed = self._weights.compare(self._recorder, find_index)
        if hides_update := has_changed or not step.compiled <= step.stepped:
            note_unseen_update(self._recorder)
        if not step.stepped and (step.had_backward or hides_update):
            self._before_update()
            index, cleared = find_index(), step.cleared_gradients or {}
            gradients = {
                key: cleared[key] if key in cleared else self._kit.gradient_of(parameter)
                for key, parameter in index.parameters.items()
            }
            self._send_outsiders(index, gradients)
            self._send_buffers(index)
            for entry, members in step.in_reserve.items():
                if self._is_new_in_round(entry.partition(".")[2]):
                    self._recorder.send_state(entry, members)

    def _fill_reserve(self) -> None:
        index, reserve, kit = self._index(), self._step.in_reserve, self._kit
        weigh, describe = self._recorder.describe_weight, self._recorder.describe_state
        for key, parameter in index.parameters.items():
            if (entry := f"Parameter.{index.names[key]}") not in reserve:
                reserve[entry] = {"weight": weigh(kit.weight_of(parameter))}
            reserve[entry]["gradient"] = describe(kit.gradient_of(parameter))
        for key, buffer in index.buffers.items():
            reserve[f"Buffer.{index.names[key]}"] = {"value": describe(buffer)}

    def _settings(self, settings: Mapping[str, object]) -> dict[str, object]:
        def with_numbers(value: object) -> object:
            if isinstance(value, list):
                return [with_numbers(each) for each in value]
            number = self._kit.number_in(value) if isinstance(value, self._tensor_type) else None
            return value if number is None else number

        return {key: with_numbers(self.plain(value)) for key, value in settings.items()}

    def _names_in(
        self, optimizer: object, groups: Sequence[Group], index: ModelIndex
    ) -> dict[int, str]:
        names = {}
        for number, group in enumerate(groups):
            for position, parameter in enumerate(group.parameters):
                name = index.names.get(id(parameter))
                if name is None and position < len(group.own_names):
                    name = group.own_names[position]
                elif name is None:
                    name = f"optimizer{self._optimizers.number_of(optimizer)}"
                    name += f".group{number}.{position}"
                names[id(parameter)] = name
        return names

    def _send_outsiders(self, index: ModelIndex, gradients: Mapping[int, object]) -> None:
        for key, gradient in gradients.items():
            if self._is_new_in_round(index.names[key]):
                weight = self._recorder.describe_weight(self._kit.weight_of(index.parameters[key]))
                members = {"weight": weight, "gradient": gradient}
                self._recorder.send_state(f"Parameter.{index.names[key]}", members)

    def _send_buffers(self, index: ModelIndex) -> None:
        for key, buffer in index.buffers.items():
            if self._is_new_in_round(index.names[key]):
                self._recorder.send_state(f"Buffer.{index.names[key]}", {"value": buffer})

    def _is_new_in_round(self, name: str) -> bool:
        is_new = name not in self._names_in_round
        self._names_in_round.add(name)
        return is_new

    def _begin_round(self) -> None:
        self._optimizers_in_round.clear()
        self._names_in_round.clear()

    def _watch_new_functions(self) -> None:
        for function, before in self._kit.watched_calls(self):
            if self._watchers.get(function) is not self._recorder:
                self._watchers[function] = self._recorder
                guarded = functools.partial(self._before_call, before)
                self._recorder.watch_updates(function, guarded, self._set_compiler)

    def _before_call(self, before: Before, args: list[Any], kwargs: dict[str, Any]) -> After | None:
        after = self._guarded(before, args, kwargs)
        return None if after is None else functools.partial(self._guarded, after)

    def _guarded(self, function: Callable[..., Any], *args: object) -> Any:
        """Call `function`. If it fails, say in the manifest that the step is incomplete."""
        try:
            return function(*args)
        except Exception as error:
            if self._is_jobs_error(error):
                raise
            self.note_missing(f"An optimizer's step was not fully recorded, because of {error!r}.")
            return None


class _Update:
    """Implements Update. It is in `open_updates` until it ends."""

    def __init__(
        self,
        recorder: Recorder,
        kind: str,
        names: Mapping[int, str],
        plain: Callable[[object], object],
        tensor_type: type,
        open_updates: list[_Update],
    ) -> None:
        self.skipped: Tensor | bool = False
        self._recorder, self._kind, self._names, self._plain = recorder, kind, names, plain
        self._tensor_types = tensor_type, Inspected
        self._measured: list[tuple[Holding, object, object]] = []
        self._open = open_updates
        open_updates.append(self)

    def before_writing(self, holdings: Iterable[Holding]) -> None:
        if self not in self._open:
            return
        listed = list(holdings)

        def tensors() -> Iterator[tuple[object, bool]]:
            for holding in listed:
                yield holding.weight(), True
                yield holding.gradient(), False

        described = self._recorder.describe_states(tensors())
        self._measured += zip(listed, described[::2], described[1::2], strict=True)

    def after_writing(self) -> None:
        measured, self._measured = self._measured, []
        entries: list[dict[str, object]] = []
        places: list[tuple[dict[Any, object], object]] = []  # Each description goes under a key.

        def tensors() -> Iterator[tuple[object, bool]]:
            for holding, weight, gradient in measured:
                state: dict[Any, object] = {}
                members = {
                    "weight": weight,
                    "gradient": gradient,
                    "new_weight": None,
                    "state": state,
                }
                entries.append(members)
                places.append((members, "new_weight"))
                yield holding.weight(), True
                for key, value in holding.state().items():
                    if isinstance(value, self._tensor_types):
                        state[key] = None
                        places.append((state, key))
                        yield value, False
                    else:
                        state[key] = self._plain(value)

        described = self._recorder.describe_states(tensors())
        for (owner, key), description in zip(places, described, strict=True):
            owner[key] = description
        for (holding, _, _), members in zip(measured, entries, strict=True):
            self._recorder.send_state(f"Parameter.{self._names[id(holding.parameter)]}", members)

    def end(self, returned: bool) -> None:
        if self not in self._open:
            return
        self._open.remove(self)
        if returned:
            self.after_writing()
            self._recorder.send_state(f"Step.{self._kind}", {"skipped": self.skipped})
