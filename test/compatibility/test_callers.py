"""The frameworks that call msprobe get the same folders, names and values from tensortap."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from devtool import checkout, peers
from support.cli import verdict
from support.workbooks import sheet
from tensortap.core import SingleComparator

pytestmark = pytest.mark.release

CALLERS = Path(__file__).with_name("callers")
STATISTICS = ("Max", "Min", "Mean", "Norm")
IN_OWN_NETWORK = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && "$@"',
    "",
]


@pytest.fixture
def run(tmp_path):
    """Runs a command in a folder of its own, where the name msprobe means `package`."""

    def run(package, command, config, path=(), **variables):
        folder = tmp_path / package
        folder.mkdir()
        config = {"dump_path": str(folder / "dump"), "risk_level": "ALL", **config}
        (folder / "config.json").write_text(json.dumps(config))
        if package == "msprobe":
            path = [*path, *peers.import_path(peers.NEWEST)]
        else:  # This has the effect of installing the alias's package.
            alias = str(checkout.ROOT / "tools/msprobe_alias")
            (folder / "sitecustomize.py").write_text(f"import site; site.addsitedir({alias!r})")
            path = [*path, folder]
        variables["PYTHONPATH"] = os.pathsep.join(map(str, [CALLERS, *path]))
        result = subprocess.run(
            [folder if word is ... else word for word in command],
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=900,
            check=False,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        assert ("gives tensortap" in result.stdout + result.stderr) == (package == "tensortap")
        return folder / "dump"

    return run


def in_common_form(records):
    """Names the records alike in both tools.

    msprobe 26.2 numbers the gradients of parameters, which 8.1.2 and tensortap don't. It also
    leaves the calls before `token_range` out of its count.
    """
    renamed, first_numbers = {}, {}
    for name, record in records.items():
        common = name.replace(".parameters_grad.0", ".parameters_grad")
        if match := re.fullmatch(r"(Module\..*\.forward\.)(\d+)", name):
            stem, number = match[1], int(match[2])
            common = f"{stem}{number - first_numbers.setdefault(stem, number)}"
        renamed[common] = record
    return renamed


def dumps_in(root):
    """Returns the records of each step's folder. msprobe names one without a rank after the pid."""
    found = {}
    for path in root.rglob("dump.json"):
        records = json.loads(path.read_text())["data"]
        # msprobe's own hooks make these calls.
        records = {name: each for name, each in records.items() if ".view_as." not in name}
        found[re.sub(r"/proc\d+$", "/rank", str(path.parent.relative_to(root)))] = in_common_form(
            records
        )
    return found


def tensors_in(value):
    if isinstance(value, dict) and "dtype" in value and "shape" in value:
        return [value]
    parts = value.values() if isinstance(value, dict) else value
    return (
        [t for part in parts for t in tensors_in(part)] if isinstance(value, (dict, list)) else []
    )


def assert_same_dumps(ours, theirs, only_ours=()):
    """Returns the folders. `only_ours` has the beginnings of the names that msprobe leaves out."""
    ours, theirs = dumps_in(ours), dumps_in(theirs)
    assert sorted(ours) == sorted(theirs)
    for folder, records in theirs.items():
        assert records
        shared = [name for name in ours[folder] if not name.startswith(only_ours)]
        assert sorted(shared) == sorted(records), folder
        for name, record in records.items():
            for section in (key for key in record if tensors_in(record[key])):
                pairs = zip(
                    *map(tensors_in, (ours[folder][name][section], record[section])), strict=True
                )
                for mine, expected in pairs:
                    keys = [
                        key
                        for key in ("dtype", "shape", "md5", *STATISTICS)
                        if expected.get(key) is not None
                    ]
                    for key in keys:
                        wanted = expected[key]
                        if key in STATISTICS:
                            wanted = pytest.approx(wanted, rel=1e-5, abs=1e-6)
                        assert mine[key] == wanted, (folder, name, section, key)
    return sorted(ours)


def replay(run, framework, config):
    command = [sys.executable, CALLERS / "replay.py", framework, ...]
    return [run(package, command, config) for package in ("tensortap", "msprobe")]


