"""Runs steps of a shared workload, for idle.py to count: _instructions.py FILE NAME STEPS.

callgrind starts a new count at each call of getppid, which nothing else here makes.
"""

import gc
import os
import runpy
import subprocess
import sys

import torch

torch.set_num_threads(1)
torch.manual_seed(0)
_, step = runpy.run_path(sys.argv[1])["WORKLOADS"][sys.argv[2]]()
for _ in range(3):
    step()
gc.collect()
subprocess.run(
    ["callgrind_control", "--instr=on", str(os.getpid())], capture_output=True, check=True
)
step()
for _ in range(int(sys.argv[3]) + 1):
    os.getppid()
    step()
subprocess.run(["tensortap", "status", "--json"], stderr=subprocess.DEVNULL, check=False)
os._exit(0)
