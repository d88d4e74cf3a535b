"""The simulated runtime keeps the real one's rules: call order, codes, selection and delivery."""

import itertools
import json
import os
import re
import signal
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support.ascend.host import HOSTS, Host, HostError, write_config
from support.ascend.install import cann_without, torch_npu_variables
from support.ascend.ops import Op, Tensor, add, cast
from support.parts import part

pytestmark = pytest.mark.release


X = np.arange(6, dtype=np.float32).reshape(2, 3)
OVERFLOW = {"dump_debug": "on", "dump_op_switch": None}


@pytest.fixture
def config(tmp_path):
    (tmp_path / "dump").mkdir()
    return lambda **keys: write_config(
        tmp_path / "acl.json", **{"dump_path": tmp_path / "dump", **keys}
    )


@pytest.fixture
def host(request):
    with Host(getattr(request, "param", "linked")) as host:
        host.start()
        yield host


def on_disk(tmp_path):
    return sorted(str(path) for path in (tmp_path / "dump").rglob("*") if path.is_file())


def stems(launch):
    return [Path(file.name).name.rsplit(".", 3)[0] for file in launch.files]


@pytest.mark.parametrize("kind", HOSTS)
def test_calls_out_of_order_give_the_real_codes(kind, config, tmp_path):
    with Host(kind) as host:
        assert (host.init_dump(), host.set_dump(None), host.finalize_dump()) == (100001,) * 3
        assert host.init(tmp_path / "absent") == 100003
        assert (host.init(), host.init(tmp_path / "absent")) == (0, 100002)
        assert (host.set_dump(None), host.finalize_dump()) == (100045, 100045)
        assert (host.init_dump(), host.init_dump()) == (0, 100002)
        assert (host.set_dump(None), host.set_dump(tmp_path / "absent")) == (100000, 100003)
        assert (host.set_dump(tmp_path), host.set_dump(config())) == (100003, 0)
        assert (host.synchronize(), host.set_device(1), host.synchronize()) == (107002, 0, 0)
        assert (host.finalize_dump(), host.finalize_dump()) == (0, 100045)
        assert (host.finalize(), host.finalize(), host.init()) == (0, 100037, 0)
    assert (host.returncode, host.stderr) == (0, "")


@pytest.mark.parametrize(("old", "code"), [(False, 0), (True, 100044)])
def test_dump_armed_by_init_is_the_old_runtimes_alone(config, old, code):
    with Host() as host:
        host.configure(old_runtime=old)
        host.start(config=config())
        assert host.launch(add(X, X)).files
        assert (host.init_dump(), host.set_dump(config()), host.finalize_dump()) == (code,) * 3
        assert bool(host.launch(add(X, X)).files) == old


def test_any_call_can_be_made_to_fail(host):
    host.configure(fail={"aclmdlInitDump": 500000, "acldumpRegCallback": 500001})
    assert (host.init_dump(), host.register_callback()) == (500000, 500001)
    assert not host.report()["registered"]
    host.configure(fail={})
    assert host.init_dump() == 0
    assert host.report()["calls"][2:] == [
        ["aclmdlInitDump", 500000],
        ["acldumpRegCallback", 500001],
        ["aclmdlInitDump", 0],
    ]


def test_configs_are_validated(host, config, tmp_path):
    host.init_dump()
    stats = {"dump_data": "stats"}
    rejected = [
        *({"dump_path": path} for path in (tmp_path / "absent", config(), "/." * 257 + "/tmp")),
        *({"dump_step": steps} for steps in ("5-3", "1|", "a", "-1", "|".join("1" * 101), 1)),
        {"dump_mode": "both"},
        {"dump_op_switch": True},
        {"dump_list": {}},
        {"dump_list": [{"layer": "Add"}]},
        {"dump_list": [{"opname_range": []}]},
        {"dump_stats": ["Max"]},
        {**stats, "dump_stats": []},
        {**stats, "dump_stats": ["Mean"]},
        {"dump_debug": "on"},
        {"dump_scene": "lite_exception"},
    ]
    for keys in rejected:
        assert host.set_dump(config(**keys)) == 100009, keys
    assert host.set_dump(config(later=json.loads("[" * 12 + "]" * 12))) == 100006
    accepted = [
        {"dump_step": "0|3-5", "later": 1},
        {"dump_list": [{"opname_range": []}], "dump_level": "op"},
        {**stats, "dump_stats": ["Negative Inf"]},
        OVERFLOW,
    ]
    for keys in accepted:
        assert (host.set_dump(config(**keys)), host.report()["armed"]) == (0, True), keys
    assert (host.set_dump(config(dump_op_switch="off")), host.report()["armed"]) == (0, False)
    assert host.report()["configs"][0]["dump_step"] == "0|3-5"