@pytest.mark.parametrize("summary_mode", ["statistics", "xor"])
def test_sglang(run, summary_mode):
    config = {"level": "mix", "statistics": {"summary_mode": summary_mode}}
    folders = assert_same_dumps(*replay(run, "sglang", config))
    assert folders == [f"step{step}/rank3" for step in range(3)]


def test_vllm_ascend(run):
    settings = {"request_id": "b", "slice": [{"dim": 1, "size": 32, "begin": 4, "end": 20}]}
    config = {"level": "mix", "dump_enable": False, "statistics": settings}
    assert assert_same_dumps(*replay(run, "vllm_ascend", config)) == ["step1/rank", "step3/rank"]


def test_mindspeed(run):
    folders = assert_same_dumps(*replay(run, "mindspeed", {"level": "L0"}))
    assert folders == ["step0/rank", "step1/rank"]


def test_mindspeed_rl(run, tmp_path):
    ours, theirs = replay(run, "mindspeed_rl", {})
    assert len(assert_same_dumps(ours, theirs)) == 4 * 2
    saved = [
        sorted(p.relative_to(root) for p in root.glob("data/**/*.*")) for root in (ours, theirs)
    ]
    assert saved[0] == saved[1]
    for path in saved[0]:
        if path.suffix == ".npy":
            assert np.array_equal(np.load(ours / path), np.load(theirs / path))
        elif path.name == "logits.json":
            mine, expected = (
                json.loads((root / path).read_text())["data"] for root in (ours, theirs)
            )
            assert mine.pop("shape") == expected.pop("shape")
            assert mine == pytest.approx(expected, rel=1e-5, abs=1e-6)
    SingleComparator.compare(ours, theirs, tmp_path / "compared")
    rows = sheet(tmp_path / "compared/logits.xlsx")
    assert [row["same_percentage"] for row in rows] == [100] * 16


@pytest.fixture
def run_in_ray(run):
    if (
        shutil.which("ip") is None
        or subprocess.run([*IN_OWN_NETWORK, "true"], check=False).returncode
    ):
        pytest.skip("needs iproute2 and the right to make a network namespace")

    def run_in_ray(package, script, *words):
        command = [*IN_OWN_NETWORK, sys.executable, CALLERS / script, ..., *words]
        with tempfile.TemporaryDirectory() as scratch:  # Ray's sockets need a short path.
            return run(package, command, {"level": "L0"}, [peers.verl_path()], RAY_TMPDIR=scratch)

    return run_in_ray


def assert_controlled_as_one_job(folder):
    """Returns the job's name."""
    control = json.loads((folder / "control.json").read_text())
    assert len(control["status"]["jobs"]) == 1
    processes = control["status"]["processes"]
    assert [each["rank"] for each in processes] == control["order"]["ranks"] == [0, 1]
    ordered = dumps_in(folder / "ordered")
    step = control["order"]["first_step"]
    assert sorted(ordered) == [f"step{step}/rank{rank}" for rank in (0, 1)]
    assert all("Functional.linear.0.forward" in records for records in ordered.values())
    return processes[0]["job"]


def test_actors_without_an_address_are_one_job(run_in_ray):
    dump = run_in_ray("tensortap", "actors_in_ray.py")
    assert assert_controlled_as_one_job(dump.parent) == "ray-01000000"
    assert sorted(dumps_in(dump))[:2] == ["step0/rank0", "step0/rank1"]


def test_verls_profiler_in_ray_actors(run_in_ray):
    ours = run_in_ray("tensortap", "verl_in_ray.py", "control")
    theirs = run_in_ray("msprobe", "verl_in_ray.py")
    for later_step in ours.glob("step_2/actor_update/step[1-9]*"):
        shutil.rmtree(later_step)
    stages = ("actor_compute_log_prob", "actor_update", "ref_compute_log_prob")
    # Under verl, msprobe skips a model's first and last modules.
    assert assert_same_dumps(ours, theirs, ("Module.embed.", "Module.head.")) == [
        f"step_{step}/{stage}/step0/rank{rank}"
        for step in (1, 2)
        for stage in stages
        for rank in (0, 1)
    ]
    for stage in ours.glob("step_*/*"):
        subprocess.run(["tensortap", "verify", stage], check=True)
    assert verdict("nan", ours)["found"] is False
    assert assert_controlled_as_one_job(ours.parent) == "127.0.0.1:29500"
