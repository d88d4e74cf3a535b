"""msprobe's own `compare` gives the same table on our dumps as on its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.release


READ_TABLE = (
    "import pandas, sys; print(pandas.read_excel(sys.argv[1], dtype=str).to_json(orient='records'))"
)


def run(*command, **variables):
    env = os.environ | variables
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def dump(tmp_path, peer_path):
    def make(package, settings, scale):
        folder = tmp_path / f"{package}{scale}"
        folder.mkdir()
        config = folder / "config.json"
        config.write_text(json.dumps({"dump_path": str(folder), "level": "mix", **settings}))
        script = Path(__file__).with_name("dump_a_model.py")
        path = os.pathsep.join(peer_path if package == "msprobe" else [])
        run(sys.executable, script, package, config, str(scale), PYTHONPATH=path)
        return folder / "step0/rank/dump.json"

    return make


def compare(python, tested, trusted):
    """Returns the table's rows by their names."""
    folder = tested.parents[2]
    request = folder / "compare.json"
    request.write_text(json.dumps({"npu_path": str(tested), "bench_path": str(trusted)}))
    run(python.with_name("msprobe"), "-f", "pytorch", "compare", "-i", request, "-o", folder, "-c")
    (sheet,) = folder.glob("*.xlsx")
    rows = json.loads(run(python, "-c", READ_TABLE, sheet))
    # This drops the calls that msprobe's hooks make, and the stacks, which hold its own frames.
    return [row | {"NPU_Stack_Info": None} for row in rows if "view_as" not in row["NPU Name"]]


def cell(text):
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except (AttributeError, ValueError):
        return text


@pytest.mark.parametrize(
    "settings",
    [
        {"task": "statistics", "statistics": {}},
        {"task": "statistics", "statistics": {"summary_mode": "md5"}},
        {"task": "tensor", "tensor": {}},
    ],
    ids=["statistics", "md5", "tensor"],
)
def test_table_is_the_same(dump, peer_tools_python, settings):
    ours, theirs = (
        compare(peer_tools_python, dump(package, settings, 2), dump(package, settings, 1))
        for package in ("tensortap", "msprobe")
    )
    assert len(ours) > 90
    assert [row["NPU Name"] for row in ours] == [row["NPU Name"] for row in theirs]
    for mine, expected in zip(ours, theirs, strict=True):
        assert list(mine) == list(expected)
        # A mean that cancels to zero is rounding noise, as are its ratio and the verdict on that.
        means = [cell(row.get("Bench mean")) for row in (mine, expected)]
        is_noise = any(isinstance(mean, float) and 0 < abs(mean) < 1e-6 for mean in means)
        for column, text in expected.items():
            if is_noise and column in ("MeanRelativeErr", "Result", "Err_message"):
                continue
            wanted = cell(text)
            if isinstance(wanted, float):
                wanted = pytest.approx(wanted, rel=1e-3, abs=1e-5, nan_ok=True)
            assert cell(mine[column]) == wanted, (mine["NPU Name"], column)
