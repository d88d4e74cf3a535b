"""`tensortap doctor` on this machine, on the simulated CANN, and on ones that are broken."""

import json
import os
import shutil
import signal
import sys
import venv
from pathlib import Path

import pytest
import torch

from support.ascend.install import cann, cann_without, torch_npu_variables
from support.parts import part
from support.processes import freeze, is_running, program
from support.waiting import eventually

FUNCTIONS = [
    *("aclInit", "aclFinalize", "aclmdlInitDump", "aclmdlSetDump", "aclmdlFinalizeDump"),
    *("aclrtSynchronizeDevice", "acldumpRegCallback", "acldumpUnregCallback"),
]


@pytest.fixture
def doctor(rig):
    """Returns a function that runs the doctor, checks its report, and gives findings by name."""
    (rig.folder / "tmp").mkdir()
    rig.environment["TMPDIR"] = str(rig.folder / "tmp")

    def run(only, *flags, **variables):
        variables = {name: str(value) for name, value in variables.items()}
        flags = [*flags, "--only", only] if only else flags
        result = rig.run("tensortap", "doctor", "--json", *flags, variables=variables, timeout=300)
        report = json.loads(result.stdout)
        problems = [x for x in report["checks"] if x["status"] in ("warning", "failed")]
        assert all(problem["remedy"] for problem in problems)
        assert report["ok"] == all(problem["status"] == "warning" for problem in problems)
        assert (result.returncode, result.stderr) == (0 if report["ok"] else 1, "")
        assert not list((rig.folder / "tmp").glob("tensortap-*"))
        return {finding.pop("check"): finding for finding in report["checks"]}

    return run


def statuses(findings):
    return {name: finding["status"] for name, finding in findings.items() if name != "tensortap"}


def package(folder, name, source):
    """Returns a folder for PYTHONPATH, which has a package of that name."""
    (folder / "site" / name).mkdir(parents=True)
    (folder / "site" / name / "__init__.py").write_text(source)
    return folder / "site"


def broken_cann(folder, fault):
    """Returns a folder for LD_LIBRARY_PATH, whose libascendcl.so is broken_cann.c with `fault`."""
    libraries = shutil.copytree(cann() / "lib64", folder / "lib")
    sources = {
        "libacl_real.so": cann() / "lib64/libascendcl.so",
        "libascendcl.so": part(f"libcann_{fault}.so"),
    }
    for name, source in sources.items():
        (libraries / name).write_bytes(source.read_bytes().replace(b"libascendcl", b"libacl_real"))
    return libraries


def test_machine_without_ascend_is_healthy(doctor, rig):
    (rig.folder / "json.py").write_text("raise SystemExit('the current folder was imported')")
    findings = doctor(None, "--no-devices", TENSORTAP_CONFIG="/absent.json", RANK=3)
    assert statuses(findings) == {
        **dict.fromkeys(["daemon", "shared-memory", "python", "extension", "msprobe"], "ok"),
        **dict.fromkeys(
            ["torch", "torch-dump", "mindspore", "mindspore-dump", "mindspore-hook"], "ok"
        ),
        **dict.fromkeys(["cann", "torch_npu"], "absent"),
        "cuda": "ok" if torch.cuda.device_count() else "absent",
    }
    assert findings["torch"]["detail"].startswith(torch.__version__)
    assert findings["python"]["detail"].split(" at ")[1].startswith(sys.prefix)
    assert "a private one started" in findings["daemon"]["detail"]
    assert "the daemon took it" in findings["shared-memory"]["detail"]
    eventually(lambda: not rig.socket.exists())
    assert not (rig.folder / "dump_path").exists()


@pytest.mark.quick
def test_text_gives_each_remedy_under_its_problem(rig):
    result = rig.run("tensortap", "doctor", "--only", "CANN,python")
    assert result.returncode == 1
    assert result.stdout.splitlines()[-4:] == [
        "failed   cann                   libascendcl.so was not found. "
        "It is needed only for level L2 on NPUs",
        "                                Install CANN, and source its set_env.sh.",
        "",
        "1 failure, 0 warnings.",
    ]


