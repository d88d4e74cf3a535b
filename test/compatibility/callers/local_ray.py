"""Runs a Ray cluster that reaches nothing outside itself.

Import Ray through this module, in a network namespace that has only a loopback device.
"""

import contextlib
import json
import os
import socket
import subprocess

assert [name for _, name in socket.if_nameindex()] == ["lo"]
os.environ.update(
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # Ray then takes loopback for the node's address.
    GLOO_SOCKET_IFNAME="lo",
)

import ray  # noqa: E402


@contextlib.contextmanager
def local_cluster(cpus):
    """Ray starts one worker for each CPU before any job asks for it."""
    # Even with the dashboard and the usage statistics off, Ray would start the dashboard's process,
    # which asks the cloud providers' metadata services where it is running. It also asks them about
    # any TPU that it finds. Reading the method first stops a Ray that has renamed it.
    assert ray._private.node.Node.start_api_server
    ray._private.node.Node.start_api_server = lambda *_, **__: None
    ray.init(
        address="local",
        num_cpus=cpus,
        num_gpus=0,
        resources={"TPU": 0},
        include_dashboard=False,
        object_store_memory=80 << 20,
        _node_ip_address="127.0.0.1",
        _temp_dir=os.environ["RAY_TMPDIR"],
    )
    try:
        assert "dashboard" not in ray._private.worker._global_node.all_processes
        yield
    finally:
        ray.shutdown()


def control(workers, folder):
    """Orders a dump of the workers' next step, and leaves the commands' answers in control.json."""

    def tensortap(*words):
        command = ["tensortap", *map(str, words), "--json"]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    status = tensortap("status")
    order = tensortap("dump", "--next", 1, "--level", "L1", "--out", folder / "ordered")
    ray.get([worker.run_steps.remote(order["first_step"]) for worker in workers])
    (folder / "control.json").write_text(json.dumps({"status": status, "order": order}))
