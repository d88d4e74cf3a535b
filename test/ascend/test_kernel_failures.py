"""Whatever goes wrong, the program goes on, and the user and the manifest are told."""

import os
import signal
import time
from pathlib import Path

import pytest

from support.ascend.host import Host, write_config
from support.ascend.install import cann_without
from support.ascend.ops import add
from support.ascend.rig import CORE, PRELOAD, Marks, messages, network, same, whole_numbers

A = whole_numbers(40, 40)


def is_told(dump, host, phrase, steps=(0,)):
    assert host.returncode == 0
    (message,) = messages(host.stderr)
    assert phrase in message
    for step in steps:
        (detail,) = dump.missing(step)
        assert phrase in detail
    return True


def two_steps(host):
    host.start()
    for _ in range(2):
        assert same([launch.outputs[0] for launch in host.step(network()[0])], network()[1])


@pytest.mark.parametrize(
    "symbol", ["acldumpRegCallback", "aclmdlSetDump", "aclrtSynchronizeDevice"]
)
def test_a_missing_symbol(dump, symbol):
    with dump.host(cann=cann_without(dump.folder / "cann", symbol)) as host:
        host.start()
        assert not host.launch(add(A, A)).files

    assert is_told(dump, host, f"lacks {symbol}")


@pytest.mark.parametrize(
    "call",
    ["acldumpRegCallback", "aclmdlInitDump", "aclmdlSetDump", "aclrtSynchronizeDevice"],
)
def test_a_failing_call_is_told_once_and_in_each_manifest(dump, call):
    with dump.host("mindspore") as host:
        host.configure(fail={call: 500000})
        two_steps(host)
        assert not host.report()["armed"]
        host.configure(fail={})
        host.step(network()[0], model="later")

    assert is_told(dump, host, f"{call} failed with 500000 (ACL_ERROR_INTERNAL_ERROR)", (0, 1))
    assert dump.missing(step=2) == []
    assert same(dump.tensors("output", step=2), network()[1])


def test_a_dump_that_cannot_be_ended(dump):
    with dump.host() as host:
        host.configure(fail={"aclmdlFinalizeDump": 500000})
        host.start()
        host.launch(add(A, A))
        host.drain()

    assert is_told(dump, host, "aclmdlFinalizeDump failed")
    assert same(dump.tensors("output", of="_L0"), [A + A])


def test_acl_is_never_started_for_the_program(dump):
    with Host() as host:
        marks = Marks(host)
        assert (marks.open(dump.config()), marks.start()) == (0, True)
        marks.step()
        assert host.init() == 0

    assert is_told(dump, host, "aclInit had not been called")


def test_a_preloaded_step_may_start_before_acl(dump):
    with dump.host() as host:
        marks = Marks(host)
        assert (marks.open(None), marks.start()) == (0, True)
        host.start()
        host.launch(add(A, A))

    assert (messages(host.stderr), dump.missing(), len(dump.records())) == ([], [], 2)


def test_kernel_by_kernel_mode(dump):
    with dump.host("mindspore") as host:
        host.start()
        host.step(network()[0], kernel_by_kernel=True)
        assert host.report()["configs"] == []

    assert is_told(dump, host, "jit_level O2")


def test_an_api_name_where_no_api_is_seen(dump):
    with dump.host(list=["Functional.linear.0.forward"]) as host:
        host.start()
        host.launch(add(A, A))

    assert any("can't see this program's API calls" in detail for detail in dump.missing())


def test_a_callback_that_was_there_first_is_left_alone(dump):
    with Host() as host:
        marks = Marks(host)
        host.start()
        host.register_callback()
        marks.open(dump.config())
        marks.start()
        host.launch(add(A, A))
        marks.close()
        assert (len(host.chunks()), host.report()["registered"]) == (4, True)

    assert is_told(dump, host, "callback")


