"""Known tensors go from each host through the shim, the ring and the daemon."""

import hashlib
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from support.ascend.host import HOSTS, Host
from support.ascend.ops import Op, Tensor, add, cast
from support.ascend.rig import CORE, PRELOAD, Marks, messages, network, same, whole_numbers
from support.paths import PACKAGE

ALL_TYPES = ["Conv2D", "MatMul", "Add"]
# Set this variable to some thousands to run the test with a kernel of several GB.
LARGE_MIB = int(os.environ.get("TENSORTAP_TEST_KERNEL_MIB", "256"))


def run(host, kind, ops):
    return host.step(ops) if kind == "mindspore" else host.run_model(ops)


def dump_once(dump, ops, kind="linked", delivery=None, **settings):
    """Returns the runtime's report."""
    with dump.host(kind, **settings) as host:
        host.configure(**(delivery or {}))
        host.start()
        run(host, kind, ops)
        assert host.finalize() == 0
        report = host.report()
    assert host.returncode == 0
    return report | {"messages": messages(host.stderr)}


@pytest.mark.quick
@pytest.mark.parametrize("delivery", [{}, {"chunk_bytes": 7, "interleave": 3, "hold": True}])
@pytest.mark.parametrize("kind", HOSTS)
def test_tensors_come_out_exactly(dump, kind, delivery):
    ops, outputs = network()

    report = dump_once(dump, ops, kind, delivery)

    assert (report["messages"], report["callback_failures"], dump.missing()) == ([], 0, [])
    for op, output in zip(ops, outputs, strict=True):
        assert same(dump.tensors("input_args", of=op.type), [each.array for each in op.inputs])
        (saved,) = dump.step_folder().glob(f"{op.type}.*.output.0.*.FLOAT16.npy")
        assert same([np.load(saved), *dump.tensors("output", of=op.type)], [output, output])
    assert not list((dump.folder / "tmp").glob("tensortap-acl-*"))


@pytest.mark.quick
@pytest.mark.parametrize("kind", HOSTS)
def test_tensortap_run_reaches_each_host(dump, kind):
    ops, outputs = network()
    ops.append(add(np.float32([1, np.inf]), np.float32([1, -np.inf]), "Default/Add-op3"))

    with Host(kind, prefix=dump.run_command("--task=tensor")) as host:
        host.start()
        run(host, kind, ops)

    assert same(dump.tensors("output")[:3], outputs)
    assert (host.returncode, dump.missing()) == (0, [])
    assert "Recorded 1 step of 1 process" in host.stderr
    assert "First NaN" in host.stderr
    assert "Kernel.Add.Default_Add-op3" in host.stderr


def test_single_operators_are_dumped_with_their_api(dump):
    a = whole_numbers(3, 5)
    with dump.host("extension") as host:
        host.start()
        host.launch(add(a, 2 * a))

    assert sorted(dump.types()) == ["aclnnAdd_L0", "aclnnAdd_L2"]
    assert same(dump.tensors("input_args", of="_L0"), [a, 2 * a])
    assert same(dump.tensors("output"), [3 * a, 3 * a])


def test_statistics_leave_out_the_layouts_padding(dump):
    ops, outputs = network()

    report = dump_once(dump, ops, task="statistics", data_mode=["output"])

    assert report["configs"][0]["dump_data"] == "tensor"
    assert not list(dump.step_folder().glob("*.npy"))
    for row, output in zip(dump.statistics(), outputs, strict=True):
        seen = [float(row[f"{name} Value"]) for name in ("Max", "Min", "Avg")]
        assert seen == pytest.approx([output.max(), output.min(), output.mean(dtype=float)], 1e-5)


def test_statistics_can_be_asked_of_the_device(dump, monkeypatch):
    a = whole_numbers(6, 7).astype(np.float32)

    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "3")

    report = dump_once(dump, [add(a, a)], task="statistics", device="device")

    (config,) = report["configs"]
    assert config["dump_data"] == "stats"
    assert {"Max", "Min", "Avg", "L2norm", "Nan"} <= set(config["dump_stats"])
    row = dump.statistics()[-1]
    assert (row["Input/Output"].lower(), float(row["Max Value"])) == ("output", 2 * a.max())
    assert float(row["L2Norm Value"]) == pytest.approx(np.linalg.norm(2 * a), rel=1e-5)
    (record,) = dump.records().values()
    assert record["output"][0]["Min"] == 2 * a.min()


