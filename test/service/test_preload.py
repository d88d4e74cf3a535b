"""The LD_PRELOAD shim itself, in each kind of process. test/pytorch/ has what it then records."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from devtool import conda
from support.dump_files import read_dump, steps_by_rank
from support.processes import program
from support.training_job import SLOW, TRAIN, preload_path

FORWARD = "import torch; torch.nn.Sequential(torch.nn.Linear(2, 2))(torch.ones(2))"
FIRST_RECORD = "Functional.linear.0.forward"
VERSIONS = [
    pytest.param(version, marks=[] if version == conda.DEFAULT_PYTHON else pytest.mark.release)
    for version in conda.PYTHON_VERSIONS
]


@pytest.fixture
def preloaded(rig):
    (rig.folder / "config.json").write_text(json.dumps({"dump_path": "out"}))
    return {"LD_PRELOAD": preload_path(rig), "TENSORTAP_CONFIG": "config.json"}


@pytest.mark.quick
def test_the_shim_needs_only_glibc_and_exports_only_acls_dump_calls(rig):
    with open(preload_path(rig), "rb") as file:
        elf = ELFFile(file)
        needed = [tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")]
        symbols = elf.get_section_by_name(".dynsym").iter_symbols()
        exported = {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"}

    assert sorted(needed) == ["libc.so.6", "libdl.so.2"]
    assert exported - {"_init", "_fini"} == {
        *("aclInit", "aclFinalize", "aclmdlInitDump", "aclmdlSetDump", "aclmdlFinalizeDump"),
        *("acldumpRegCallback", "acldumpUnregCallback"),
    }


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(
    ("flags", "variables"),
    [([], {}), (["-I"], {}), (["-X", "dev"], {}), (["-X", "tracemalloc"], {})]
    + [([], {"PYTHONMALLOC": name}) for name in ("debug", "malloc_debug")],
)
def test_a_python_with_no_framework_is_left_alone(rig, preloaded, version, flags, variables):
    python = conda.interpreter(version) / "bin/python"
    code = "import os, sys; print(sorted(sys.modules), os.listdir('/proc/self/task')[1:])"

    plain = rig.run(python, *flags, "-c", code, variables=variables)
    result = rig.run(python, *flags, "-c", code, variables=preloaded | variables)

    assert (result.returncode, result.stdout, result.stderr) == (0, plain.stdout, "")
    assert not rig.socket.parent.exists()


def test_a_shell_is_left_alone(rig, preloaded):
    result = rig.run(
        "sh", "-c", "ls /proc/$$/task | wc -l; grep -c preload /proc/$$/maps", variables=preloaded
    )

    threads, mappings = map(int, result.stdout.split())
    assert (threads, result.stderr) == (1, "")
    assert mappings > 0


@pytest.mark.parametrize(
    ("flags", "variables", "prelude"),
    [
        (["-I", "-X", "dev"], {}, ""),
        ([], {"PYTHONMALLOC": "debug"}, "import importlib; importlib.import_module('torch'); "),
        (
            [],
            {},
            "from torch.nn import Linear; ",
        ),
    ],
)
def test_it_dumps_however_python_is_started_and_torch_imported(
    rig, preloaded, flags, variables, prelude
):
    result = rig.run(
        sys.executable, *flags, "-c", prelude + FORWARD, variables=preloaded | variables
    )

    assert result.returncode == 0, result.stderr
    assert list(read_dump(rig.folder / "out/step0/rank")["data"]) == [FIRST_RECORD]
    assert steps_by_rank(rig.folder / "out") == {"rank": [0]}


def test_it_dumps_with_a_shared_libpython_that_lacks_tensortap(rig, preloaded, c_compiler):
    base = Path(sys.base_prefix)
    (rig.folder / "main.c").write_text(
        "int Py_BytesMain(int, char**); int main(int c, char** v) { return Py_BytesMain(c, v); }"
    )
    library = [
        f"-L{base}/lib",
        f"-Wl,-rpath,{base}/lib",
        f"-lpython{sysconfig.get_python_version()}",
    ]
    subprocess.run([c_compiler, "main.c", "-o", "python", *library], cwd=rig.folder, check=True)
    code = "import importlib.util as u; assert not u.find_spec('tensortap'); " + FORWARD
    variables = preloaded | {"PYTHONHOME": str(base), "PYTHONMALLOC": "debug"}

    result = rig.run(rig.folder / "python", "-c", code, variables=variables)

    assert result.returncode == 0, result.stderr
    assert list(read_dump(rig.folder / "out/step0/rank")["data"]) == [FIRST_RECORD]


@pytest.mark.release
@pytest.mark.parametrize("fixture", ["oldest_python", "newest_python"])
def test_it_dumps_at_both_ends_of_the_supported_range(rig, request, fixture):
    python = request.getfixturevalue(fixture)

    result = rig.run(
        python.with_name("tensortap"), "run", "--level", "mix", "--out", "out",
        "--", python, "-X", "dev", TRAIN, "2", timeout=SLOW,
    )  # fmt: skip

    assert result.returncode == 0, result.stderr
    assert steps_by_rank(rig.folder / "out") == {"rank": [0, 1]}
    assert "Module.head.Linear.backward.0" in read_dump(rig.folder / "out/step1/rank")["data"]


def test_a_script_with_its_own_debugger_keeps_control(rig, preloaded):
    code = (
        "from tensortap.pytorch import PrecisionDebugger\n"
        "debugger = PrecisionDebugger(dump_path='own', step=[1])\n"
        f"for _ in range(3):\n with debugger.record(): {FORWARD}"
    )

    result = rig.run(sys.executable, "-c", code, variables=preloaded)

    assert (result.returncode, result.stderr) == (0, "")
    assert steps_by_rank(rig.folder / "own") == {"rank": [1]}
    assert not (rig.folder / "out").exists()


def test_a_bad_config_stops_the_script_as_it_imports_the_framework(rig, preloaded):
    (rig.folder / "config.json").write_text('{"dump_path": "out", "level": "L7"}')
    code = "try:\n import torch\nexcept Exception: pass\nprint('went on')"

    result = rig.run(sys.executable, "-c", code, variables=preloaded)

    assert (result.returncode, result.stdout) == (1, "")
    assert '"level" is "L7"' in result.stderr


def test_an_install_whose_path_has_a_space_can_be_preloaded(rig):
    package = rig.folder / "my env/tensortap"
    shutil.copytree(Path(program("tensortap")).resolve().parents[1], package)

    result = rig.run(
        package / "bin/tensortap",
        "run",
        "--level=L1",
        "--",
        sys.executable,
        "-c",
        FORWARD + "; import tensortap; print(tensortap.__file__)",
    )

    assert result.stdout == f"{package}/__init__.py\n"
    assert rig.recorded_calls() == [FIRST_RECORD]
