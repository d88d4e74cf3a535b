"""Defines seed_all, which changes a run's results because the user asks for that."""

import functools
from typing import Any

import mindspore as ms
from mindspore import mint, nn, ops

from tensortap._control.debugger import controlling, debugger_exists
from tensortap._core.seeding import seed_host
from tensortap.mindspore._adapter import MindSporeAdapter


def seed_all(seed: int = 1234, mode: bool = False, rm_dropout: bool = False) -> None:
    """Seed Python, NumPy and MindSpore, so that two runs can be compared.

    `mode` turns on deterministic operators. `rm_dropout` makes dropout keep every element, since
    devices draw different masks from one seed.
    """
    seed = seed_host(seed, mode, rm_dropout)
    ms.set_seed(seed)
    ms.manual_seed(seed)  # mint's operators have a generator of their own.
    if mode != (ms.get_context("deterministic") == "ON"):
        ms.set_deterministic(mode)
    if rm_dropout:
        _remove_dropout()


@functools.cache
def _remove_dropout() -> None:
    for owner in (nn, mint.nn):
        for name in ("Dropout", "DropoutExt", "Dropout1d", "Dropout2d", "Dropout3d"):
            if hasattr(owner, name):
                getattr(owner, name).construct = construct
    for primitive in (ops.Dropout, ops.Dropout2D, ops.Dropout3D):
        _keep_everything(primitive)
    functions = [(ops, "Functional", each) for each in (dropout, dropout1d, dropout2d, dropout3d)]
    functions += [(mint.nn.functional, "MintFunctional", each) for each in (dropout, dropout2d)]
    for owner, _, function in functions:
        setattr(owner, function.__name__, function)
    if debugger_exists(MindSporeAdapter.framework):
        with controlling(MindSporeAdapter.framework) as controller:
            for owner, prefix, function in functions:
                name = function.__name__
                controller.adapter.apis.add(owner, name, f"{prefix}.{name}")
            controller.reinstall()


def _keep_everything(primitive: Any) -> None:
    initialise = primitive.__init__

    @functools.wraps(initialise)
    def initialise_to_keep(self: object, keep_prob: float = 0.5, *args: Any, **kwargs: Any) -> None:
        initialise(self, 1.0, *args, **kwargs)

    primitive.__init__ = initialise_to_keep


# These are spelt out so that MindSpore's compiler can read them.


def construct(self: object, x: Any) -> Any:
    return x


def dropout(
    input: Any, p: float = 0.5, training: bool = True, seed: Any = None, inplace: bool = False
) -> Any:
    return input


def dropout1d(input: Any, p: float = 0.5, training: bool = True) -> Any:
    return input


def dropout2d(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    return input


def dropout3d(input: Any, p: float = 0.5, training: bool = True) -> Any:
    return input
