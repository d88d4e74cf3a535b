"""An unmodified MindSpore script under `tensortap run`, LD_PRELOAD and msrun."""

import json
import socket
import sys
from pathlib import Path

import pytest

from support.processes import environment_without_launchers, program
from support.service_rig import ServiceRig

SCRIPT = Path(__file__).with_name("ms_train.py")
LAYERS = ["0.Dense", "1.ReLU", "2.Dense"]
STEPS = [f"step{step}/rank" for step in range(3)]


@pytest.fixture
def rig(tmp_path):
    rig = ServiceRig(tmp_path, environment_without_launchers())
    yield rig
    rig.close()


def finished(process):
    output, errors = process.communicate(timeout=600)
    assert process.returncode == 0, errors[-3000:]
    return output


def folders(dump):
    return sorted(str(path.relative_to(dump)) for path in dump.glob("step*/rank*"))


def records(folder):
    assert json.loads((folder / "manifest.json").read_text())["complete"]
    return json.loads((folder / "dump.json").read_text())["data"]


def test_preload_finds_the_model_and_the_steps_of_every_kind_of_loop(rig):
    loops = ["functional", "jit", "model_train", "skipping", "graph", "inference"]
    variables = {
        "LD_PRELOAD": rig.run("tensortap", "preload-path").stdout.strip(),
        "TENSORTAP_CONFIG": json.dumps({"level": "L0", "dump_path": "dump"}),
    }
    losses = finished(rig.start(sys.executable, SCRIPT, *loops, variables=variables))
    for loop in loops:
        dump = rig.folder / loop / "dump"
        assert folders(dump) == STEPS, loop
        expected = {f"Cell.{name}.{way}.0" for name in LAYERS for way in ("forward", "backward")}
        if loop == "inference":
            expected = {"Cell.0.Dense.forward.0"}
        for step in STEPS:
            assert {name for name in records(dump / step) if "_grad" not in name} == expected, loop
    (rig.folder / "plain").mkdir()
    plain = rig.start("env", "-C", "plain", sys.executable, SCRIPT, "functional", "jit")
    assert finished(plain) == losses


def test_run_dumps_the_kernels_of_graph_mode_and_refuses_its_apis(rig):
    command = ["--out", "dump", "--step", "1", "--", sys.executable, SCRIPT, "graph"]
    finished(rig.start(program("tensortap"), "run", "--level", "L2", *command))
    assert folders(rig.folder / "dump") == ["step1/rank"]
    kinds = {name.split(".")[1] for name in records(rig.folder / "dump/step1/rank")}
    assert {"MatMul", "ReLU", "ReluGrad", "SGD"} <= kinds
    refused = rig.run("tensortap", "run", "--level", "mix", *command, timeout=600)
    assert refused.returncode == 1
    assert "tensortap: Level mix records API calls, and graph mode" in refused.stderr


def test_msrun_gives_each_worker_its_rank_and_records_collectives(rig):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    msrun = [sys.executable, "-c", "from mindspore.parallel.cluster.run import main; main()"]
    workers = ["--worker_num=2", "--local_worker_num=2", f"--master_port={port}", "--join=True"]
    run = [program("tensortap"), "run", "--level", "mix", "--out", "dump", "--"]
    finished(rig.start(*run, *msrun, *workers, SCRIPT, "data_parallel"))
    dump = rig.folder / "dump"
    assert folders(dump) == [f"{step}{rank}" for step in STEPS for rank in range(2)]
    for rank in range(2):
        record = records(dump / f"step0/rank{rank}")["MintDistributed.all_reduce.0.forward"]
        assert record["output"][0]["Max"] == 2 * record["input_args"][0]["Max"] != 0
