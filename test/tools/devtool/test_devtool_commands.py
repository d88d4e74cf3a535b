"""tools/dev as its users call it."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from devtool import checkout, conda

DEV = checkout.ROOT / "tools/dev"


def dev(*arguments, **options):
    return subprocess.run([DEV, *arguments], capture_output=True, text=True, check=False, **options)


@pytest.mark.parametrize(
    "command",
    ["demo", "run", "test", "test-cpp", "lint", "format", "bench", "fuzz", "arm", "wheel"],
)
def test_help_installs_nothing(command, tmp_path):
    result = dev(command, "--help", env=os.environ | {"TENSORTAP_DEV_HOME": str(tmp_path)})
    assert result.stdout.startswith(f"usage: tools/dev {command}")
    assert (result.returncode, list(tmp_path.iterdir())) == (0, [])


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["dmeo"], "Choose from: demo"),
        (["run"], "give a command"),
        (["bench", "kernel"], "Choose from: kernels"),
        (["test-cpp", "test/deamon"], "They are in: test/client"),
        (["lint", "no/such/file.cc"], "is not a file or folder"),
    ],
)
def test_mistakes_are_refused_with_a_remedy(arguments, remedy):
    result = dev(*arguments)
    assert result.returncode != 0
    assert remedy in result.stderr
    assert "Traceback" not in result.stderr


def test_run_keeps_the_callers_folder_input_and_exit_status(tmp_path):
    code = "import os, sys, tensortap._native; print(os.getcwd(), input(), sys.argv[1]); exit(7)"
    result = dev("run", "python", "-c", code, "--help me", cwd=tmp_path, input="typed\n")
    assert (result.returncode, result.stdout) == (7, f"{tmp_path} typed --help me\n")


def test_run_of_a_missing_program_exits_as_a_shell_would():
    assert dev("run", "no-such-program").returncode == 127


def test_scripts_of_the_frameworks_see_tensortap(tmp_path):
    (tmp_path / "test_import.py").write_text("def test_import(): import tensortap._native")
    assert dev("run", "pytest", cwd=tmp_path).returncode == 0


def test_second_checkout_reuses_the_build_and_runs_its_own_python_files(tmp_path):
    assert dev("run", "true").returncode == 0
    clone = tmp_path / "a clone"
    for file in checkout.product_files():
        copy = clone / file.relative_to(checkout.ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    (clone / "hooks/tensortap/added.py").write_text("print('added')")

    command = [clone / "tools/dev", "run", "python", "-m", "tensortap.added"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)

    assert (result.stdout, result.stderr) == ("added\n", "")


def test_demo_names_the_planted_fault_and_shows_the_slowdown(tmp_path):
    result = dev("demo", env=os.environ | {"TMPDIR": str(tmp_path)})
    assert result.returncode == 0, result.stderr
    assert list(tmp_path.glob("tensortap-demo-*/report.html"))
    assert "The runs diverge at Functional.layer_norm.3.forward, in step 0" in result.stdout
    assert "is 1e-06 in the bad run, against 1e-05 in the good run" in result.stdout
    assert "Module   transformer.h.1.ln_2 (LayerNorm)" in result.stdout
    assert "Other findings" not in result.stdout
    assert "losses are bit-identical" in result.stdout
    assert re.search(r"Slowdown: \d+\.\d\dx", result.stdout)


def test_a_path_builds_and_runs_only_its_own_tests():
    result = dev("test", "test/proto")
    assert re.fullmatch(r"[1-9]\d* passed, 0 failed\n", result.stdout), result.stderr
    assert set(re.findall(r"^//(test/\w+)\S* .*PASSED", result.stderr, re.MULTILINE)) == {
        "test/proto"
    }


def test_a_selection_of_no_test_fails():
    result = dev("test", "test/tools/test_docs.py", "-k", "no_such_test")
    assert (result.returncode, result.stdout.splitlines()[-1]) == (1, "0 passed, 1 failed")


def test_compilers_get_their_arm_names_on_arm():
    specs = conda.read_specs(checkout.ROOT / "environment.yml", "aarch64")
    assert "sysroot_linux-aarch64=2.28" in specs
    assert not [spec for spec in specs if "linux-64" in spec or spec == "conda-forge"]


@pytest.mark.release
def test_environment_is_made_where_there_is_no_conda(tmp_path):
    code = "from devtool import conda; print(conda.interpreter('3.12'))"
    env = os.environ | {"PATH": "", "TENSORTAP_DEV_HOME": str(tmp_path)}
    prefix = subprocess.check_output(
        [sys.executable, "-c", code], cwd=checkout.ROOT / "tools", env=env, text=True
    ).strip()
    version = subprocess.check_output([f"{prefix}/bin/python", "--version"], text=True)
    assert version.startswith("Python 3.12.")
    assert (tmp_path / "rattler").is_dir()
    shutil.rmtree(tmp_path)
