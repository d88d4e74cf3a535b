"""Random kills of trainers and daemon. SOAK_KILLS and SOAK_SEED say how many, and which."""

import os
import random
import time

from support.dump_files import contents, gaps, read_dump, read_manifest
from support.fault_rig import TENSORS
from support.processes import is_running, kill, link_of
from support.waiting import eventually

KILLS = int(os.environ.get("SOAK_KILLS", "15"))
STEPS, CALLS = 30, 6
EXITS_IN_A_STEP = 2 * (CALLS + 1) + 2
CONFIGS = [{}, TENSORS, {}]


class Job:
    """Runs a trainer again and again on one dump path, since dump.json may name that path."""

    def __init__(self, rig, number):
        self.rig = rig
        self.dump = rig.folder / f"job{number}"
        self.tally = rig.folder / f"tally{number}"
        self.config = {**CONFIGS[number], "dump_path": str(self.dump)}
        self.start()
        self.rig.finish(self.trainer)
        self.expected = contents(self.dump)

    def start(self):
        self.rig.discard(self.dump)
        self.tally.write_bytes(bytes(8))
        options = {"steps": STEPS, "calls": CALLS, "ring_bytes": 32 << 10, "elements": 300}
        self.trainer = self.rig.trainer(
            self.config, tally=str(self.tally), wait_at=["0:0", f"{STEPS - 1}:over"], **options
        )
        self.rig.reach(self.trainer, "0:0")
        self.link = link_of(self.trainer)
        self.rig.go_on(self.trainer)

    def sent(self):
        return int.from_bytes(self.tally.read_bytes(), "little")

    def end(self, by_kill):
        if by_kill:
            self.trainer.kill()
        errors = self.trainer.communicate()[1]
        assert by_kill or self.trainer.returncode == 0, errors
        assert all("another has taken over" in line for line in errors.splitlines()), errors
        eventually(lambda: not is_running(self.link))
        self.check()

    def check(self):
        """Checks that each call sent is written once, and that only the last step differs."""
        states = self.rig.verify(self.dump)
        last = len(states) - 1
        assert list(states) == [f"step{step}/rank" for step in range(last + 1)]
        found = contents(self.dump)
        for name in {*found, *self.expected}:
            if not name.startswith("step") or int(name.split("/")[0][4:]) < last:
                assert found.get(name) == self.expected.get(name), name
        folder = self.dump / f"step{last}/rank"
        assert states[f"step{last}/rank"] in {"whole", "incomplete"}
        assert set(gaps(folder)) <= {"cut_short", "tensor_files_missing", "device_statistics_lost"}
        records = read_dump(folder)["data"]
        assert len(records) == read_manifest(folder)["records"]
        ended = sum("end" in record.get("tensortap", {}) for record in records.values())
        # The second backward pass replaces the first, and a kill may come before a call's tally.
        sent = self.sent() - last * EXITS_IN_A_STEP
        assert ended - min(sent, EXITS_IN_A_STEP - 1) in {0, 1}


def test_every_record_is_accounted_for_after_random_kills(rig):
    chance = random.Random(int(os.environ.get("SOAK_SEED", "1")))
    jobs = [Job(rig, number) for number in range(len(CONFIGS))]
    for job in jobs:
        job.start()

    for _ in range(KILLS):
        time.sleep(chance.random() * 0.02)
        victim = chance.choice([*jobs, None, None, None])
        if victim is None:
            kill(eventually(rig.daemon_pid))
        for job in jobs:
            if job is victim or job.sent() == STEPS * EXITS_IN_A_STEP:
                job.end(by_kill=job is victim)
                job.start()

    for job in jobs:
        job.end(by_kill=False)
    eventually(lambda: rig.daemon_pid() is None)
