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

# One process at a time writes dist/.
pytestmark = [pytest.mark.release, pytest.mark.xdist_group("dist")]

NEWEST = conda.PYTHON_VERSIONS[-1]
GLIBC = re.compile(r"(lib(c|dl|m|nss_\w+|pthread|resolv|rt)|ld)(-[-\w.]+)?\.so(\.\d)?")


def run(command, env):
    result = subprocess.run(command, env=env, cwd="/", capture_output=True, text=True, check=False)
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


def dump_with_pypi_torch(prefix, dump_path):
    """Returns the libraries that each process mapped, once its dump has been checked."""
    # Shared with the other tests, since installing it takes gigabytes.
    torch_folder = venv.site_packages(runtimes.newest_base())
    (venv.site_packages(prefix) / "torch.pth").write_text(f"{torch_folder}\n")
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
    assert "tensortapd" in dump_with_pypi_torch(tmp_path / "venv", tmp_path / "dump")


def test_source_distribution_holds_all_that_a_build_reads(tmp_path):
    with tarfile.open(tmp_path / backend.build_sdist(str(tmp_path))) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert {"PKG-INFO", "pyproject.toml", "LICENSE", ".bazelrc", "WORKSPACE"} <= names
    assert {str(file.relative_to(checkout.ROOT)) for file in checkout.product_files()} <= names