@pytest.mark.parametrize(
    ("variables", "phrase"),
    [
        ({"TENSORTAP_CONFIG": '{"level": "L2", "task": "tenser"}'}, "tenser"),
        ({"TENSORTAP_IDLE": "maybe"}, "TENSORTAP_IDLE is 'maybe'"),
        ({"TENSORTAP_INIT_STEP": "-1"}, "TENSORTAP_INIT_STEP is '-1'"),
    ],
)
def test_a_bad_config_stops_the_program_at_acl_init(dump, variables, phrase):
    with dump.host(env=variables) as host, pytest.raises(Exception, match="status 1"):
        host.init()
    assert phrase in host.stderr


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"TENSORTAP_SOCKET": "/dev/null/daemon.sock"}, 1),
        ({"TENSORTAP_CONFIG": '{"level": "L1"}'}, 1),
        ({"TENSORTAP_CONFIG": ""}, 0),
        ({"TENSORTAP_IDLE": "1"}, 0),
    ],
)
def test_with_nothing_to_record_the_runtime_is_left_alone(dump, variables, said):
    with dump.host(env=variables) as host:
        assert host.init_dump() == 100001
        host.start()
        with host.window(write_config(dump.folder / "acl.json", dump.folder)):
            files = host.launch(add(A, A)).files
        assert (host.init(), host.finalize(), host.finalize()) == (100002, 0, 100037)
        report = host.report()

    assert (report["registered"], len(report["configs"])) == (False, 1)
    assert [Path(file.name).is_file() for file in files] == [True] * 4
    assert (len(messages(host.stderr)), dump.folders()) == (said, [])


def test_a_preload_shim_without_its_core_passes_calls_on(dump):
    copy = dump.folder / PRELOAD.name
    copy.write_bytes(PRELOAD.read_bytes())
    with dump.host(env={"LD_PRELOAD": copy}) as host:
        assert (host.init(), host.init(), host.finalize()) == (0, 100002, 0)

    (message,) = messages(host.stderr)
    assert CORE.name in message


@pytest.mark.parametrize("kind", ["linked", "extension"])
def test_the_hosts_own_window_keeps_its_results_and_files(dump, kind):
    def own_files(host, folder):
        folder.mkdir()
        assert (host.set_dump("absent.json"), host.finalize_dump()) == (100045, 100045)
        with host.window(write_config(folder.with_suffix(".json"), folder)):
            assert host.init_dump() == 100002
            files = host.launch(add(A, 2 * A)).files
        return [Path(file.name).read_bytes()[-A.nbytes :] for file in files]

    with Host(kind) as alone:
        alone.start()
        expected = own_files(alone, dump.folder / "alone")
    with dump.host(kind) as host:
        host.configure(chunk_bytes=100, interleave=2)
        host.start()
        host.launch(add(A, A))
        assert own_files(host, dump.folder / "own") == expected
        host.launch(add(A, 3 * A))

    assert is_told(dump, host, "a dump of its own")
    assert same(dump.tensors("output", of="_L0"), [2 * A, 3 * A, 4 * A])


@pytest.mark.parametrize("registers_first", [False, True])
def test_the_hosts_callback_gets_its_own_chunks_only(dump, registers_first):
    with dump.host() as host:
        if registers_first:
            assert host.register_callback() == 0
        host.start()
        assert host.register_callback() == 0
        host.launch(add(A, A))
        config = write_config(dump.folder / "acl.json", dump.folder)
        with host.window(config):
            heard = host.launch(add(A, 2 * A)).files
        assert [chunk.file_name for chunk in host.chunks()] == [file.name for file in heard]
        host.unregister_callback()
        with host.window(config):
            written = host.launch(add(A, 3 * A)).files
        assert host.chunks() == []

    assert [Path(file.name).exists() for file in heard + written] == [False] * 4 + [True] * 4
    assert same(dump.tensors("output", of="_L0"), [2 * A, 3 * A, 4 * A])


def test_a_window_that_was_not_seen_opening_is_not_closed(dump):
    with Host() as host:
        marks = Marks(host)
        host.start()
        with host.window(write_config(dump.folder / "acl.json", dump.folder)):
            marks.open(dump.config())
            marks.start()
            marks.step()
            files = host.launch(add(A, A)).files

    assert [Path(file.name).is_file() for file in files] == [True] * 4
    assert is_told(dump, host, "a dump of its own")


@pytest.mark.parametrize("old_runtime", [False, True])
def test_a_dump_that_acl_init_armed_is_not_replaced(dump, old_runtime):
    with dump.host() as host:
        host.configure(old_runtime=old_runtime)
        host.start(config=write_config(dump.folder / "acl.json", dump.folder))
        files = host.launch(add(A, A)).files
        assert (host.finalize(), len(host.report()["configs"])) == (0, 1)

    assert [Path(file.name).is_file() for file in files] == [True] * 4
    assert is_told(dump, host, "a dump of its own")
    assert same(dump.tensors("output", of="_L0"), [A + A])