@pytest.mark.parametrize("host", HOSTS, indirect=True)
def test_files_go_to_the_callback_or_else_to_disk(host, config, tmp_path):
    host.register_callback()
    with host.window(config()):
        heard = host.launch(add(X, X))
    assert [chunk.file_name for chunk in host.chunks()] == [file.name for file in heard.files]
    assert on_disk(tmp_path) == []
    host.unregister_callback()
    with host.window(config()):
        written = host.launch(add(X, X))
    assert on_disk(tmp_path) == sorted(file.name for file in written.files)
    assert host.chunks() == []


def test_first_registration_wins(host, config):
    harmless = host.call("", "dlsym", None, "getpid")
    assert host.call("", "acldumpRegCallback", None, 0) == 500001
    assert host.call("", "acldumpRegCallback", harmless, 1) == 500001
    assert (host.register_callback(), host.call("", "acldumpRegCallback", harmless, 0)) == (0, 0)
    with host.window(config()):
        host.launch(add(X, X))
    assert len(host.chunks()) == 4


def test_layer_and_step_select_only_graph_ops(host, config):
    ops = [add(X, X, "a"), add(X, X, "b")]
    host.load_model("early")
    with host.window(config(dump_list=[{"layer": ["b"]}], dump_step="1")):
        steps = [[stems(launch) for launch in host.run_model(ops)] for _ in range(3)]
        assert steps == [[[], []], [[], ["Add.b"]], [[], []]]
        assert len(host.launch(ops[0]).files) == 4
    with host.window(config(dump_list=[{"model_name": "net"}, {"model_name": "early"}])):
        dumped = [bool(host.run_model(ops, name)[0].files) for name in ("net", "early", "other")]
    assert dumped == [True, False, False]


@pytest.mark.parametrize("is_first", [True, False])
def test_eager_overflow_switch_is_read_once(host, config, is_first):
    if not is_first:
        host.launch(add(X, X))
    with host.window(config(**OVERFLOW)):
        assert host.launch(cast(X, np.float16)).files == []
        files = host.launch(cast(X * 1e5, np.float16)).files
    assert [(file.inputs, file.outputs) for file in files] == [(True, True)] * is_first


def test_every_form_of_name(host, config, tmp_path):
    op = {"type": "My Op", "name": "a/b.c", "inputs": [X], "outputs": [X], "api": "aclnnMy"}
    host.register_callback()
    host.set_device(3)
    with host.window(config()):
        launches = [host.launch(Op(**op, form=f)) for f in ("eager", "individual", "captured")]
        launches += host.run_model([Op(**op, suffix=".FFTSPLUS.1.2.3")])
    pattern = rf"{tmp_path}/dump/\d{{14}}/3/(.*)\.\d+\.2\.\d{{16}}(.*)"
    files = [file for launch in launches for file in launch.files]
    assert [(*re.fullmatch(pattern, f.name).groups(), f.inputs, f.outputs) for f in files] == [
        ("aclnnMy_0_L2.aclnnMy", "", True, False),
        ("aclnnMy_0_L0.a_b_c", "", True, False),
        ("aclnnMy_0_L0.a_b_c", "", False, True),
        ("aclnnMy_0_L2.aclnnMy", "", False, True),
        ("L2DfxAbscent_1.a_b_c", "", True, False),
        ("L2DfxAbscent_1.a_b_c", "", False, True),
        ("My Op.a/b.c.2", "", True, True),
        ("net/1/0/My_Op.a_b_c", ".FFTSPLUS.1.2.3", True, True),
    ]
    assert len({file.name for file in files}) == len(files)


def test_mode_and_level_choose_among_an_eager_ops_files(host, config):
    with host.window(config(dump_mode=None, dump_level="kernel")):
        assert [file[1:] for file in host.launch(add(X, X)).files] == [(False, True)]
    with host.window(config(dump_mode="input", dump_level="op")):
        assert stems(host.launch(add(X, X))) == ["aclnnAdd_1_L2.aclnnAdd"]


