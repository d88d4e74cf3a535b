"""Runs verl's own profiler in two Ray actors, for three stages in each of two steps.

The arguments are the folder that has config.json and gets the dump, and the word `control` if the
actors are then to be watched and switched with the tensortap command.
"""

import sys
import types
from pathlib import Path

from local_ray import control, local_cluster, ray

FOLDER = Path(sys.argv[1])
STAGES = ("actor_compute_log_prob", "ref_compute_log_prob", "actor_update")


@ray.remote(num_cpus=0)
class Worker:
    def __init__(self, folder):
        import torch
        from tiny_model import Decoder
        from verl.utils.profiler import DistProfiler, ProfilerConfig
        from verl.utils.profiler.config import PrecisionDebuggerToolConfig

        torch.distributed.init_process_group("gloo")
        self.rank = torch.distributed.get_rank()
        self.actor, self.ref = (
            types.SimpleNamespace(engine=types.SimpleNamespace(module=Decoder(seed)))
            for seed in range(2)
        )
        self.optimizer = torch.optim.SGD(self.actor.engine.module.parameters(), lr=0.1)
        config = ProfilerConfig(
            tool="precision_debugger", enable=True, ranks=[], save_path=f"{folder}/dump"
        )
        tool = PrecisionDebuggerToolConfig(config_path=f"{folder}/config.json", strict=True)
        self.profiler = DistProfiler(self.rank, config, tool)

    def run_stage(self, stage, step):
        import torch
        from tiny_model import tokens
        from verl.utils.profiler import DistProfiler

        @DistProfiler.annotate(role=stage)
        def run(self, batch):
            model = (self.ref if stage.startswith("ref") else self.actor).engine.module
            with torch.set_grad_enabled(stage == "actor_update"):
                loss = model(batch).square().mean()
            if loss.requires_grad:
                loss.backward()
                self.optimizer.step()
                self.optimizer.zero_grad()

        self.profiler.start(role="e2e", profile_step=step)
        run(self, tokens(5, 10 * step + self.rank))
        self.profiler.stop(run_command=False)

    def run_steps(self, count):
        """verl never calls step(), which `tensortap dump` waits for. Other frameworks do."""
        from msprobe.pytorch import PrecisionDebugger
        from tiny_model import tokens

        for _ in range(count):
            PrecisionDebugger.step()
            PrecisionDebugger.start(self.actor.engine.module)
            self.actor.engine.module(tokens(5, 0))
        PrecisionDebugger.stop()


with local_cluster(cpus=0):
    group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    workers = [
        Worker.options(runtime_env={"env_vars": group | {"RANK": str(rank)}}).remote(str(FOLDER))
        for rank in range(2)
    ]
    for step in (1, 2):
        for stage in STAGES:
            ray.get([worker.run_stage.remote(stage, step) for worker in workers])
    if sys.argv[2:] == ["control"]:
        control(workers, FOLDER)
