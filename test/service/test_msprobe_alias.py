"""`import msprobe` gives tensortap under the launcher, the shim and the separate package."""

import json
import sys
import venv
import zipfile

import pytest

from devtool import conda
from devtool.venv import site_packages
from support.dump_files import steps_by_rank
from support.paths import PACKAGE, ROOT
from support.training_job import SLOW, preload_path

WHICH = "import msprobe; print(getattr(msprobe, 'is_real', False))"
NOTICE = "`import msprobe` gives tensortap"
TRAIN_THEN_DEBUG = """
import torch
from msprobe.pytorch import PrecisionDebugger
model = torch.nn.Sequential(torch.nn.Linear(2, 2))
for _ in range(2):
    model(torch.ones(2))
debugger = PrecisionDebugger(dump_path="own", level="L0")
debugger.start(model)
model(torch.ones(2))
debugger.stop()
debugger.step()
"""


@pytest.fixture
def installed(rig):
    """Returns the variables that put a package named msprobe on the path."""
    folder = rig.folder / "site/msprobe"
    folder.mkdir(parents=True)
    (folder / "__init__.py").write_text("is_real = True")
    (folder / "visualization.py").touch()
    return {"PYTHONPATH": str(folder.parent)}


def launch(rig, code, *flags, variables=None):
    command = ["run", *flags, "--", sys.executable, "-c", code]
    return rig.run("tensortap", *command, variables=variables, timeout=SLOW)


def diagnosis(rig, *flags, variables=None):
    command = ["doctor", "--only", "msprobe", "--json", *flags]
    report = json.loads(rig.run("tensortap", *command, variables=variables).stdout)
    return report["checks"][-1]["detail"]


@pytest.mark.quick
def test_the_alias_wins_with_one_notice_unless_it_is_turned_off(rig, installed):
    on = launch(rig, f"{WHICH}; import msprobe", variables=installed)
    off = launch(
        rig, f"{WHICH}; import msprobe.visualization", "--no-msprobe-alias", variables=installed
    )
    other_rank = launch(rig, WHICH, variables=installed | {"RANK": "1"})

    assert (on.stdout, on.stderr.count(NOTICE)) == ("False\n", 1)
    assert (off.returncode, off.stdout, off.stderr.count(NOTICE)) == (0, "True\n", 0)
    assert (other_rank.stdout, other_rank.stderr.count(NOTICE)) == ("False\n", 0)


@pytest.mark.quick
@pytest.mark.parametrize("flags", [[], ["-I"], ["-S"]])
def test_find_spec_finds_it_without_a_notice_or_a_framework(rig, flags):
    code = "import sys, importlib.util as u; "
    code += "print(bool(u.find_spec('msprobe')), 'torch' in sys.modules)"

    result = rig.run(
        sys.executable, *flags, "-c", code, variables={"LD_PRELOAD": preload_path(rig)}
    )

    assert (result.stdout, result.stderr) == ("True False\n", "")


def test_a_name_that_tensortap_lacks_is_refused_by_name(rig, installed):
    code = """
import importlib.util
for line in (
    "import msprobe.visualization",
    "from msprobe import visualization",
    "from msprobe.pytorch import set_ge_dump_config",
    "from msprobe.pytorch.common.utils import seed_all",
    "import msprobe.pytorch; msprobe.pytorch.set_ge_dump_config",
):
    try:
        exec(line)
    except (ImportError, AttributeError) as error:
        print(isinstance(error, ImportError), str(error).split("does not provide ")[1].split()[0])
print([bool(importlib.util.find_spec(f"msprobe.{x}")) for x in ("visualization", "mindspore")])
"""
    result = launch(rig, code, variables=installed)

    assert result.stdout.splitlines() == [
        *["True msprobe.visualization."] * 2,
        "True msprobe.pytorch.set_ge_dump_config.",
        "True msprobe.pytorch.common.",
        "False msprobe.pytorch.set_ge_dump_config.",
        "[False, True]",
    ], result.stderr


