"""Which call each of MindSpore's tensors and gradients is said to come from."""

import mindspore as ms
import pytest
from mindspore import mint

from support.edges import all_records, behind, check_edges, edge
from support.mindspore.rig import mlp, train_step
from support.mindspore.scenarios import numbers


@pytest.mark.parametrize("level", ["L0", "mix"])
def test_a_step_can_be_walked_in_both_directions(rig, level):
    model = mlp()
    with rig.debugger(level=level).record(model):
        train_step(model)
    records = all_records(rig.rank_folder())
    assert check_edges(records) >= 4
    first = next(name for name in records if name.endswith(".parameters_grad"))
    reached = behind(records, records[first]["weight"][0])
    if ms.__version__.startswith("2.7."):  # It doesn't tell the nodes of two weights apart.
        assert not reached
        reached = behind(records, records["Cell.0.Dense.backward.0"]["input"][0])
        assert sum("backward" in name for name in reached) >= 2
    else:
        assert sum("backward" in name for name in reached) >= 3


def test_sums_writes_and_unwritten_memory(rig):
    with rig.debugger(level="L1").record():
        ms.grad(lambda x: mint.add(mint.sin(y := mint.exp(x)), y).sum())(numbers(2, 3))
        buffer = mint.empty((2, 3), dtype=ms.float32, device="CPU")
        mint.sign(buffer)
        buffer[:] = 1.0
        mint.sign(buffer)
        whole = mint.cos(numbers(2, 3))
        mint.narrow(whole, 0, 0, 1).add_(1.0)
        mint.sign(whole)
    records = all_records(rig.rank_folder())
    check_edges(records)
    assert edge(records["Mint.exp.0.backward"]["input"][0]) == (
        "Mint.add.0.backward:1 Mint.sin.0.backward:0"
    )
    edges = [edge(records[f"Mint.sign.{index}.forward"]["input_args"][0]) for index in range(3)]
    assert edges[0] == "Mint.empty.0.forward:0 unwritten"
    assert "empty" not in edges[1] and "unwritten" not in edges[1]
    assert edges[2] == ""