@pytest.mark.parametrize("flags", [("--only", "gpu"), ("--only", ""), ("--timeout", "0")])
def test_bad_flag_is_refused(rig, flags):
    result = rig.run("tensortap", "doctor", *flags)
    assert (result.returncode, result.stdout) == (2, "")
    assert flags[0] in result.stderr


def test_running_daemon_is_asked_and_shows_no_stray_job(doctor, rig):
    daemon = rig.start_daemon()
    findings = doctor("daemon")
    assert statuses(findings) == {"daemon": "ok", "shared-memory": "ok"}
    assert f"process {daemon.pid}" in findings["daemon"]["detail"]
    assert "doctor" not in json.dumps(rig.status()).replace(str(rig.folder), "")
    Path(f"{rig.socket}.ring").unlink()
    assert "over gRPC" in doctor("daemon")["shared-memory"]["detail"]
    freeze(daemon.pid)
    assert statuses(doctor("daemon")) == {"daemon": "failed", "shared-memory": "ok"}


def test_full_daemon_is_a_warning(doctor, rig):
    rig.start_daemon("--max-processes", "1")
    rig.attach()
    assert "--max-processes" in doctor("daemon")["daemon"]["remedy"]


def test_remote_daemon_is_attached_to(doctor, rig):
    token = rig.folder / "token"
    token.write_text("0123456789abcdef" * 2)
    token.chmod(0o600)
    daemon = rig.start_daemon(
        "--listen", "127.0.0.1:0", "--token-file", token, "--allow-root", rig.folder
    )
    remote = {"TENSORTAP_REMOTE": daemon.listening["listen"]}
    assert doctor("daemon", **remote, TENSORTAP_TOKEN_FILE=token)["daemon"]["status"] == "ok"
    assert doctor("daemon", **remote)["daemon"]["status"] == "failed"


def test_daemon_that_cannot_start_fails_the_recording_too(doctor, rig):
    findings = doctor("daemon,torch", "--no-devices", TENSORTAP_DAEMON=rig.folder / "absent")
    for name in ("daemon", "torch-dump"):
        assert findings[name]["status"] == "failed"
        assert str(rig.folder / "absent") in findings[name]["detail"]


def test_ring_that_cannot_be_made_is_reported(rig):
    command = ["sh", "-c", 'ulimit -f 64; exec "$0" doctor --only daemon', program("tensortap")]
    process = rig.start(*command)
    assert "failed   shared-memory" in process.communicate()[0]
    assert process.returncode == 1


def test_python_without_tensortap_or_torch(doctor, rig):
    venv.create(rig.folder / "bare", symlinks=True)
    findings = doctor(None, "--python", rig.folder / "bare/bin/python")
    assert (findings["extension"]["status"], findings["torch"]["status"]) == ("warning", "absent")
    assert f"{rig.folder}/bare/bin/python -m pip" in findings["extension"]["remedy"]


@pytest.mark.parametrize(("python", "why"), [("/absent", "No such file"), ("false", "status 1")])
def test_python_that_does_not_run_is_reported_once(doctor, python, why):
    findings = doctor("python,torch", "--python", python)
    assert statuses(findings) == {"python": "failed"}
    assert why in findings["python"]["detail"]


@pytest.mark.parametrize(
    ("source", "detail"),
    [
        ("raise OSError('no\\n\\udcff')", "Importing torch raised OSError: no \\udcff"),
        ("import os; print('bye', flush=True); os.abort()", "(Aborted), after printing: bye"),
        ("raise SystemExit(0)", "Importing torch ended the process with status 0"),
        ("__version__ = '1.13.1'", "1.13.1 in "),
    ],
)
def test_broken_framework_spares_the_next(doctor, rig, source, detail):
    package(rig.folder, "mindspore", "__version__ = '2.7.0'")
    findings = doctor("torch,mindspore", PYTHONPATH=package(rig.folder, "torch", source))
    assert statuses(findings) == {"torch": "failed", "mindspore": "warning", "mindspore-hook": "ok"}
    assert detail in findings["torch"]["detail"]


