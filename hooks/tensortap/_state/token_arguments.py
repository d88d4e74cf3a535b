"""Finds the token ids, mask, positions and cache among a model's arguments, by their names."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from tensortap._core.token_kit import Tensor, TokenKit
from tensortap._state.model_values import CACHE_NAMES

_ID_NAMES = ("input_ids", "token_ids", "tokens", "ids", "idx")
_POSITION_NAMES = ("position_ids", "positions", "input_pos")
_OTHER_INTEGERS = (*_POSITION_NAMES, "attention_mask", "cache_position", "labels")
_MASKED_SCORE = -1000  # An additive mask hides a key with a number below this.


class TokenArguments(NamedTuple):
    ids: Tensor  # Its axes are the batch and the tokens.
    is_flat: bool  # The model was given one axis, in which any token may begin another sequence.
    is_tokens_first: bool
    positions: object
    mask: object
    cache: object
    past: object  # This many columns came before the ids. It is an int, a tensor or None.
    kept: int  # The model may compute logits for only this many of the last tokens.

    def real_tokens(self, kit: TokenKit) -> Tensor | None:
        """Return which of the ids the mask keeps, or None if there is no mask that tells."""
        mask: Any = self.mask
        batch, tokens = self.ids.shape
        if not kit.is_plain(mask):
            return None
        if mask.ndim == 2 and self.is_tokens_first and mask.shape[1] == batch:
            mask = mask.T
        if mask.shape[0] != batch or mask.shape[-1] < tokens:
            return None
        first = mask.shape[-1] - tokens
        if type(self.past) is int:  # A static cache's mask also has columns for later tokens.
            first = min(first, self.past) if self.cache is not None else first
        if mask.ndim == 2:
            return mask[:, first : first + tokens] != 0
        if mask.ndim != 4 or mask.shape[2] != tokens or kit.is_plain(self.past):
            return None
        sees_itself = mask[:, 0].diagonal(first, 1, 2)
        return sees_itself > _MASKED_SCORE if mask.is_floating_point() else sees_itself != 0

    def arranged(self, positions: Any) -> Tensor | None:
        """Give position ids the shape of the token ids, if they have one for each token."""
        batch, tokens = self.ids.shape
        if positions.ndim == 3:  # A multimodal model has several kinds, and the text's is first.
            positions = positions[0]
        if positions.ndim == 2 and self.is_tokens_first and positions.shape[0] == tokens:
            positions = positions.T
        if positions.shape[-1:] != (tokens,) or positions.numel() not in {tokens, batch * tokens}:
            return None
        return positions.reshape(-1, tokens).expand(batch, tokens)


def find_token_arguments(
    kit: TokenKit, model: Any, args: list[Any], kwargs: dict[str, Any], token_axis: int | None
) -> TokenArguments | None:
    """Return None if the model was given no token ids."""
    names = _parameter_names(type(model).forward) if args else ()
    named = {names[n] if n < len(names) else str(n): each for n, each in enumerate(args)} | kwargs
    others = [name for name in named if name not in _OTHER_INTEGERS][: max(len(args), 1)]
    candidates = (named.get(name) for name in (*_ID_NAMES, *others))
    ids: Any = next((each for each in candidates if kit.holds_integers(each)), None)
    if ids is None or ids.ndim not in {1, 2}:
        return None
    positions = next((named[n] for n in _POSITION_NAMES if named.get(n) is not None), None)
    mask = named.get("attention_mask")
    if token_axis is None:
        token_axis = _find_token_axis(kit, ids, mask, positions)
    is_tokens_first = ids.ndim == 2 and token_axis == 0
    cache = next((each for name, each in named.items() if name.endswith(CACHE_NAMES)), None)
    kept = named.get("logits_to_keep")
    return TokenArguments(
        ids=ids.T if is_tokens_first else ids.reshape(-1, ids.shape[-1]),
        is_flat=ids.ndim == 1,
        is_tokens_first=is_tokens_first,
        positions=positions,
        mask=mask,
        cache=cache,
        past=_find_past(kit, named, cache),
        kept=kept if type(kept) is int and kept > 0 else 1,
    )


def _find_token_axis(kit: TokenKit, ids: Tensor, mask: Any, positions: Any) -> int:
    """Return 0 if the other arguments show that the ids are [tokens, batch], and otherwise 1."""
    if ids.ndim != 2 or ids.shape[0] == ids.shape[1]:
        return 1
    if kit.is_plain(mask) and mask.ndim == 2 and mask.shape[0] != ids.shape[0]:
        return int(mask.shape[0] != ids.shape[1])
    if not kit.holds_integers(positions) or min(ids.shape) == 1:
        return 1
    if positions.shape in {(ids.shape[0],), (ids.shape[0], 1)}:
        return 0
    if positions.shape == ids.shape and kit.is_on_host(positions):
        rises = [float((positions.diff(dim=axis) == 1).float().mean()) for axis in (0, 1)]
        return int(rises[0] <= rises[1])
    return 1


def _find_past(kit: TokenKit, named: dict[str, Any], cache: Any) -> object:
    if hasattr(cache, "get_seq_length"):
        return cache.get_seq_length()
    if type(named.get("start_pos")) is int:
        return named["start_pos"]
    if kit.holds_integers(places := named.get("cache_position")):
        return places.flatten()[0]  # type: ignore[union-attr]
    return None


@functools.lru_cache(maxsize=64)
def _parameter_names(forward: Callable[..., object]) -> tuple[str, ...]:
    try:
        parameters = list(inspect.signature(forward).parameters.values())[1:]
    except (TypeError, ValueError):
        return ()
    return tuple(each.name for each in parameters if each.kind < each.VAR_POSITIONAL)
