"""Which findings `tensortap compare` lists for a fault."""

import torch
import torch.nn.functional as F
from torch import nn

from support.cli import verdict


def test_the_gradient_of_a_faulty_call_is_no_second_finding(rig):
    model, x, labels = nn.Linear(32, 32), torch.randn(32, 32), torch.arange(32)
    debugger = rig.debugger(level="mix")
    for smoothing in (0.0, 0.1):
        model.zero_grad()
        with debugger.record(model):
            F.cross_entropy(model(x), labels, label_smoothing=smoothing).backward()

    report = verdict("compare", rig.rank_folder(0, ""), rig.rank_folder(1, ""))

    assert [each["name"] for each in report["findings"]] == ["Functional.cross_entropy.0.forward"]
