"""`tensortap recover` after everything has died at once, and `tensortap verify`."""

import errno
import itertools
import json
import random
import shutil

import pytest

from support.dump_files import contents, differences, gaps, read_dump, read_manifest
from support.fault_rig import EVERY_CALL, TENSORS
from support.processes import kill
from support.waiting import eventually


def die_at(rig, place, config=None, **options):
    trainer = rig.trainer(config, wait_at=[place], **options)
    rig.reach(trainer, place)
    rig.await_drained()
    rig.kill_everything(trainer)


def records(folder):
    return read_dump(folder)["data"]


@pytest.mark.quick
def test_recovery_gives_the_files_that_a_living_daemon_would_have_written(rig):
    trainer = rig.trainer(wait_at=["1:7"])
    rig.reach(trainer, "1:7")
    kill(trainer.pid)
    eventually(lambda: rig.daemon_pid() is None)
    expected = contents(rig.dump)
    rig.clear()

    die_at(rig, "1:7")
    assert rig.verify() == {"step0/rank": "whole", "step1/rank": "unrecovered"}
    assert "step1/rank: rebuilt with 10 records" in rig.recover()

    assert differences(rig.dump, expected) == ["step1/rank/manifest.json"]
    manifest, living = read_manifest(rig.step(1)), json.loads(expected["step1/rank/manifest.json"])
    assert {**manifest, "missing": []} == {**living, "missing": []}
    assert gaps(rig.step(1)) == {"cut_short": None}
    assert manifest["running"][0] == {
        "call": "Quick.op1.7.forward",
        "stack": ["File net.py, line 3, in run, \n layer(x)"],
    }
    assert rig.verify() == {"step0/rank": "whole", "step1/rank": "incomplete"}
    assert rig.recover() == "Rebuilt 0 of 2 folders.\n"


def test_tensors_that_were_on_their_way_are_declared_and_nothing_hidden_is_left(rig):
    die_at(rig, "0:3", TENSORS)
    rig.recover()

    assert gaps(rig.step(0)) == {"cut_short": None, "tensor_files_missing": 2}
    assert not list(rig.step(0).glob(".*"))
    assert rig.verify() == {"step0/rank": "incomplete"}


def test_a_step_that_was_stopped_keeps_its_files(rig):
    die_at(rig, "0:paused")
    expected = contents(rig.dump)
    del expected["step0/rank/.journal"]

    assert "its files were already up to date" in rig.recover()
    assert differences(rig.dump, expected) == []
    assert rig.verify() == {"step0/rank": "whole"}


def test_a_torn_tail_costs_only_that_tail(rig):
    places = [f"0:{call}" for call in (3, 7, 11, 15)]
    trainer, ends = rig.trainer(wait_at=places, calls=16), []
    rig.reach(trainer, places[0])
    for following in [*places[1:], None]:
        rig.await_drained()
        ends.append((rig.step(0) / ".journal").stat().st_size)
        if following:
            rig.go_on(trainer, to=following)
    rig.kill_everything(trainer)
    shutil.copytree(rig.dump, rig.folder / "wreck")
    journal = (rig.step(0) / ".journal").read_bytes()
    rig.recover()
    all_records, chance = records(rig.step(0)), random.Random(7)

    for size in ends + [chance.randrange(ends[0], ends[-1]) for _ in range(12)]:
        shutil.rmtree(rig.dump)
        shutil.copytree(rig.folder / "wreck", rig.dump)
        tail = chance.choice([b"", bytes(4096), chance.randbytes(100)])
        (rig.step(0) / ".journal").write_bytes(journal[:size] + tail)
        rig.recover()

        ended = {name: r for name, r in records(rig.step(0)).items() if "end" in r["tensortap"]}
        assert len(ended) >= 4 * sum(end <= size for end in ends) - 1
        assert ended == {name: all_records[name] for name in ended}
        assert rig.verify() == {"step0/rank": "incomplete"}


def test_sound_files_are_not_replaced_from_a_journal_that_has_less(rig):
    die_at(rig, "0:7")
    before = records(rig.step(0))
    journal = rig.step(0) / ".journal"
    first_frame = 24 + int.from_bytes(journal.read_bytes()[16:20], "little")
    journal.write_bytes(journal.read_bytes()[:first_frame])
    rig.recover()

    assert len(before) == 5
    assert records(rig.step(0)) == before
    assert rig.verify() == {"step0/rank": "incomplete"}


