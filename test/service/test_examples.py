"""The deployment examples in docs/examples, as their linters see them. None of them is started."""

import re
import shutil
import subprocess

import pytest

from devtool import checkout, linters
from support.processes import program
from support.waiting import PATIENCE

EXAMPLES = checkout.ROOT / "docs/examples"
UNIT = EXAMPLES / "tensortapd@.service"
BATCH = EXAMPLES / "slurm.sbatch"
MANIFEST = EXAMPLES / "kubernetes.yaml"

# The examples also use these flags of other programs. Any flag that isn't here must be ours.
FOREIGN_FLAGS = {
    "kubectl": "--from-file",
    "sbatch": "--job-name --ntasks-per-node --gpus-per-node --exclusive",
    "srun": "--export --kill-on-bad-exit",
    "systemctl": "--now",
    "torchrun": "--nnodes --nproc-per-node --node-rank --master-addr --master-port "
    "--rdzv-backend --rdzv-endpoint --rdzv-id",
}
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
VARIABLE = re.compile(r"TENSORTAP_[A-Z_]+")


def run(*command):
    """Returns the exit status, and both outputs as one text."""
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    return result.returncode, result.stdout + result.stderr


def edited(text, old, new):
    assert old in text
    return text.replace(old, new, 1)


def test_systemd_accepts_the_unit(tmp_path):
    analyze = shutil.which("systemd-analyze")
    if not analyze:
        pytest.skip("needs systemd-analyze, which comes with systemd")

    def verify(text):
        (tmp_path / UNIT.name).write_text(text)
        instance = tmp_path / UNIT.name.replace("@", "@alice")
        # Without --recursive-errors, a line that systemd ignores doesn't change the exit status.
        return run(analyze, "verify", "--man=no", "--recursive-errors=no", instance)

    unit = edited(UNIT.read_text(), "/opt/tensortap/bin/tensortapd", program("tensortapd"))
    assert verify(unit) == (0, "")

    status, output = verify(edited(unit, "ProtectSystem=", "ProtectSistem="))
    assert status != 0
    assert "ProtectSistem" in output


def test_shellcheck_accepts_the_batch_script(tmp_path, services):
    assert run(services / "shellcheck", "--norc", BATCH) == (0, "")

    broken = tmp_path / BATCH.name
    broken.write_text(edited(BATCH.read_text(), 'mkdir -p "$DUMPS"', "mkdir -p $DUMPS"))
    status, output = run(services / "shellcheck", "--norc", broken)
    assert status != 0
    assert "SC2086" in output


@pytest.mark.parametrize("version", ["1.29", "1.37"])
def test_the_manifest_fits_the_kubernetes_schemas(tmp_path, version):
    validate = [linters.kubernetes_validate(), "--strict", "--kubernetes-version", version]
    status, output = run(*validate, MANIFEST)
    assert status == 0, output
    # A kind that has no schema gets only a warning, so each must be seen to pass.
    assert re.findall(r"passed for resource (\S+)", output) == ["service/train", "job/train"]
    assert "WARN" not in output

    broken = tmp_path / MANIFEST.name
    broken.write_text(edited(MANIFEST.read_text(), "startupProbe:", "startProbe:"))
    status, output = run(*validate, broken)
    assert status != 0
    assert "startProbe" in output


@pytest.fixture(scope="module")
def known_names():
    """Returns the flags and variables that the programs' help lists, or that the link reads."""
    commands = [[program("tensortapd")]]
    commands += [[program("tensortap"), name] for name in ("run", "status", "dump")]
    helps = "".join(run(*command, "--help")[1] for command in commands)
    link = "".join(file.read_text() for file in (checkout.ROOT / "client/link").glob("*.cc"))
    return {*FLAG.findall(helps), *VARIABLE.findall(helps + link)}


@pytest.mark.parametrize("example", [UNIT, BATCH, MANIFEST], ids=lambda path: path.name)
def test_every_flag_and_variable_exists(example, known_names):
    def unknown(text):
        foreign = " ".join(FOREIGN_FLAGS.values()).split()
        return {*FLAG.findall(text), *VARIABLE.findall(text)}.difference(known_names, foreign)

    text = example.read_text()
    assert unknown(text) == set()

    broken = edited(edited(text, "--tls-key", "--tls-keys"), "TENSORTAP_SOCKET", "TENSORTAP_SOCK")
    assert unknown(broken) == {"--tls-keys", "TENSORTAP_SOCK"}