def test_hostile_name_reaches_the_callback_but_not_the_disk(host, config, tmp_path):
    op = add(X, X, file_name=f"{tmp_path}/dump/../escaped")
    with host.window(config()):
        host.run_model([op])
        host.drain()
        host.register_callback()
        host.run_model([op])
    assert [chunk.file_name for chunk in host.chunks()] == [op.file_name]
    assert not (tmp_path / "escaped").exists()


def test_each_window_has_its_thread_and_a_result_is_ignored(host, config, tmp_path):
    host.register_callback(result=-1)
    threads = []
    for _ in range(2):
        with host.window(config()):
            host.launch(add(X, X))
            host.drain()
            assert host.last_chunk_byte() == 0xDD
        (thread,) = {chunk.thread for chunk in host.chunks()}
        threads.append(thread)
    assert len({host.pid, *threads}) == 3
    assert (host.report()["callback_failures"], on_disk(tmp_path)) == (8, [])


@pytest.mark.parametrize("drains", [True, False])
def test_held_chunks_outlast_synchronize(host, config, drains):
    host.register_callback()
    host.configure(hold=True, drain_on_finalize=drains)
    with host.window(config()):
        host.launch(add(X, X))
        assert (host.synchronize(), host.chunks()) == (0, [])
    assert len(host.chunks()) == (4 if drains else 0)
    host.finalize()
    assert len(host.chunks()) == (0 if drains else 4)


def test_finalizing_from_the_callback_is_fatal(host, config):
    host.register_callback(finalizes=True)
    with pytest.raises(HostError, match="called from the dump callback"), host.window(config()):
        host.launch(add(X, X))
    assert host.returncode == -signal.SIGABRT


def test_files_are_cut_and_interleaved(host, config):
    host.register_callback()
    host.configure(chunk_bytes=5, interleave=3)
    with host.window(config()):
        ops = [add(X, X, "a"), add(X, X, "b"), add(X, X, "c", omit_last_chunk=True)]
        names = [launch.files[0].name for launch in host.run_model(ops)]
    chunks = host.chunks()
    assert [chunk.file_name for chunk in chunks[:6]] == names * 2
    assert {(c.offset, c.flag, c.length - len(c.data)) for c in chunks} == {(-1, 0, 4120)}
    assert {len(chunk.data) for chunk in chunks if not chunk.is_last} == {5}
    assert {chunk.file_name for chunk in chunks if chunk.is_last} == set(names[:2])
    whole = b"".join(chunk.data for chunk in chunks if chunk.file_name == names[1])
    assert whole[8 + struct.unpack_from("<Q", whole)[0] :] == np.stack([X, X, 2 * X]).tobytes()