def test_statistics_are_not_asked_of_the_device_if_that_would_set_up_the_others(dump):
    a = whole_numbers(6, 7).astype(np.float32)

    with dump.host(task="statistics", device="device") as host:
        host.start(device=2)
        host.launch(add(a, a))
        assert host.report()["devices_in_use"] == [2]

    (message,) = messages(host.stderr)
    assert "ASCEND_RT_VISIBLE_DEVICES" in message
    assert dump.missing() == []
    assert float(dump.statistics()[-1]["Max Value"]) == 2 * a.max()


def test_md5_is_of_the_logical_tensor(dump):
    ops, outputs = network()

    report = dump_once(dump, ops, task="statistics", summary_mode="md5", data_mode=["output"])

    (config,) = report["configs"]
    assert (config["dump_data"], config["dump_mode"]) == ("tensor", "output")
    digests = [hashlib.md5(output.tobytes()).hexdigest() for output in outputs]
    assert [row["MD5 Value"] for row in dump.statistics()] == digests


def test_bin_keeps_the_runtimes_files(dump):
    ops, outputs = network()
    dump_once(dump, ops, file_format="bin")

    convert = ["tensortap", "adump", "convert", dump.step_folder(), "--out", dump.folder / "npy"]
    subprocess.run(convert, check=True, capture_output=True)

    assert not list(dump.dump_path.rglob("*.npy"))
    (file,) = (dump.folder / "npy").rglob("MatMul.*.output.0.*.npy")
    assert same([np.load(file)], [outputs[1]])


@pytest.mark.quick
@pytest.mark.parametrize("kind", ["linked", "mindspore"])
def test_overflow_check_keeps_the_first_kernel_that_overflowed(dump, kind):
    large = np.float32([1, 1e6])
    ops = [
        cast(x, np.float16, f"Cast-op{n}") for n, x in enumerate([large / 1e3, large, 2 * large])
    ]

    report = dump_once(dump, ops, kind, task="overflow_check")

    assert report["configs"][0].keys() == {"dump_path", "dump_debug"}
    (saved,) = dump.step_folder().glob("Cast.*.input.0.*.npy")
    assert same([np.load(saved)], [large])
    (overflow,) = dump.step_folder().glob("Opdebug.*.json")
    assert "AI Core" in json.loads(overflow.read_text())


def test_mindspore_dumps_a_later_step_of_a_graph_loaded_at_the_first(dump):
    with dump.host("mindspore", step=[2]) as host:
        host.start()
        launches = [host.step(network(seed)[0]) for seed in range(4)]
        report = host.report()

    assert [bool(step[0].files) for step in launches] == [False, False, True, False]
    assert [config.get("dump_step") for config in report["configs"]] == ["2147483647"] * 2 + [None]
    assert dump.folders() == ["step2/rank"]
    assert same(dump.tensors("output", step=2), network(2)[1])


def test_mindspore_may_deliver_to_either_copy_of_the_callback(dump):
    ops, outputs = network()
    dump_once(dump, ops, "mindspore", {"receiver": "runtime"})
    assert same(dump.tensors("output"), outputs)


def test_step_picks_the_iterations_of_a_program_that_marks_none(dump):
    with dump.host(step=[1, "3-4"], list=["Default/Add-op2"]) as host:
        host.start()
        for seed in range(6):
            host.run_model(network(seed)[0])
        (config,) = host.report()["configs"]

    assert (config["dump_step"], config["dump_list"]) == ("1|3-4", [{"layer": ["Default/Add-op2"]}])
    assert dump.folders() == ["step1/rank"]
    assert same(dump.tensors("output", step=1), [network(seed)[1][2] for seed in (1, 3, 4)])


def test_more_steps_than_the_runtime_takes_are_merged(dump):
    (config,) = dump_once(dump, network()[0], step=list(range(0, 300, 2)))["configs"]
    assert config["dump_step"] == "|".join(map(str, range(0, 198, 2))) + "|198-298"


