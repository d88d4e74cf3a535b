"""This is tensortap.pytorch under the name msprobe.pytorch."""

from tensortap import pytorch as _target
from tensortap._alias import forwarding as _forwarding
from tensortap.pytorch import _seeding

_forwarding.forward(__name__, _target)


def seed_all(
    seed: int = 1234, mode: bool = False, rm_dropout: bool = False, is_enhanced: bool = False
) -> None:
    """Call tensortap's seed_all, and make an NPU deterministic in any mode, as msprobe 26 does."""
    _target.seed_all(seed, mode, rm_dropout, is_enhanced)
    _seeding.make_npu_deterministic()