def test_hanging_framework_is_ended_by_the_timeout_or_a_signal(doctor, rig):
    pid = rig.folder / "pid"
    source = f"import os, time; open('{pid}', 'w').write(str(os.getpid())); time.sleep(600)"
    variables = {"PYTHONPATH": str(package(rig.folder, "torch", source))}
    process = rig.start(program("tensortap"), "doctor", "--only", "torch", variables=variables)
    probe = eventually(lambda: pid.exists() and pid.read_text())
    process.terminate()
    assert process.wait() == -signal.SIGTERM
    eventually(lambda: not is_running(probe))
    findings = doctor("torch", "--timeout", "1", **variables)
    assert "did not end within 1 s" in findings["torch"]["detail"]


def test_cann_and_torch_npu_are_tried_to_the_end(doctor):
    findings = doctor("cann,torch_npu", LD_LIBRARY_PATH=cann() / "lib64", **torch_npu_variables())
    checks = ["cann", *FUNCTIONS, "cann-dump", "torch_npu", "npu-dump", "kernel-dump"]
    assert statuses(findings) == dict.fromkeys(checks, "ok")
    assert findings["cann"]["detail"] == f"CANN 8.1.RC1 at {cann()}/lib64/libascendcl.so"
    assert findings["acldumpRegCallback"]["detail"] == "in libascend_dump.so"
    assert findings["kernel-dump"]["detail"].startswith("Kernel.aclnnAdd")


@pytest.mark.parametrize(
    ("operators", "status", "words"),
    [("'sum'", "warning", "copied to the host"), ("", "failed", "but the dump has")],
)
def test_an_npu_that_gives_wrong_statistics_is_found(doctor, rig, operators, status, words):
    """In the first case the NPU's sums are wrong. In the second, each copy to the host fails."""
    source = f"""
import torch, torch_npu
torch_npu.simulator.wrong_results = dict.fromkeys([{operators}], lambda result: result * 2)
if not torch_npu.simulator.wrong_results:
    torch_npu.simulator.jit_compile = True
    torch_npu.simulator.on_next_wait = lambda arrive: None
"""
    variables = torch_npu_variables()
    del variables["SIMULATED_CANN"]
    variables["PYTHONPATH"] += f":{package(rig.folder, 'sitecustomize', source)}"
    finding = doctor("torch_npu", **variables)["npu-dump"]
    assert (finding["status"], words in finding["detail"]) == (status, True)


@pytest.mark.quick
def test_missing_function_is_named(doctor, rig):
    folder = cann_without(rig.folder, "acldumpRegCallback") / "lib64"
    expected = {**dict.fromkeys(["cann", *FUNCTIONS], "ok"), "acldumpRegCallback": "failed"}
    assert statuses(doctor("cann", LD_LIBRARY_PATH=folder)) == expected


def test_cann_that_is_not_set_up_or_lacks_a_library(doctor, rig):
    home = cann_without(rig.folder / "toolkit")
    (rig.folder / "toolkit/set_env.sh").touch()
    remedy = doctor("cann", ASCEND_HOME_PATH=home)["cann"]["remedy"]
    assert remedy == f"Source {rig.folder}/toolkit/set_env.sh."
    os.remove(home / "lib64/libascend_dump.so")
    detail = doctor("cann", LD_LIBRARY_PATH=home / "lib64")["cann"]["detail"]
    assert "does not load: libascend_dump.so" in detail


@pytest.mark.parametrize(
    ("fault", "check", "detail"),
    [
        (
            "crash_on_load",
            "cann",
            "Loading libascendcl.so crashed (Segmentation fault)",
        ),
        (
            "crash_in_set_dump",
            "cann-dump",
            "aclmdlSetDump crashed (Segmentation fault)",
        ),
        ("fail_in_init", "cann-dump", "aclInit failed with 500000"),
    ],
)
def test_cann_that_crashes_or_fails_is_reported(doctor, rig, fault, check, detail):
    folder = broken_cann(rig.folder, fault)
    finding = doctor("cann", LD_LIBRARY_PATH=folder)[check]
    assert (finding["status"], finding["detail"]) == ("failed", detail)
    assert "cann-dump" not in doctor("cann", "--no-devices", LD_LIBRARY_PATH=folder)
