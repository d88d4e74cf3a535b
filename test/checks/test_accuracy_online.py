"""A running job streams its calls to a checker, over mutual TLS or through a shared folder."""

import contextlib
import json
import shutil
import subprocess

import pytest
import torch

from support.credentials import Credentials
from support.processes import free_port
from support.pytorch.transformer import loss_of, make_training
from tensortap._control.debugger import controlling


@contextlib.contextmanager
def checker(rig, **settings):
    config = rig.folder / "checker.json"
    config.write_text(json.dumps({"run_ut": {"is_online": True, **settings}}))
    command = ["tensortap", "run_ut", "-config", config, "-o", "out"]
    with subprocess.Popen(command, cwd=rig.folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            if "nfs_path" not in settings:
                assert process.stdout.readline().startswith("Listening")
            yield process
        finally:
            process.terminate()


def run_job(rig, **settings):
    """Trains two steps, with a GELU kernel that goes wrong in the second."""
    model, _ = make_training()
    library = torch.library.Library("aten", "IMPL")
    debugger = rig.debugger(task="tensor", level="L1", online_run_ut=True, **settings)
    for _ in range(2):
        with debugger.record():
            loss_of(model).backward()
        if not library._op_impls:
            library.impl("gelu", lambda x, approximate="none": x * torch.sigmoid(1.702 * x), "CPU")
    with controlling("pytorch") as controller:
        controller.close()


def check_findings(rig, process):
    assert process.wait(120) == 0
    wrong = ["Functional.gelu.0@step1", "Functional.gelu.1@step1"]
    assert rig.failed() == rig.failed("out", "api_precision_compare_result") == wrong
    assert rig.graded()["Functional.gelu.0@step0"]["Forward Test Success"] == "pass"
    assert not list(rig.folder.glob("out/.spool*"))


def certificates(rig, services, client="operator"):
    keys, folder = rig.folder / "keys", rig.folder / "tls"
    for each in (keys, folder):
        each.mkdir()
    issued = Credentials(keys, services / "openssl")
    sources = [issued.ca, issued.cert, issued.key, *getattr(issued, client)]
    names = ["ca.crt", "server.crt", "server.key", "client.crt", "client.key"]
    for source, name in zip(sources, names, strict=True):
        shutil.copy(source, folder / name)
    (folder / "crl.pem").write_text(issued.revocations(issued.viewer[0]))
    return {"host": "127.0.0.1", "port": free_port(), "tls_path": str(folder)}


def test_over_mutual_tls(rig, services):
    address = certificates(rig, services)
    with checker(rig, **address) as process:
        run_job(rig, **address)
        check_findings(rig, process)
    assert not rig.dump_path.exists()


@pytest.mark.quick
def test_over_plain_loopback_the_checkers_own_user_gets_in(rig):
    address = {"host": "localhost", "port": free_port(), "tls_path": ""}
    with checker(rig, **address) as process:
        with rig.debugger(task="tensor", level="L1", online_run_ut=True, **address).record():
            torch.ones(2).sin()
        with controlling("pytorch") as controller:
            controller.close()
        assert process.wait(120) == 0
    assert "Tensor.sin.0@step0" in rig.graded()


def test_through_a_shared_folder(rig):
    shared = {"nfs_path": str(rig.folder / "shared")}
    with checker(rig, **shared) as process:
        run_job(rig, **shared)
        check_findings(rig, process)


@pytest.mark.parametrize("client", ["stranger", "viewer"], ids=["unknown", "revoked"])
def test_a_certificate_that_is_not_trusted_is_refused_and_the_job_goes_on(
    rig, services, client, capfd
):
    address = certificates(rig, services, client)
    with checker(rig, **address):
        run_job(rig, **address)
        assert not list(rig.folder.glob("out/.spool*/step*"))
    assert "nothing will be recorded" in capfd.readouterr().err


def test_a_checker_beyond_loopback_needs_tls(rig):
    config = rig.folder / "checker.json"
    settings = {"is_online": True, "host": "0.0.0.0", "port": free_port(), "tls_path": ""}
    config.write_text(json.dumps({"run_ut": settings}))
    assert "needs TLS" in rig.command("run_ut", "-config", config, status=2).stderr