@pytest.mark.parametrize(
    ("kind", "variables", "device", "folders"),
    [
        ("linked", {"RANK_ID": "1", "RANK_SIZE": "4"}, 0, ["step0/rank1"]),
        ("linked", {"RANK": "2", "WORLD_SIZE": "4"}, 0, []),
        ("mindspore", {}, 1, ["step0/rank1"]),
        ("mindspore", {"RANK_ID": "9"}, 1, []),
    ],
)
def test_only_a_selected_rank_arms_the_runtime(dump, kind, variables, device, folders):
    with dump.host(kind, env=variables, rank=[1]) as host:
        host.start(device)
        ops = network()[0]
        host.step(ops, device) if kind == "mindspore" else host.run_model(ops)
        report = host.report()

    assert (dump.folders(), len(report["configs"])) == (folders, len(folders))
    assert bool(list(dump.dump_path.glob("rank_1/*/step_0/*.npy"))) == bool(folders)


@pytest.mark.parametrize(
    ("entries", "asked", "kept"),
    [
        (["name-regex(.*/(conv|fc)/.*)"], None, ["Conv2D", "MatMul"]),
        (["name-regex(Default/.+Mul-op.)"], [1], ["MatMul"]),
        (["name-regex(.*Conv2Dx?-op\\d)", "Default/Add-op2"], [0, 2], ["Conv2D", "Add"]),
        (["name-regex(Default/(?i)ADD.*)"], [0, 1, 2], ["Add"]),
        (["name-regex(Default/fc)"], [1], []),
        (["name-regex(Other/.*)"], [], []),
        (["matmul"], None, ["MatMul"]),
    ],
)
def test_kernel_filters_narrow_what_mindspore_dumps(dump, entries, asked, kept):
    ops = network()[0]

    (config,) = dump_once(dump, ops, "mindspore", list=entries)["configs"]

    layers = [] if asked is None else [{"layer": [ops[at].name for at in asked] or [""]}]
    assert (config["dump_list"], dump.types()) == (layers, kept)
    assert bool(dump.read("manifest")["unmatched_filters"]) == (not kept)


@pytest.mark.parametrize("entry", ["Default_Add-op2", "Kernel.Add.Default_Add-op2.0.forward"])
def test_a_name_can_be_pasted_from_a_dump_into_the_list(dump, entry):
    dump_once(dump, network()[0], "mindspore", list=[entry])
    assert list(dump.records()) == ["Kernel.Add.Default_Add-op2.0.forward"]


def test_a_name_stays_text_in_acl_json(dump):
    name = 'Default/"quoted"\\Add-op0'
    a = whole_numbers(2)
    (config,) = dump_once(dump, [add(a, a, name)], list=[name])["configs"]
    assert (config["dump_list"], dump.types()) == ([{"layer": [name]}], ["Add"])


@pytest.mark.quick
@pytest.mark.parametrize("preloaded", [False, True])
def test_the_c_api_marks_steps(dump, preloaded):
    config = dump.config(step=[1, 7])
    variables = {"LD_PRELOAD": f"{PRELOAD}:{CORE}", "TENSORTAP_CONFIG": config} if preloaded else {}
    with Host(env=variables) as host:
        marks = Marks(host)
        host.start()
        assert marks.open(None if preloaded else config) == 0
        assert marks.open(config) == 1
        marks.set_rank(3, 4)
        host.load_model()
        for step in range(3):
            assert marks.start() == (step == 1)
            host.run_model(network(step)[0])
            marks.step()
        assert same(dump.tensors("output", step=1, rank=3), network(1)[1])
        marks.set_step(7)
        for seed in (7, 8):
            marks.start()
            host.run_model(network(seed)[0])
            marks.stop()
            assert not host.run_model(network()[0])[0].files
        marks.close()
        assert not marks.start()
        assert not host.report()["registered"]

    assert (dump.folders(), messages(host.stderr)) == (["step1/rank3", "step7/rank3"], [])
    assert same(dump.tensors("output", step=7, rank=3), network(7)[1] + network(8)[1])


def test_the_installed_header_is_plain_c(dump, c_compiler):
    (dump.folder / "main.c").write_text(
        '#include <stdio.h>\n#include "tensortap_ascend.h"\n'
        "int main(int count, char** words) {\n"
        "  char message[200];\n"
        "  int result = tt_ascend_open(words[count - 1], message, sizeof message);\n"
        '  printf("%d %d %s", result, tt_ascend_start(), message);\n'
        "  return 0;\n}\n"
    )
    options = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", f"-I{PACKAGE}/include"]
    library = [f"-L{CORE.parent}", f"-Wl,-rpath,{CORE.parent}", "-ltensortap_ascend"]
    subprocess.run([c_compiler, *options, "main.c", *library], cwd=dump.folder, check=True)

    def output(config):
        command = [dump.folder / "a.out", config]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert output('{"level": "L9"}').stdout.startswith("1 0 ")
    assert 'Set "level": "L2"' in output(dump.config(level="L1")).stdout
    without_cann = output(dump.config())
    assert (without_cann.returncode, without_cann.stdout) == (0, "0 1 ")
    (message,) = messages(without_cann.stderr)
    assert "libascendcl.so was not loaded" in message
    assert "libascendcl.so" in dump.missing()[0]


