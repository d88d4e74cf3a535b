"""Installing with pip, outside the checkout and with no conda on PATH."""

import json
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest

from devtool import backend, checkout, conda, runtimes, store, venv, wheel
from support.dump_files import steps_by_rank
from support.processes import free_port
from support.training_job import ON_LOOPBACK, TRAIN

# One process at a time writes dist/.
pytestmark = [pytest.mark.release, pytest.mark.xdist_group("dist")]

NEWEST = runtimes.NEWEST_TORCHS_PYTHON
GLIBC = re.compile(r"(lib(c|dl|m|nss_\w+|pthread|resolv|rt)|ld)(-[-\w.]+)?\.so(\.\d)?")


def run(command, env, folder="/"):
    result = subprocess.run(
        command, env=env, cwd=folder, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(prefix, python_version, *arguments, path=""):
    base = conda.interpreter(python_version)
    venv.create(base, prefix, "--without-pip")
    pip = [base / "bin/python", "-m", "pip", "--python", prefix / "bin/python"]
    run(
        [*pip, "install", "--no-cache-dir", *arguments],
        conda.installer_variables() | {"PATH": path},
    )


def add_pypi_torch(prefix):
    # Shared with the other tests, since installing it takes gigabytes.
    torch_folder = venv.site_packages(runtimes.newest_base())
    (venv.site_packages(prefix) / "torch.pth").write_text(f"{torch_folder}\n")
    (prefix / "bin/torchrun").write_text('#!/bin/sh\nexec python -m torch.distributed.run "$@"\n')
    (prefix / "bin/torchrun").chmod(0o755)


def run_readmes_first_example(prefix, folder):
    """Runs the README's first block that uses `tensortap`, with two ranks instead of eight."""
    blocks = re.findall(r"```sh\n(.*?)```", (checkout.ROOT / "README.md").read_text(), re.DOTALL)
    example = next(block for block in blocks if block.startswith("tensortap "))
    example = example.replace("--nproc-per-node 8", "--nproc-per-node 2")
    # The example takes the good run for granted.
    good_run = example.splitlines()[0].replace("npu_dump", "gpu_dump")
    add_pypi_torch(prefix)
    folder.mkdir()
    arguments = "import sys\nsys.argv[1:] = ['4', '--launch', 'ddp']\n"
    (folder / "train.py").write_text(arguments + Path(TRAIN).read_text())
    with tempfile.TemporaryDirectory() as sockets:
        env = {"PATH": str(prefix / "bin"), "TENSORTAP_SOCKET": f"{sockets}/daemon.sock"}
        env |= {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": str(free_port())} | ON_LOOPBACK
        run(["/bin/sh", "-ec", f"{good_run}\n{example}"], env, folder)
    assert steps_by_rank(folder / "npu_dump") == {"rank0": [0, 1, 2], "rank1": [0, 1, 2]}
    assert "encoder" in (folder / "report.html").read_text()


def dump_with_pypi_torch(prefix, dump_path):
    """Returns the libraries that each process mapped, once its dump has been checked."""
    add_pypi_torch(prefix)
    script = Path(__file__).with_name("train_and_inspect.py")
    with tempfile.TemporaryDirectory() as folder:
        # A socket of its own, so that the daemon too is this installation's.
        env = {"PATH": str(prefix / "bin"), "TENSORTAP_SOCKET": f"{folder}/daemon.sock"}
        output = run([prefix / "bin/python", script, dump_path], env)
    records = json.loads((dump_path / "step0/rank/dump.json").read_text())["data"]
    assert records["Module.0.Linear.forward.0"]["input_args"][0]["Mean"] == 2
    assert "Functional.relu.0.backward" in records
    return json.loads(output.splitlines()[-1])


@pytest.mark.parametrize("python_version", conda.PYTHON_VERSIONS)
def test_extension_and_programs_work_in_each_python(wheel_file, tmp_path, python_version):
    install(tmp_path, python_version, "--no-index", wheel_file)
    code = "import tensortap._native as native; print(native.__file__)"
    extension = run([tmp_path / "bin/python", "-c", code], {})
    assert f"cpython-{python_version.replace('.', '')}-" in extension
    for program in ("tensortap", "tensortapd"):
        assert checkout.version() in run([tmp_path / "bin" / program, "--version"], {})


def test_wheel_dumps_with_no_library_from_the_build_machine(wheel_file, tmp_path):
    prefix = tmp_path / "a venv"
    install(prefix, NEWEST, "--no-index", wheel_file)

    mapped = dump_with_pypi_torch(prefix, tmp_path / "dump")

    package = venv.site_packages(prefix).resolve() / "tensortap"
    for program in ("tensortap-link", "tensortapd"):
        outside = [path for path in map(Path, mapped[program]) if package not in path.parents]
        assert [path for path in outside if not GLIBC.fullmatch(path.name)] == []
        assert [path for path in outside if store.home() in path.parents] == []
    in_trainer = list(map(Path, mapped["trainer"]))
    ours = [path.name for path in in_trainer if package in path.parents]
    assert [name.partition(".")[0] for name in ours] == ["_native"]
    # The test's interpreter and torch are kept in the dev home; nothing else there may be used.
    borrowed = {conda.interpreter(NEWEST), runtimes.newest_base()}
    others = [path for path in in_trainer if not borrowed.intersection(path.parents)]
    assert [path for path in others if store.home() in path.parents] == []


def test_wheel_runs_the_readmes_first_example(wheel_file, tmp_path):
    install(tmp_path / "venv", NEWEST, "--no-index", wheel_file)

    run_readmes_first_example(tmp_path / "venv", tmp_path / "work")


def test_pip_installs_from_a_git_repository(tmp_path):
    git = shutil.which("git")
    if not git:
        pytest.skip("needs git")
    repository = tmp_path / "a repository"
    metadata = [checkout.ROOT / name for name in wheel.METADATA_SOURCES]
    for file in checkout.product_files() + checkout.files_under(metadata):
        copy = repository / file.relative_to(checkout.ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "The working tree"]):
        run([git, "-C", repository, *arguments], {"PATH": os.defpath})
    # git runs its own helpers from a folder that it knows, so nothing else need be on PATH.
    (tmp_path / "path").mkdir()
    (tmp_path / "path/git").symlink_to(git)

    install(tmp_path / "venv", NEWEST, f"git+{repository.as_uri()}", path=str(tmp_path / "path"))

    shutil.rmtree(repository)
    run_readmes_first_example(tmp_path / "venv", tmp_path / "work")


def test_source_distribution_holds_all_that_a_build_reads(tmp_path):
    with tarfile.open(tmp_path / backend.build_sdist(str(tmp_path))) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert {"PKG-INFO", "pyproject.toml", "LICENSE", ".bazelrc", "WORKSPACE"} <= names
    assert {str(file.relative_to(checkout.ROOT)) for file in checkout.product_files()} <= names