def test_chunks_that_come_after_the_window_are_kept(dump):
    with dump.host("mindspore") as host:
        host.configure(hold=True, drain_on_finalize=False)
        host.start()
        host.step(network()[0])
        host.drain()

    assert dump.missing() == []
    assert same(dump.tensors("output"), network()[1])


def test_exit_without_acl_finalize_delivers_what_was_held(dump):
    with dump.host() as host:
        host.configure(hold=True)
        host.start()
        host.run_model(network()[0])

    assert (host.returncode, dump.missing()) == (0, [])
    assert same(dump.tensors("output"), network()[1])


def test_acl_may_be_started_again(dump):
    with dump.host() as host:
        for factor in (1, 2):
            host.start()
            host.launch(add(A, factor * A))
            assert host.finalize() == 0

    assert dump.missing() == []
    assert same(dump.tensors("output", of="_L0"), [2 * A, 3 * A])


@pytest.mark.quick
def test_kernels_delivered_before_a_kill_survive(dump):
    with dump.host() as host:
        host.start()
        host.run_model(network()[0])
        host.drain()
        os.kill(host.pid, signal.SIGKILL)

    deadline = time.monotonic() + 30
    while not (dump.dump_path / "step0/rank/dump.json").exists() or len(dump.records()) < 3:
        assert time.monotonic() < deadline
        time.sleep(0.02)
    assert dump.missing()
    assert same(dump.tensors("output"), network()[1])


@pytest.mark.quick
def test_bad_kernels_cost_only_themselves(dump):
    ops, outputs = network()
    lying_shape = add(A, A, "LyingShape")
    lying_shape.inputs[0].header = {"shape": [1 << 40, 40], "original_shape": [1 << 40, 40]}
    bad = [
        add(A, A, "Truncated", truncate=300),
        add(A, A, "LyingLength", header_length=1 << 60),
        add(A, A, "Unfinished", omit_last_chunk=True),
        add(A, A, "Escaped", file_name="20260101000000/0/Add.x/../../../Escaped.1.2.3"),
        lying_shape,
    ]

    with dump.host() as host:
        host.configure(chunk_bytes=1000, interleave=4)
        host.start()
        host.run_model([bad[0], ops[0], *bad[1:3], ops[1], *bad[3:], ops[2]])

    for op, output in zip(ops, outputs, strict=True):
        assert same(dump.tensors("output", of=op.name.replace("/", "_")), [output])
    for op in bad:
        assert any(op.name in detail for detail in dump.missing()), dump.missing()
    assert (host.returncode, len(dump.missing())) == (0, len(bad))
    escaped = dump.folder.rglob("*Escaped*")
    assert all(path.is_relative_to(dump.dump_path / "step0/rank") for path in escaped)


@pytest.mark.parametrize("starts_in_capture", [True, False])
def test_the_dump_is_not_switched_while_a_graph_is_being_captured(dump, starts_in_capture):
    with Host() as host:
        marks = Marks(host)
        host.start()
        assert marks.open(dump.config()) == 0
        marks.set_step(0)
        host.configure(capturing=starts_in_capture)
        assert marks.start()
        host.configure(capturing=True)
        marks.stop()
        host.configure(capturing=False)
        host.launch(add(A, -A))
        marks.step()
        assert not host.report()["armed"]
        assert marks.start()
        host.launch(add(A, A))
        marks.step()
        calls = host.report()["calls"]

    assert {name for name, code in calls if code != 0} == {"aclrtSynchronizeDevice"}
    assert is_told(dump, host, "while the program captures a graph")
    assert (dump.records(), dump.missing(step=1)) == ({}, [])
    assert same(dump.tensors("output", step=1, of="_L0"), [A + A])


def test_a_full_queue_in_the_runtime_holds_the_device_back_and_loses_nothing(dump):
    count = 100
    ops = [add(A, A, f"Default/Add-op{number}") for number in range(count)]
    with dump.host("mindspore", task="statistics") as host:
        # Tiny chunks make delivery the slower side, as a slow disk does.
        host.configure(memory_is_short=True, interleave=61, chunk_bytes=16)
        host.start()
        host.step(ops)
        assert host.report()["queue_waits"] > 0

    assert (messages(host.stderr), dump.missing(), len(dump.records())) == ([], [], count)
