"""Gives the same results to both tools' graders, as msprobe's run_ut refuses to start on a CPU.

For each tool it writes <tool>/<device>/, and <tool>/compared/ from our two details files.
"""

import os
from argparse import Namespace
from pathlib import Path

import torch
from msprobe.pytorch.api_accuracy_checker.compare import api_precision_compare, compare
from msprobe.pytorch.api_accuracy_checker.run_ut.run_ut_utils import UtDataInfo

from tensortap._tools.accuracy import standards
from tensortap._tools.accuracy.grading import grade
from tensortap._tools.accuracy.replay import Detail, Verdict
from tensortap._tools.accuracy.tables import Tables
from tensortap._tools.accuracy.values import Array

APIS = ("Torch.abs", "Torch.mul", "Torch.matmul", "Functional.conv2d", "Functional.gelu")
ERRORS = {"trusted": [0, 0, 0, 0], "tested": [0, 3e-4, 5e-3, 0.5]}
STAMP = "20200101000000"

os.umask(0o027)
details = {}
for device, errors in ERRORS.items():
    torch.manual_seed(0)
    folders = [Path(tool, device) for tool in ("tensortap", "msprobe")]
    for folder in folders:
        folder.mkdir(parents=True)
    ours = Tables.new(folders[0], STAMP, "pytorch")
    paths = (str(folders[1] / path.name) for path in (ours.result, ours.details))
    theirs = compare.Comparator(*paths, False)
    for api in APIS:
        for index, error in enumerate(errors):
            want = (torch.randn(2000) * 100).double()
            got = (want * (1 + error * torch.randn(2000))).float()
            name = f"{api}.{index}"
            found = grade(Array(want.numpy(), "float64"), Array(got.numpy(), "float32"), False, int)
            detail = Detail(
                f"{name}.forward.output.0", "torch.float64", "torch.float32", (2000,), found
            )
            ours.add(Verdict(name, found.status, details=[detail]))
            theirs.compare_output(name, UtDataInfo(None, None, got, want, None, None, ""))
    details[device] = ours.details.absolute()

Path("tensortap/compared").mkdir()
standards.compare(details["tested"], details["trusted"], Path("tensortap/compared"), STAMP)
api_precision_compare._api_precision_compare_command(
    Namespace(
        npu_csv_path=str(details["tested"]),
        gpu_csv_path=str(details["trusted"]),
        out_path="msprobe/compared",
    )
)
