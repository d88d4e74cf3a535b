"""Dumps one step, then prints the libraries that this process and tensortap's programs map."""

import json
import os
import sys
from pathlib import Path

import torch

import tensortap
from tensortap.pytorch import PrecisionDebugger


def libraries(process):
    lines = (process / "maps").read_text().splitlines()
    return sorted({line[line.index("/") :] for line in lines if "/" in line and ".so" in line})


model = torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.ReLU())
debugger = PrecisionDebugger(task="statistics", level="mix", dump_path=sys.argv[1])
debugger.start(model)
model(torch.full((3, 4), 2.0)).sum().backward()
debugger.stop()
debugger.step()

mapped = {"trainer": libraries(Path("/proc/self"))}
programs = Path(tensortap.__file__).resolve().with_name("bin")
for process in Path("/proc").glob("[0-9]*"):
    try:
        program = Path(os.readlink(process / "exe"))
    except OSError:
        continue
    if program.parent == programs:
        mapped[program.name] = libraries(process)
print(json.dumps(mapped))
