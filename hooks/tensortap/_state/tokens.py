"""Writes the entries of tokens.json that identify a pass's tokens and give their probabilities.

hooks/native/calls/token_rows.h writes the modules' rows. docs/reference/tokens.md defines the
entries.
"""

from __future__ import annotations

import collections
import functools
import itertools
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from tensortap._core.adapter import FrameworkAdapter
from tensortap._core.pass_kit import After, ModelCall
from tensortap._core.token_kit import Fetch, Geometry, Tensor, TokenKit
from tensortap._state.token_arguments import TokenArguments, find_token_arguments

if TYPE_CHECKING:
    from tensortap._native import Recorder

_MAX_AWAITED_BYTES = 256 << 20
# A pass can't know the token after its last one, so its last logits are kept until the next pass.
# That is done for this many caches, and in a flattened batch for this many tokens.
_MAX_KEPT_CACHES = 8
_MAX_KEPT_TOKENS = 64
_CAPTURED = "A model's call in a device graph has no entries in tokens.json."
_NO_OPERATORS = (
    "Tokens are not recorded on a device that saturates instead of overflowing, because the "
    "arithmetic for that could make a loss scaler skip a step."
)


class _Entry(NamedTuple):
    kind: str
    begun: object
    members: dict[str, object]
    fetches: list[Fetch]


class _Outbox:
    """Holds entries, in order, until their arrays have come from the device."""

    def __init__(self) -> None:
        self.recorder: Recorder
        self.entries: collections.deque[_Entry] = collections.deque()
        self._bytes = 0

    def add(self, kind: str, members: dict[str, object], begun: object = None) -> None:
        fetches = [each for each in members.values() if isinstance(each, Fetch)]
        self.entries.append(_Entry(kind, begun, members, fetches))
        self._bytes += sum(each.byte_count for each in fetches)
        self.send(waits=self._bytes > _MAX_AWAITED_BYTES)

    def send(self, waits: bool) -> None:
        entries = self.entries
        while entries and (waits or all(each.has_arrived() for each in entries[0].fetches)):
            kind, begun, members, fetches = entries.popleft()
            self._bytes -= sum(each.byte_count for each in fetches)
            arrived = {k: v.wait() if isinstance(v, Fetch) else v for k, v in members.items()}
            self.recorder.send_tokens(kind, begun, arrived)


class Pass:
    """Describes one call of a model. token_rows.cc reads the attributes and calls the methods."""

    def __init__(
        self, number: int, arguments: TokenArguments, adapter: FrameworkAdapter, outbox: _Outbox
    ) -> None:
        assert adapter.token_kit is not None
        self.number = number
        self.arguments = arguments
        self.batch, self.tokens = arguments.ids.shape
        self.kept = min(arguments.kept, self.tokens)
        self.is_tokens_first = arguments.is_tokens_first
        self.treats_host_as_device = adapter.callbacks.treat_host_as_device
        self.describes_modules = False
        self.wants_positions = True
        self.sites = 0
        self.callees: set[str] = set()
        self._kit = adapter.token_kit
        self._unobserved = adapter.tensor_kit.unobserved
        self._outbox = outbox

    def add_positions(self, value: object) -> bool:
        """Record the position ids, and return whether the value was those."""
        with self._unobserved():
            positions = self.arguments.arranged(value) if self._kit.holds_integers(value) else None
            if positions is not None:
                self.add("Positions", {"positions": self._kit.fetch(positions, "int32")})
                self.wants_positions = False
        return positions is not None

    def make_sketches(self, like: Tensor, count: int) -> Tensor:
        with self._unobserved():
            return self._kit.make_sketches(like, count)

    def sketch(self, tensor: Tensor, geometry: Geometry) -> Tensor:
        with self._unobserved():
            return self._kit.sketch(self._kit.view_rows(tensor, geometry))

    def add_rows(self, begun: object, sketches: Tensor) -> None:
        with self._unobserved():
            self._outbox.add("Rows", {"rows": self._kit.fetch(sketches, "float32")}, begun)

    def add(self, kind: str, members: dict[str, object]) -> None:
        self._outbox.add(kind, {"pass": self.number} | members)


