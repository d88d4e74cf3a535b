"""`compare` and `nan` on kernel dumps."""

import numpy as np
import pytest

from support.ascend.ops import add
from support.ascend.rig import network
from support.cli import place, verdict

pytestmark = pytest.mark.quick


def run(dump, name, ops, task):
    with dump.host(task=task) as host:
        host.start()
        host.run_model(ops)
        assert host.finalize() == 0
    table = dump.step_folder().relative_to(dump.dump_path) / "statistic.csv"
    return dump.dump_path.rename(dump.folder / name), table


@pytest.mark.parametrize("task", ["statistics", "tensor"])
def test_the_first_kernel_that_differs_is_named(dump, task):
    def ending_in(addend):
        return [*network()[0], add(np.float32([1, 3e38]), np.float32([1, addend]), "Last/Add-op9")]

    (good, table), (same, _), (bad, bad_table) = (
        run(dump, name, ending_in(addend), task)
        for name, addend in (("good", 1), ("same", 1), ("bad", 3e38))
    )

    expected = (0, 0, "Kernel.Add.Last_Add-op9.0.forward")
    assert verdict("compare", good, same)["diverged"] is False
    assert place(verdict("compare", good, bad)) == place(verdict("nan", bad)) == expected
    if task == "statistics":
        assert place(verdict("compare", good / table, bad / bad_table)) == expected
