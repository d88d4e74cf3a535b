"""Describes one training run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    # These are the words that model.py, layouts.py and train.py ask `has` about.
    changes: str = ""
    layout: str = "Single"  # This names a class of layouts.py.
    ranks: int = 1
    micro_batches: int = 1
    dtype: str = "float32"  # This is the dtype of the weights.
    autocast: str | None = None  # With float16, the loss is scaled too.
    optimizer: str | None = "AdamW"  # This names a class of torch.optim, or is "by_hand".
    learning_rate: float = 1e-3
    clip_norm: float | None = None
    level: str = "mix"
    steps: int = 2
    first_recorded_step: int = 0
    other_hardware: bool = False  # If true, matrix products add their terms in another order.

    def has(self, change: str) -> bool:
        return change in self.changes.split()
