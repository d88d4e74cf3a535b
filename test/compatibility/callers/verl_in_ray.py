"""Runs verl's own profiler in two Ray actors, for three stages in each of two steps.

The arguments are the folder that has config.json and gets the dump, and the word `control` if the
actors are then to be watched and switched with the tensortap command. The script must run in a
network namespace that has only a loopback device.
"""

import json
import os
import socket
import subprocess
import sys
import types
from pathlib import Path

assert [name for _, name in socket.if_nameindex()] == ["lo"]
os.environ.update(
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # Ray then takes loopback for the node's address.
    GLOO_SOCKET_IFNAME="lo",
)

import ray  # noqa: E402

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


def tensortap(*words):
    command = ["tensortap", *map(str, words), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def control(workers):
    status = tensortap("status")
    order = tensortap("dump", "--next", 1, "--level", "L1", "--out", FOLDER / "ordered")
    ray.get([worker.run_steps.remote(order["first_step"]) for worker in workers])
    (FOLDER / "control.json").write_text(json.dumps({"status": status, "order": order}))


def main():
    # Even with the dashboard and the usage statistics off, Ray would start the dashboard's process,
    # which asks the cloud providers' metadata services where it is running.
    ray._private.node.Node.start_api_server = lambda *_, **__: None
    ray.init(
        address="local",
        num_cpus=0,
        num_gpus=0,
        include_dashboard=False,
        object_store_memory=80 << 20,
        _node_ip_address="127.0.0.1",
        _temp_dir=os.environ["RAY_TMPDIR"],
    )
    group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
    workers = [
        Worker.options(runtime_env={"env_vars": group | {"RANK": str(rank)}}).remote(str(FOLDER))
        for rank in range(2)
    ]
    for step in (1, 2):
        for stage in STAGES:
            ray.get([worker.run_stage.remote(stage, step) for worker in workers])
    if sys.argv[2:] == ["control"]:
        control(workers)
    ray.shutdown()


main()
