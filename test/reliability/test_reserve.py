"""A dump leaves a reserve of its disk free for the job, and says what it lacks for that reason."""

import dataclasses
import os
import subprocess
from pathlib import Path

import pytest

from support.dump_files import gaps, read_dump, read_manifest, table
from support.fault_rig import TENSORS
from support.parts import part
from support.processes import kill
from support.waiting import eventually
from support.warm_python import warm_python

BLOCK = 4096
MIB = 1 << 20


@dataclasses.dataclass
class Disk:
    folder: Path
    size: int
    inodes: int
    variables: dict

    def free(self):
        """Returns the free bytes and the free inodes."""
        if not self.variables:
            real = os.statvfs(self.folder)
            return real.f_bavail * real.f_frsize, real.f_favail
        paths = list(self.folder.rglob("*"))
        sizes = {path.stat().st_ino: path.stat().st_size for path in paths if path.is_file()}
        blocks = sum(-(-size // BLOCK) for size in sizes.values())
        return self.size - blocks * BLOCK, self.inodes - len(paths) - 1

    def fill(self, leaving):
        """Fills the disk, as a checkpoint would, until `leaving` bytes are free."""
        path = self.folder / "checkpoint"
        path.write_bytes(bytes(self.free()[0] - leaving))
        return path


def make_disk(rig, size, inodes=10_000, is_real=False):
    place = rig.folder / "disk"
    place.mkdir()
    variables = {}
    if is_real:
        script = f'mount -t tmpfs -o size={size},nr_inodes={inodes} none "$0" && echo && exec cat'
        holder = rig.start("unshare", "-rm", "sh", "-c", script, place, stdin=subprocess.PIPE)
        if not holder.stdout.readline():
            pytest.skip("needs the right to make a mount namespace")
        place = Path(f"/proc/{holder.pid}/root{place}")
    else:
        settings = {"LD_PRELOAD": part("libsmall_disk.so"), "DISK_FOLDER": place}
        settings |= {"DISK_BLOCKS": size // BLOCK, "DISK_INODES": inodes}
        variables = rig.private_daemons(*[{k: str(v) for k, v in settings.items()}] * 2)
    rig.dump = place / "dump"
    return Disk(place, size, inodes, variables)


def assert_is_not_called_whole(rig, dump):
    assert rig.run("tensortap", "verify", dump).returncode == 3
    search = rig.run("tensortap", "nan", dump)
    assert search.returncode == 2 and "low_disk_space" in search.stdout


BOTH_DISKS = pytest.mark.parametrize("is_real", [True, False], ids=["tmpfs", "simulated"])


@BOTH_DISKS
@pytest.mark.parametrize(
    ("config", "options"),
    [({}, {"calls": 40}), (TENSORS, {"elements": 5000}), (TENSORS, {"elements": 200_000})],
    ids=["statistics", "tensors", "large tensors"],
)
def test_by_default_a_twentieth_of_the_disk_stays_free(rig, is_real, config, options):
    disk = make_disk(rig, 4 * MIB, is_real=is_real)

    (warning,) = rig.train(config, disk.variables, steps=60, **options)

    assert "Recording has stopped" in warning and "reserve of 0.2 MiB" in warning
    assert disk.size // 20 <= disk.free()[0] < disk.size * 0.9
    cut = [folder for folder in rig.dump.glob("step*/rank") if gaps(folder)]
    assert cut and all("low_disk_space" in gaps(folder) for folder in cut)
    assert not any("write_error" in gaps(folder) for folder in cut)
    assert not rig.step(59).exists()


@BOTH_DISKS
def test_inodes_have_a_reserve_too(rig, is_real):
    disk = make_disk(rig, 64 * MIB, inodes=300, is_real=is_real)

    (warning,) = rig.train(TENSORS, disk.variables, steps=20, in_place=False)

    assert "reserve of 15 inodes" in warning
    assert 15 <= disk.free()[1] < 100


@BOTH_DISKS
def test_ranks_that_share_a_disk_leave_the_reserve_free_together(rig, is_real):
    disk = make_disk(rig, 24 * MIB, is_real=is_real)
    variables = disk.variables | {"TENSORTAP_MIN_FREE": "8M"}
    options = {"elements": 300_000, "steps": 2, "in_place": False, "wait_at": ["0:0"]}
    trainers = []
    for rank in (0, 1):
        trainers.append(rig.trainer(TENSORS, variables, rank=rank, **options))
        rig.reach(trainers[-1], "0:0")
    for trainer in trainers:
        rig.go_on(trainer)
    least = disk.size
    while is_real and any(trainer.poll() is None for trainer in trainers):
        least = min(least, disk.free()[0])

    assert all("reserve of 8.0 MiB" in rig.finish(trainer)[0] for trainer in trainers)
    assert 8 * MIB <= min(least, disk.free()[0]) < 18 * MIB


@pytest.mark.quick
def test_steps_are_left_out_while_a_checkpoint_takes_the_room(rig):
    disk = make_disk(rig, 4 * MIB)
    places = ["0:over", "3:paused", "4:over"]
    trainer = rig.trainer({}, disk.variables, steps=6, wait_at=places)
    rig.reach(trainer, "0:over")
    checkpoint = disk.fill(leaving=100_000)
    rig.go_on(trainer, to="3:paused")
    assert "Recording has stopped" in rig.status()["processes"][0]["problem"]
    assert_is_not_called_whole(rig, rig.dump)

    # Not even a new daemon records the second half of a step without the first.
    checkpoint.unlink()
    kill(rig.daemon_pid())
    rig.go_on(trainer, to="4:over")
    rig.finish(trainer)

    assert sorted(path.name for path in rig.dump.glob("step*")) == [
        f"step{n}" for n in (0, 1, 4, 5)
    ]
    assert [gaps(rig.step(step)) for step in (0, 1, 4)] == [{}, {"low_disk_space": None}, {}]
    assert read_manifest(rig.step(5))["unwritten_steps"] == [2, 3]


def test_the_reserve_can_be_lowered_but_not_below_the_daemons(rig):
    disk = make_disk(rig, 40 * MIB)
    disk.fill(leaving=MIB)
    assert rig.train({}, disk.variables | {"TENSORTAP_MIN_FREE": "0"}) == []
    rig.clear()

    rig.start_daemon("--min-free", "4000P")
    (warning,) = rig.train(variables={"TENSORTAP_MIN_FREE": "0"})
    assert "Recording has stopped" in warning
    assert_is_not_called_whole(rig, rig.dump)


def test_the_default_reserve_of_a_large_file_system_is_100_gib(rig):
    disk = make_disk(rig, 1 << 50)
    for number in range(1024):  # Each sparse file is small enough for any file system.
        with (disk.folder / f"data{number}").open("wb") as file:
            file.truncate((1 << 40) - (99 << 20))

    (warning,) = rig.train({}, disk.variables, steps=1, calls=1)
    assert "reserve of 100.0 GiB" in warning and "99.0 GiB left" in warning


@BOTH_DISKS
def test_a_kernel_that_does_not_fit_is_dropped_even_after_its_step(rig, is_real):
    disk = make_disk(rig, 40 * MIB, is_real=is_real)
    host = rig.kernel_sender(disk.variables)
    host("step", 0)
    host("send", "small", 1)
    host("send", "late", 1, False)
    host("step", 1)
    host("send", "late", 50)
    host("send", "large", 50)
    host("step", 2)
    host("send", "skipped", 1)
    (warning,) = rig.finish(host.process)

    assert "Recording has stopped" in warning
    assert [gaps(rig.step(step)) for step in (0, 1)] == [{"low_disk_space": None}] * 2
    assert list(read_dump(rig.step(0))["data"]) == ["Kernel.Add.small.0.forward"]
    assert not rig.step(2).exists()
    assert disk.free()[0] > 35 * MIB


@pytest.mark.parametrize("room", [500_000, 0])
def test_the_flight_recorder_writes_the_newest_steps_that_fit(rig, room):
    disk = make_disk(rig, 4 * MIB)
    disk.fill(leaving=disk.size // 20 + room)
    config = {"task": "flight", "flight": {"window": 10}}
    trainer = rig.trainer(config, disk.variables, steps=10, wait_at=["9:over"])
    rig.reach(trainer, "9:over")
    kill(trainer.pid)
    errors = trainer.communicate()[1]
    eventually(lambda: rig.daemon_pid() is None)

    assert "too little room above its reserve" in errors
    written = sorted(int(path.name[4:]) for path in rig.dump.glob("step*"))
    assert written[0] == 0 and written[1:] == list(range(11 - len(written), 10))
    assert (1 < len(written) < 10) if room else (len(written) == 1)
    assert gaps(rig.step(0)) == {"low_disk_space": None}
    assert not room or disk.free()[0] >= disk.size // 20


def test_the_training_checks_list_the_steps_that_they_leave_out_and_still_alert(rig):
    disk = make_disk(rig, 4 * MIB)
    script = Path(__file__).with_name("checks_trainer.py")
    trainer = rig.start(*warm_python(), script, disk.folder, variables=disk.variables, stdin=-1)
    rig.reach(trainer, "here")
    checkpoint = disk.fill(leaving=100_000)
    for _ in range(2):
        rig.go_on(trainer, to="here")
    folders = [disk.folder / "probe/rank0", *disk.folder.glob("monitor/*-rank0-*")]
    assert [[row["step"] for row in table(f / "missing.csv")] for f in folders] == [["1"]] * 2
    checkpoint.unlink()
    rig.go_on(trainer, to="here")
    errors = "\n".join(rig.finish(trainer))

    assert "Recording has stopped" in errors and "at step 2" in errors
    assert [[row["step"] for row in table(f / "missing.csv")] for f in folders] == [["1", "2"]] * 2
    assert sorted(path.name for path in folders[0].glob("step*")) == ["step0", "step3"]
    assert sorted(path.name[-7:] for path in folders[1].glob("grad_reduced*")) == [
        "0-0.csv",
        "3-3.csv",
    ]
