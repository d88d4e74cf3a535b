"""A restarted job stays one job, and `nan`, `verify` and `compare` know its folders."""

import json
import shutil
import socket
import sys
from pathlib import Path

import pytest

from support.dump_files import read_dump
from support.paths import PACKAGE, import_path
from support.waiting import PATIENCE, eventually

WORKER = Path(__file__).with_name("elastic_trainer.py")


def worker(rig, **options):
    options = {"config": {"dump_path": str(rig.dump), "level": "mix"}, "steps": [0, 1], **options}
    return [sys.executable, "-S", WORKER, PACKAGE, json.dumps(options)]


def name_attempt(rig, name):
    (rig.folder / "attempt").write_text(name)


def train(rig, attempt, variables=None, **options):
    name_attempt(rig, attempt)
    rig.finish(rig.start(*worker(rig, **options), variables=import_path() | (variables or {})))


def torchrun(rig, nodes, port, **options):
    flags = f"--nnodes {nodes} --max-restarts 1 --rdzv-id 42 --rdzv-backend c10d --no-python"
    flags += f" --rdzv-endpoint 127.0.0.1:{port} --local-addr 127.0.0.1 --monitor-interval 0.1"
    command = [sys.executable, "-m", "torch.distributed.run", *flags.split()]
    return rig.start(
        *command, *worker(rig, **options), variables=import_path() | {"TMPDIR": str(rig.folder)}
    )


def restart_counts(rig, attempt):
    """Waits until both ranks of that attempt are waiting."""

    def counts():
        found = sorted(path.read_text() for path in rig.folder.glob(f"{attempt}.*.waits"))
        return found if len(found) == 2 and all(found) else None

    return eventually(counts, seconds=3 * PATIENCE)


def attempts_in(folder):
    return [read_dump(each)["framework"] for each in sorted(folder.glob("step*/rank*"))]


def nan(rig, *flags):
    result = rig.run("tensortap", "nan", rig.dump, *flags)
    return result.returncode, result.stdout + result.stderr


def test_torchruns_restart_keeps_one_job_and_its_rerun_is_another(rig):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    name_attempt(rig, "nan")
    agents = [torchrun(rig, 2, port, wait_at=["1:over"]) for _ in range(2)]
    assert restart_counts(rig, "nan") == ["0", "0"]
    name_attempt(rig, "second")
    (rig.folder / "nan.1.exits").touch()

    # Only the agent whose worker failed counts the restart.
    assert restart_counts(rig, "second") == ["0", "1"]
    (job,) = rig.status()["jobs"]
    assert (job["job"], job["missing_ranks"]) == ("torchrun-42", None)
    assert rig.json_of("dump", "--next", "1")["ranks"] == [0, 1]
    (rig.folder / "second.goes").touch()
    for agent in agents:
        rig.finish(agent)
    assert attempts_in(rig.dump) == ["second"] * 4
    assert attempts_in(rig.dump / "earlier_runs/1") == ["nan"] * 4
    status, text = nan(rig)
    assert status == 1 and "earlier_runs/1" in text

    name_attempt(rig, "fixed")
    rig.finish(torchrun(rig, 1, 0))
    status, text = nan(rig)
    assert status == 0 and "earlier_runs/1 and earlier_runs/2" in text


def torchelastic(count):
    return {"TORCHELASTIC_RUN_ID": "42", "TORCHELASTIC_RESTART_COUNT": str(count)}


def requeued(count):
    return {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": str(count), "SLURM_RESTART_COUNT": str(count)}


@pytest.mark.parametrize(
    ("launches", "is_blamed"),
    [
        ([{}, {}], False),
        ([requeued(0), requeued(1), requeued(2)], True),
        ([requeued(0), requeued(0)], False),
        ([torchelastic(0), torchelastic(1), torchelastic(2)], True),
        ([torchelastic(0), torchelastic(1), torchelastic(0), torchelastic(1)], False),
    ],
)
def test_nan_searches_earlier_attempts_but_not_earlier_jobs(rig, launches, is_blamed):
    for index, launch in enumerate(launches):
        train(rig, "clean" if index else "nan", launch)
    copy = shutil.copytree(rig.dump, rig.folder / "copy", copy_function=shutil.copy)

    result = rig.run("tensortap", "nan", copy, "--json")

    assert result.returncode == int(is_blamed)
    assert json.loads(result.stdout)["folder"] == ("earlier_runs/1" if is_blamed else None)


@pytest.mark.parametrize(("last_job", "status"), [("t-42-restart1", 1), ("t-42", 0)])
def test_a_dump_without_records_of_its_runs_is_judged_by_its_job_names(rig, last_job, status):
    train(rig, "nan", {"TENSORTAP_JOB": "t-42"})
    train(rig, "clean", {"TENSORTAP_JOB": last_job})
    for records in list(rig.dump.rglob(".tensortap-runs")):
        shutil.rmtree(records)

    assert nan(rig)[0] == status


def test_steps_that_were_diverted_are_searched_and_keep_compare_from_agreeing(rig):
    train(rig, "clean")
    good = rig.dump.rename(rig.folder / "good")
    train(rig, "nan", steps=[0, 1, 0, 2])

    status, text = nan(rig)
    compared = rig.run("tensortap", "compare", good, rig.dump)

    assert status == 1 and "diverted/1" in text
    assert nan(rig, "--step", "2")[0] == 1
    assert nan(rig, "--step", "1")[0] == 0
    assert compared.returncode == 2 and "diverted/1" in compared.stdout


@pytest.mark.parametrize(("other", "status"), [("nan", 2), ("clean", 0)])
def test_a_nan_of_an_overlapping_job_is_neither_blamed_on_this_one_nor_hidden(rig, other, status):
    first = rig.trainer(None, {"TENSORTAP_JOB": "a"}, wait_at=["0:over"], has_compiled_region=False)
    rig.reach(first, "0:over")
    train(rig, other, {"TENSORTAP_JOB": "b"})
    rig.finish(first)

    found, text = nan(rig)

    assert found == status and "diverted/1" in text


@pytest.mark.parametrize(("count", "status"), [(1, 1), (0, 0)])
def test_verify_fails_for_an_earlier_attempt_but_not_for_an_earlier_job(rig, count, status):
    train(rig, "first", torchelastic(0))
    train(rig, "second", torchelastic(count))
    (rig.dump / "earlier_runs/1/step0/rank/dump.json").write_text("{")

    result = rig.run("tensortap", "verify", rig.dump)

    assert result.returncode == status
    assert "earlier_runs/1/step0/rank: damaged" in result.stdout
