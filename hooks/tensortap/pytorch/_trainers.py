"""Recognises the trainers of Hugging Face and Lightning in an unmodified script."""

from __future__ import annotations

import sys
from typing import Any

from tensortap._core.classes import instances_of

_LIGHTNING = ("lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer")


def is_going_to_train() -> bool:
    """Return whether a trainer is probably evaluating a model before it trains the model.

    These trainers make their optimizer only when training begins.
    """
    if any(
        vars(each).get("train_dataset") is not None for each in _trainers("transformers.trainer")
    ):
        return True
    # A script that only uses a model calls Lightning's test() or predict() instead.
    states = (vars(each).get("state") for each in _trainers(*_LIGHTNING))
    return any(getattr(state, "fn", None) == "validate" for state in states)


def _trainers(*modules: str) -> list[Any]:
    found = (getattr(sys.modules.get(module), "Trainer", None) for module in modules)
    kinds = [kind for kind in found if isinstance(kind, type)]
    return instances_of(*kinds) if kinds else []