class _KeptLogits(NamedTuple):
    number: int  # They are of the pass with this number.
    rows: Tensor


class TokenRecorder:
    """Follows a process's passes from step to step, since generation makes a step of each token."""

    def __init__(self, adapter: FrameworkAdapter, kit: TokenKit) -> None:
        self._adapter = adapter
        self._kit = kit
        self._outbox = _Outbox()
        self._numbers = itertools.count()
        self._token_axis: int | None = None
        self._latest: Pass | None = None
        self._described: set[str] = set()  # These models' modules were described in this step.
        self._caches: dict[int, tuple[weakref.ref[Any], int]] = {}  # The keys are the caches' ids.
        self._cache_numbers = itertools.count()
        self._kept: dict[int | None, _KeptLogits] = {}  # The keys are the caches' numbers.

    def begin_step(self, recorder: Recorder, token_axis: int | None) -> None:
        self._outbox.recorder = recorder
        self._token_axis = token_axis
        self._described.clear()

    def flush(self) -> None:
        """Send every entry. Like the end of any recording, this waits for the device."""
        if self._outbox.entries:
            self._outbox.recorder.call_unrecorded(self._outbox.send, (True,))

    def end_step(self) -> None:
        self._latest = None
        self._outbox.recorder.set_token_pass(None)
        self.flush()

    def forget(self) -> None:
        self._outbox.entries.clear()
        self._kept.clear()

    def around(
        self, call: ModelCall, name: str, args: list[Any], kwargs: dict[str, Any], after: After
    ) -> After:
        """Begin to record a model's call. The result ends that, and then calls `after`."""
        model = self._adapter.model_kit.unwrapped(call.model)
        with self._adapter.tensor_kit.unobserved():
            arguments = find_token_arguments(self._kit, model, args, kwargs, self._token_axis)
            running = (
                self._resumed(name) if arguments is None else self._begin(call, name, arguments)
            )
        if running is None:
            self._outbox.add("Unread", {"model": name})
            return after
        self._latest = running
        running.callees.add(name)
        self._outbox.recorder.set_token_pass(running)
        return functools.partial(self._end, running, call.is_evaluation, after)

    def _resumed(self, name: str) -> Pass | None:
        """Take a call without ids for the head that follows the call of the same model's body."""
        latest = self._latest
        is_part = "." in name.lstrip("0123456789.")  # A part of a model has its path in its name.
        return latest if is_part and latest is not None and name not in latest.callees else None

    def _begin(self, call: ModelCall, name: str, arguments: TokenArguments) -> Pass | None:
        kit, devices = self._kit, self._adapter.callbacks.device_meter.devices
        ids, past = arguments.ids, arguments.past
        self._latest = None
        if devices.is_capturing(ids) or devices.saturates(ids):
            self._outbox.recorder.note_missing(
                _NO_OPERATORS if devices.saturates(ids) else _CAPTURED
            )
            return None
        running = Pass(next(self._numbers), arguments, self._adapter, self._outbox)
        cache = self._number_of(arguments.cache)
        members: dict[str, object] = {
            "model": name,
            "shape": [running.batch, running.tokens],
            "flat": arguments.is_flat,
            "evaluation": call.is_evaluation,
            "ids": kit.fetch(ids, "int32"),
        }
        if (real := arguments.real_tokens(kit)) is not None:
            members["mask"] = kit.fetch(real, "int32")
        if cache is not None:
            members["cache"] = cache
        if type(past) is int or kit.holds_integers(past):
            members["past"] = past if type(past) is int else kit.fetch(past, "int32")
        running.add("Pass", members)
        running.add_positions(arguments.positions)
        self._pick_kept_logits(arguments, cache)
        # Decoding would describe the same weights again for each token.
        is_decoding = running.tokens == 1 and running.number > 0
        running.describes_modules = not is_decoding and name not in self._described
        if running.describes_modules:
            self._described.add(name)
        return running

    def _end(
        self, running: Pass, is_evaluation: bool, after: After, result: Any, returned: bool
    ) -> None:
        recorder = self._outbox.recorder
        try:
            if returned and running is self._latest:
                with self._adapter.tensor_kit.unobserved():
                    self._add_result(running, result, is_evaluation)
        finally:
            running.sites = recorder.set_token_pass(None)
            after(result, returned)

    def _add_result(self, running: Pass, result: Any, is_evaluation: bool) -> None:
        kit, ids = self._kit, running.arguments.ids
        members: dict[str, object] = {}
        made = _member(result, "past_key_values")
        cache = self._number_of(running.arguments.cache if made is None else made)
        if cache is not None:
            members["cache"] = cache
        logits = self._logits_in(result)
        geometry = None if logits is None else self._outbox.recorder.sketch_result(logits)
        if geometry is not None and geometry[0][0] == running.batch:
            rows = kit.view_rows(logits, geometry)
            following = ids[:, running.tokens - rows.shape[1] :].roll(-1, 1)
            members |= {
                "shape": list(rows.shape),
                "log_sum_exp": kit.fetch(kit.log_sum_exp(rows), "float32"),
                "next_logits": kit.fetch(kit.pick(rows, following[..., None]), "float32"),
            }
            if is_evaluation:
                count = _MAX_KEPT_TOKENS if _may_be_flattened(running.arguments) else 1
                self._kept.pop(cache, None)
                self._kept[cache] = _KeptLogits(running.number, kit.copy(rows[:, -count:]))
                if len(self._kept) > _MAX_KEPT_CACHES:
                    del self._kept[next(iter(self._kept))]
        # TRL's fused head returns these in place of logits.
        given, scored = _member(result, "log_probs"), _member(result, "label_mask")
        shape = (running.batch, running.tokens - 1)
        if all(kit.is_plain(each) and each.shape == shape for each in (given, scored)):
            members["log_probs"] = kit.fetch(given.masked_fill(~scored, float("inf")), "float32")
        running.add("Result", members)

    def _logits_in(self, result: Any) -> Tensor | None:
        if isinstance(result, Mapping) or hasattr(result, "logits"):
            candidates = [_member(result, "logits")]
        else:
            candidates = list(result) if isinstance(result, (tuple, list)) else [result]
        return next(
            (each for each in candidates if self._kit.is_plain(each) and each.ndim > 1), None
        )

    def _pick_kept_logits(self, arguments: TokenArguments, cache: int | None) -> None:
        """Record an earlier pass's logits for each id that may follow one of its sequences."""
        if cache not in self._kept and (type(arguments.past) is int and arguments.past == 0):
            return
        # A copy of a cache has a new number, and the original may go on as well.
        kept = self._kept.pop(cache, None) or next(reversed(self._kept.values()), None)
        if kept is not None:
            ids = arguments.ids
            ids = ids[0, :_MAX_KEPT_TOKENS] if _may_be_flattened(arguments) else ids[:, 0]
            logits = self._kit.pick(kept.rows, ids.reshape(1, 1, -1))
            members = {
                "pass": kept.number,
                "shape": list(logits.shape),
                "ids": self._kit.fetch(ids, "int32"),
                "logits": self._kit.fetch(logits, "float32"),
            }
            self._outbox.add("Next", members)

    def _number_of(self, cache: object) -> int | None:
        """Return a number that no other cache has had, or None if the cache can't be followed."""
        key, caches = id(cache), self._caches
        if key not in caches:
            try:
                reference = weakref.ref(cache, lambda _: caches.pop(key, None))
            except TypeError:
                return None
            caches[key] = reference, next(self._cache_numbers)
        return caches[key][1]


def _may_be_flattened(arguments: TokenArguments) -> bool:
    is_unbatched = arguments.ids.shape[0] == 1 and arguments.mask is None
    return arguments.is_flat or (is_unbatched and arguments.positions is not None)


def _member(result: Any, name: str) -> Any:
    return result.get(name) if isinstance(result, Mapping) else getattr(result, name, None)
