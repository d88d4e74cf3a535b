"""quick_trainer.py as a worker of torchrun, or as a job whose last step has a NaN.

    elastic_trainer.py PACKAGE OPTIONS

Its dump's framework is the text of the file `attempt`, and the attempt "nan" makes a NaN in its
last step. At each place in `wait_at` it writes its restart count to `<attempt>.<rank>.waits`, and
waits for `<attempt>.<rank>.exits`, on which it fails, or for `<attempt>.goes`.
"""

import json
import os
import sys
import time
from pathlib import Path

from support.programs.quick_trainer import DEFAULTS, Trainer

ATTEMPT = Path("attempt").read_text()


class Worker(Trainer):
    def forward(self, step, half):
        if ATTEMPT == "nan" and (step, half) == (self.options["steps"][-1], 1):
            self.elements[0] = float("nan")
        return super().forward(step, half)

    def wait(self, place):
        if place not in self.options["wait_at"]:
            return
        name = f"{ATTEMPT}.{os.environ['RANK']}"
        Path(f"{name}.waits").write_text(os.environ["TORCHELASTIC_RESTART_COUNT"])
        while not Path(f"{ATTEMPT}.goes").exists():
            if Path(f"{name}.exits").exists():
                self.tt.tt_free(self.session)
                sys.exit(1)
            time.sleep(0.05)


if __name__ == "__main__":
    own = {"framework": ATTEMPT, "elements": 4096, "has_compiled_region": False}
    options = DEFAULTS | own | json.loads(sys.argv[2])
    Worker(sys.argv[1], options).train()