def tensortap_json(*arguments):
    command = [shutil.which("tensortap"), *arguments, "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


@pytest.fixture
def daemon(dump, monkeypatch):
    monkeypatch.setenv("TENSORTAP_SOCKET", str(dump.folder / "d.sock"))
    with subprocess.Popen(["tensortapd"], stderr=subprocess.PIPE, text=True) as process:
        assert "is listening" in process.stderr.readline()
        yield process
        process.kill()


@pytest.mark.usefixtures("daemon")
def test_status_shows_kernels_and_the_first_nan(dump):
    nan = add(np.float32([np.inf]), np.float32([-np.inf]), "Default/Add-op3")
    with dump.host("mindspore") as host:
        host.start()
        host.step(network()[0])
        host.step([nan, *network()[0]])
        status = json.dumps(tensortap_json("status"))
        text = subprocess.run(["tensortap", "status"], capture_output=True, text=True, check=False)

    assert "Kernel.Add.Default_Add-op2.0.forward" in status
    assert "Kernel.Add.Default_Add-op3.0.forward" in status
    assert "NaN" in text.stdout
    assert "Add-op3" in text.stdout


@pytest.mark.usefixtures("daemon")
@pytest.mark.parametrize("flag", ["--task=overflow_check", "--summary-mode=max,min"])
def test_a_change_is_judged_with_the_jobs_own_config(dump, flag):
    with Host("mindspore", prefix=dump.run_command("--idle")) as host:
        host.start()
        host.step(network()[0])
        with subprocess.Popen(["tensortap", "dump", flag], stdout=subprocess.DEVNULL) as command:
            while command.poll() is None:
                host.step(network()[0])
                time.sleep(0.05)
    assert command.returncode == 0


def test_a_run_without_overflow_says_so(dump):
    with Host("linked", prefix=dump.run_command("--task=overflow_check")) as host:
        host.start()
        host.run_model(network()[0])
    assert "No call that was seen overflowed" in host.stderr


@pytest.mark.usefixtures("daemon")
def test_an_idle_job_is_dumped_on_request(dump):
    with Host("mindspore", prefix=dump.run_command("--idle")) as host:
        host.start()
        assert not any(host.step(network()[0])[0].files for _ in range(3))
        assert len(host.report()["configs"]) == 1
        request = ["tensortap", "dump", "--next=1", "--task=tensor", "--list=matmul"]
        with subprocess.Popen(request, stdout=subprocess.DEVNULL) as command:
            while command.poll() is None or not dump.folders():
                assert command.returncode in (None, 0)
                host.step(network()[0])
                time.sleep(0.05)

    (folder,) = dump.folders()
    step = int(folder.removeprefix("step").partition("/")[0])
    assert same(dump.tensors("output", step), [network()[1][1]])


def test_a_large_kernel_takes_little_of_the_daemons_memory(dump, daemon):
    block = whole_numbers(1, 30, 64, 64)  # With its padding, this block takes 256 KiB.
    op = Op("Big", "Big-op0", outputs=[Tensor(block, "NC1HWC0", repeat=4 * LARGE_MIB)])

    report = dump_once(dump, [op])

    status = Path(f"/proc/{daemon.pid}/status").read_text()
    peak_kib = int(status.partition("VmHWM:")[2].split()[0])
    print(
        f"{report['bytes']} bytes in {report['chunks']} chunks; the daemon's peak: {peak_kib} KiB"
    )
    assert peak_kib < 100 << 10
    assert (report["chunks"] > 1, dump.missing()) == (True, [])
    (saved,) = dump.tensors("output")
    assert saved.shape == (4 * LARGE_MIB, *block.shape[1:])
    bits = block[0].tobytes()
    assert all(each.tobytes() == bits for each in saved)
    shutil.rmtree(dump.dump_path)