def test_a_journal_that_cannot_be_read_is_reported_and_kept(rig):
    die_at(rig, "1:3")
    journal = rig.step(1) / ".journal"
    journal.write_bytes(b"TTAPJRNL\3" + journal.read_bytes()[9:])
    before = contents(rig.dump)

    result = rig.run("tensortap", "recover", rig.dump)

    assert result.returncode == 1
    assert "step1/rank was not recovered" in result.stderr
    assert "format version 1" in result.stderr
    assert differences(rig.dump, before) == []


def test_a_step_that_is_being_written_is_left_alone(rig):
    expected = rig.undisturbed(TENSORS)
    trainer = rig.trainer(TENSORS, wait_at=["1:3"])
    rig.reach(trainer, "1:3")
    rig.await_drained()

    assert "left alone" in rig.recover()
    assert rig.verify() == {"step0/rank": "whole", "step1/rank": "open"}
    rig.finish(trainer)
    assert differences(rig.dump, expected) == []


@pytest.mark.parametrize("action", [errno.EIO, "kill"])
def test_recovery_can_be_repeated_whichever_of_its_calls_goes_wrong(rig, action):
    die_at(rig, "0:7", TENSORS)
    shutil.copytree(rig.dump, rig.folder / "wreck")
    rig.recover()
    expected = contents(rig.dump)

    for number in itertools.count(1):
        rig.clear()
        shutil.copytree(rig.folder / "wreck", rig.dump)
        calls = EVERY_CALL if action == "kill" else "open write rename sync"
        fault = rig.fault(calls, action, thread="", at=number)
        result = rig.run("tensortap", "recover", rig.dump, variables=fault)
        if not rig.mark.exists():
            break
        if result.returncode != 0:
            rig.recover()
        assert differences(rig.dump, expected) == [], number
    assert number > 20


def flip_a_bit(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def edit_manifest(folder, **changes):
    (folder / "manifest.json").write_text(json.dumps(read_manifest(folder) | changes))


TENSOR = "dump_tensor_data/Quick.op1.2.forward.output.0.pt"
DAMAGE = {
    "dump.json doesn't match its checksum": lambda f: flip_a_bit(f / "dump.json", 500),
    "stack.json has 0 bytes": lambda f: (f / "stack.json").write_text(""),
    "construct.json is missing": lambda f: (f / "construct.json").unlink(),
    "no manifest.json": lambda f: (f / "manifest.json").unlink(),
    "not valid JSON": lambda f: (f / "manifest.json").write_text('{"format_version": 1,'),
    "format version 3": lambda f: edit_manifest(f, format_version=3),
    'no valid "files"': lambda f: edit_manifest(f, files=[]),
    'no valid "name"': lambda f: edit_manifest(
        f, files=[{**read_manifest(f)["files"][0], "name": "../x"}]
    ),
    "is that of step5/rank": lambda f: edit_manifest(f, step=5),
    "output.0.pt is missing": lambda f: (f / TENSOR).unlink(),
    "output.0.pt doesn't match its checksums": lambda f: flip_a_bit(f / TENSOR, 2000),
}


@pytest.mark.quick
def test_verify_names_each_kind_of_damage(rig):
    rig.train(TENSORS, elements=1000)
    result = rig.run("tensortap", "verify", "dump")
    assert (result.returncode, result.stdout) == (0, "3 folders with 36 records: 3 whole.\n")
    shutil.copytree(rig.step(1), rig.folder / "sound")

    for finding, damage in DAMAGE.items():
        damage(rig.step(1))
        result = rig.run("tensortap", "verify", "dump")
        assert result.returncode == 1, finding
        assert result.stdout.startswith("step1/rank: damaged\n")
        assert finding in result.stdout
        shutil.copytree(rig.folder / "sound", rig.step(1), dirs_exist_ok=True)


def test_verify_takes_any_part_of_a_dump_and_finds_earlier_runs(rig):
    rig.train(steps=[2, 10])
    rig.train(steps=[0])

    assert list(rig.verify()) == [
        "earlier_runs/1/step2/rank",
        "earlier_runs/1/step10/rank",
        "step0/rank",
    ]
    assert rig.verify(rig.dump / "step0") == {"rank": "whole"}
    assert rig.verify(rig.step(0).rename(rig.folder / "copy")) == {".": "whole"}


@pytest.mark.parametrize("command", ["verify", "recover"])
def test_a_folder_without_a_dump_is_refused(rig, command):
    for folder, text in (("absent", "is not a folder"), (".", "no step<N>/rank<R>")):
        result = rig.run("tensortap", command, folder)
        assert result.returncode == 2
        assert text in result.stderr
    assert not (rig.folder / "absent").exists()
