"""Recursion that works without tensortap works with it, and is recorded."""

import signal
import sys
import threading
import types

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tensortap.pytorch import PrecisionDebugger

# Before 3.11 every Python call takes C stack, with or without us.
DEEP = 100_000 if sys.version_info >= (3, 11) else 150


def descend(depth, leaf):
    return leaf() if depth == 0 else descend(depth - 1, leaf)


def in_thread(work, stack_bytes):
    results = []
    threading.stack_size(stack_bytes)
    thread = threading.Thread(target=lambda: results.append(work()))
    thread.start()
    threading.stack_size(0)
    thread.join()
    return results[0]


def deepest(attempt):
    """Returns the greatest depth at which `attempt` raises no RecursionError."""
    works, fails = 0, sys.getrecursionlimit()
    while fails - works > 1:
        depth = (works + fails) // 2
        try:
            attempt(depth)
            works = depth
        except RecursionError:
            fails = depth
    return works


class Nest(nn.Module):
    def forward(self, x, depth):
        return x * 2 if depth == 0 else self(x, depth - 1)


@pytest.mark.parametrize("level", ["L0", "L1", "mix"])
def test_deep_python_recursion_in_any_thread(rig, level):
    sys.setrecursionlimit(2 * DEEP)
    model, x = nn.Sequential(nn.ReLU()), torch.ones(2)

    def work():
        return descend(DEEP, lambda: model(x)).tolist()

    with rig.debugger(level=level).record(model):
        assert [work(), in_thread(work, 256 << 10)] == [[1, 1]] * 2

    names = [name for name in rig.records() if "relu" in name.lower()]
    assert len(names) == (4 if level == "mix" else 2)
    assert not [name for name in names if name.startswith("Torch.")]  # F.relu is still seen.
    assert rig.unseen() == []


def test_what_a_deep_call_raises_or_sets_for_its_thread_comes_back(rig):
    sys.setrecursionlimit(2 * DEEP)

    def leaf():
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
        raise KeyError(torch.set_flush_denormal(True))

    with rig.debugger(level="L1").record(), pytest.raises(KeyError) as raised:
        descend(DEEP, leaf)

    assert signal.SIGUSR1 in signal.pthread_sigmask(signal.SIG_BLOCK, ())
    assert (sys.float_info.min / 4 == 0) == raised.value.args[0]


def test_the_stacks_of_a_deep_recursion_stop_growing(rig):
    sys.setrecursionlimit(10_000)
    x = torch.ones(1)

    def rounds(depth):
        if depth > 0:
            x.neg()
            rounds(depth - 1)

    with rig.debugger(level="L1").record():
        descend(1000, lambda: rounds(300))

    assert len(rig.records()) == 300
    assert (rig.rank_folder() / "stack.json").read_text().count("x.neg()") <= 2


def test_our_frames_in_nested_modules_never_exhaust_the_stack(rig):
    """Each level takes over 2 KiB with our frames, so these need more than the thread has."""
    sys.setrecursionlimit(10_000)
    model, x, depth = Nest(), torch.ones(1, requires_grad=True), 150

    def work():
        return torch.autograd.grad(model(x, depth), x)[0].item()

    with rig.debugger(level="mix").record(nn.Sequential(model)):
        assert in_thread(work, 256 << 10) == 2

    assert sum("Nest.forward" in name for name in rig.records()) == depth + 1


@pytest.mark.parametrize("through", ["function", "module", "backward", "custom API"])
def test_the_recursion_limit_is_reached_no_sooner(rig, through):
    sys.setrecursionlimit(400)
    model, x = Nest(), torch.ones(1, requires_grad=True)
    library = types.ModuleType("library")
    library.halve = lambda depth: x if depth == 0 else library.halve(depth - 1)
    attempt = {
        "function": lambda depth: descend(depth, lambda: F.relu(x)),
        "module": lambda depth: model(x, depth),
        "backward": lambda depth: descend(depth, lambda: model(x, 0).backward()),
        "custom API": lambda depth: library.halve(depth),  # noqa: PLW0108
    }[through]
    plain = deepest(attempt)
    debugger = rig.debugger(level="mix")
    PrecisionDebugger.register_custom_api(library, "halve")

    with debugger.record(nn.Sequential(model)):
        recorded = deepest(attempt)

    assert plain <= recorded <= plain + 1
    assert rig.records()
    assert rig.unseen() == []