def test_file_of_gigabytes_is_never_in_memory(host, config):
    host.call("", "acldumpRegCallback", host.call("", "dlsym", None, "getpid"), 0)
    block = Tensor(np.ones((1, 16, 64, 64), np.float32), "NC1HWC0", repeat=17 << 10)
    with host.window(config()):
        host.run_model([Op("Big", "big", [block])])
    report = host.report()
    assert (report["bytes"] >> 20, report["chunks"]) == (17 << 8, 35)
    status = Path(f"/proc/{host.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) < 200 << 10


def test_statistics_come_as_text_in_both_column_orders(host, config):
    def parts(op, **keys):
        with host.window(config(dump_data="stats", **keys)):
            host.run_model([op])
        chunks = host.chunks()
        assert {(chunk.file_name[-4:], chunk.is_last) for chunk in chunks} == {(".csv", 1)}
        assert len({chunk.file_name for chunk in chunks}) == 1
        return [chunk.data.decode().splitlines() for chunk in chunks]

    host.register_callback()
    host.configure(chunk_bytes=5, interleave=2)
    start = "Input/Output,Index,Data Size,Data Type,Format,Shape,"
    first, second = parts(Op("Many", "many", [X] * 10, [np.complex64(1)]))
    counts = "Count,Nan Count,Negative Inf Count,Positive Inf Count"
    assert first[0] == f"{start}Max Value,Min Value,Avg Value,{counts}"
    assert (len(first), first[1]) == (11, "Input,0,24,DT_FLOAT,ND,2x3,5,0,2.5,6,0,0,0")
    assert second == ["Output,0,8,DT_COMPLEX64,ND,-" + ",NA" * 6]
    op = Op("One", "one", [np.float16([3, 4])])
    assert parts(op, dump_stats=["L2norm"])[0][0] == f"{start}Count,l2norm"
    host.configure(csv_nul=True)
    assert parts(op, dump_stats=["Max"]) == [
        [f"{start}Count,Max Value,l2norm", "Input,0,4,DT_FLOAT16,ND,2,2,4,5", "\0"]
    ]


def test_overflow_record_precedes_its_op_in_either_layout(host, config):
    def record(**settings):
        host.configure(**settings)
        with host.window(config(**OVERFLOW)):
            fine, bad = host.run_model([add(X, X), cast(X * 1e5, np.float16)])
        assert (fine.files, stems(bad)) == ([], ["Opdebug.Node_OpDebug", "Cast.Cast"])
        data = host.chunks()[0].data
        return data[8 + struct.unpack_from("<Q", data)[0] :]

    host.register_callback()
    old = record()
    assert (len(old), struct.unpack_from("<3Q", old, 256)) == (2048, (1, 2, 2))
    assert struct.unpack_from("<Q", old, 1040) == (0x100,)
    for (unit, status_at), version in itertools.product([(0, 10), (2, 7), (3, 9)], [0, 1]):
        new = record(overflow_layout="new", overflow_unit=unit, overflow_version=version)
        assert struct.unpack_from("<6I", new) == (0x5A5A5A5A, version, 1, unit, 0, len(new) - 24)
        words = np.frombuffer(new, np.uint64, offset=24)[status_at:].tolist()
        assert words == ([0x100, 0, 0, 0] if (unit, version) == (0, 1) else [0x100])


@pytest.mark.parametrize("kind", HOSTS)
def test_symbol_can_be_missing(kind, tmp_path):
    with Host(kind, cann=cann_without(tmp_path, "aclmdlInitDump")) as host:
        host.start()
        with pytest.raises(HostError, match="can't find"):
            host.init_dump()


@pytest.fixture
def probe():
    return part("libcall_probe.so")


@pytest.mark.parametrize(
    ("kind", "codes"),
    [("linked", (42, 43)), ("extension", (42, 107002)), ("mindspore", (0, 107002))],
)
def test_hosts_differ_in_what_a_preload_sees(probe, kind, codes):
    with Host(kind, env={"LD_PRELOAD": probe}) as host:
        assert (host.init(), host.synchronize()) == codes
        global_scope = host.call("", "dlopen", None, os.RTLD_NOW)
        assert bool(host.call("", "dlsym", global_scope, "aclmdlSetDump")) == (kind == "linked")


@pytest.mark.parametrize("switch", ["on", "off"])
def test_mindspore_calls_the_hooks_with_old_strings(probe, switch):
    with Host("mindspore", env={"HOOK_TOOL_PATH": probe, "MS_HOOK_ENABLE": switch}) as host:
        host.start()
        for _ in range(2):
            host.step([add(X, X, "Default/Add-op0"), add(X, X, "b")], device=3)
    lines = [f"begin 3 {step} Default/Add-op0 b end 0" for step in range(2)]
    assert host.stderr.splitlines() == (lines if switch == "on" else [])


@pytest.mark.parametrize("host", ["mindspore"], indirect=True)
def test_mindspores_registration_is_its_own(host, config, tmp_path):
    host.register_callback()
    host.configure(receiver="runtime")
    with host.window(config()):
        host.run_model([add(X, X)])
    assert (host.chunks(), len(on_disk(tmp_path))) == ([], 1)


def test_torch_ops_launch_kernels(config, tmp_path):
    script = """if True:
        import sys, torch, torch_npu
        x, w = torch.ones(1, 3, 4, 4).npu(), torch.ones(2, 3, 2, 2).npu().requires_grad_()
        host, kernels = torch_npu._cann.host, []
        launch = host.launch
        host.launch = lambda op: kernels.append(op.kernel) or launch(op)
        torch_npu.npu.init_dump()
        torch_npu.npu.set_dump(sys.argv[1])
        y = torch.conv2d(x, w).view(2, 9)
        (y @ y.T).half().sum().backward()
        torch_npu.npu.finalize_dump()
        print(w.grad.cpu().unique().item(), *filter(None, kernels))
    """
    variables = [f"{name}={value}" for name, value in torch_npu_variables().items()]
    output = subprocess.check_output(["env", *variables, sys.executable, "-c", script, config()])
    assert output == b"432.0 conv2d matmul cast cast matmul matmul add\n"
    assert sum("aclnnConvolution_" in name for name in on_disk(tmp_path)) == 4