@pytest.mark.parametrize("part", ["pytorch", "mindspore"])
def test_each_part_offers_the_names_of_its_counterpart(rig, part):
    code = f"""
from msprobe.{part} import *
import tensortap.{part} as ours
assert all(name in globals() for name in ours.__all__)
assert PrecisionDebugger is ours.PrecisionDebugger
"""
    result = launch(rig, code)

    assert result.returncode == 0, result.stderr
    assert "nothing will be recorded" not in result.stderr


def test_with_no_flags_only_the_scripts_own_debugger_records(rig):
    result = launch(rig, TRAIN_THEN_DEBUG)

    assert result.returncode == 0, result.stderr
    assert steps_by_rank(rig.folder / "own") == {"rank": [0]}
    assert not (rig.folder / "dump_path").exists()
    assert f"Recorded 1 step of 1 process in {rig.folder}/own" in result.stderr


def test_flags_apply_until_the_script_makes_its_debugger(rig):
    result = launch(rig, TRAIN_THEN_DEBUG, "--out", "out")

    assert result.returncode == 0, result.stderr
    assert steps_by_rank(rig.folder / "out") == {"rank": [0, 1]}
    assert steps_by_rank(rig.folder / "own") == {"rank": [0]}


def test_a_script_that_imports_only_seed_all_is_recorded(rig):
    code = "from msprobe.pytorch import seed_all; seed_all(); import torch; "

    launch(rig, code + "torch.nn.Sequential(torch.nn.Linear(2, 2))(torch.ones(2))")

    assert "Module.0.Linear.forward.0" in rig.recorded_calls()


@pytest.mark.quick
def test_msprobes_own_command_gets_msprobe(rig, installed):
    (rig.folder / "bin").mkdir()
    (rig.folder / "bin/msprobe").write_text(WHICH)

    result = rig.run("tensortap", "run", "--", sys.executable, "bin/msprobe", variables=installed)

    assert result.stdout == "True\n"


@pytest.mark.quick
def test_doctor_says_which_one_a_process_gets(rig, installed):
    folder = rig.folder / "site/msprobe"
    preloaded = installed | {"LD_PRELOAD": preload_path(rig)}

    assert diagnosis(rig).endswith("under `tensortap run`. In other processes it fails")
    assert diagnosis(rig, variables=installed).endswith(f"it gives the msprobe in {folder}")
    assert "gives tensortap, because of LD_PRELOAD" in diagnosis(rig, variables=preloaded)
    assert f"gives the msprobe in {folder}, even under" in diagnosis(
        rig, variables=preloaded | {"TENSORTAP_MSPROBE_ALIAS": "0"}
    )


def test_the_separate_package_needs_no_launcher_and_has_no_file_of_msprobes(rig, installed):
    pip = [sys.executable, "-m", "pip"]
    source = ROOT / "tools/msprobe_alias"
    variables = conda.installer_variables()
    built = rig.run(*pip, "wheel", "--no-deps", source, variables=variables, timeout=SLOW)
    assert built.returncode == 0, built.stdout + built.stderr
    (wheel,) = rig.folder.glob("tensortap_msprobe_alias-*-py3-none-any.whl")
    venv.create(rig.folder / "venv", symlinks=True)
    python = rig.folder / "venv/bin/python"
    rig.run(*pip, "--python", python, "install", "--no-index", wheel, timeout=SLOW)

    alone = rig.run(python, "-c", WHICH, variables=installed)
    (site_packages(rig.folder / "venv") / "tensortap").symlink_to(PACKAGE)
    together = rig.run(python, "-c", WHICH, variables=installed)
    off = rig.run(python, "-c", WHICH, variables=installed | {"TENSORTAP_MSPROBE_ALIAS": "0"})

    with zipfile.ZipFile(wheel) as archive:
        assert all("tensortap" in name.partition("/")[0] for name in archive.namelist())
    assert (alone.stdout, "Install tensortap" in alone.stderr) == ("True\n", True)
    assert (together.stdout, together.stderr.count(NOTICE)) == ("False\n", 1)
    assert (off.stdout, off.stderr) == ("True\n", "")
    assert "tensortap-msprobe-alias is installed" in diagnosis(rig, "--python", python)
