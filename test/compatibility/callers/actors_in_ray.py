"""Runs two Ray actors that have no MASTER_ADDR, so that only Ray's job ties them together.

The argument is the folder that has config.json and gets the dump. One actor takes a worker that Ray
started before the job, and the other has a worker started for it.
"""

import sys
from pathlib import Path

from local_ray import control, local_cluster, ray

FOLDER = Path(sys.argv[1])


@ray.remote(num_cpus=0)
class Worker:
    def begin(self, rank):
        import torch
        from msprobe.pytorch import PrecisionDebugger
        from tiny_model import Decoder

        torch.distributed.init_process_group(
            "gloo", f"file://{FOLDER}/store", rank=rank, world_size=2
        )
        self.debugger, self.model = PrecisionDebugger(FOLDER / "config.json"), Decoder(0)
        self.debugger.start(self.model)
        self.debugger.stop()

    def run_steps(self, count):
        from tiny_model import tokens

        for _ in range(count):
            self.debugger.step()
            self.debugger.start(self.model)
            self.model(tokens(5, 0))
        self.debugger.stop()


with local_cluster(cpus=1):
    workers = [Worker.remote(), Worker.options(runtime_env={"env_vars": {"OWN": "1"}}).remote()]
    ray.get([worker.begin.remote(rank) for rank, worker in enumerate(workers)])
    control(workers, FOLDER)
